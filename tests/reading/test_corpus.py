"""Files as real writers save them."""

import hashlib
import json
import shutil

import numpy as np
import pytest

import needs
import tokenlane
from making import pieces_of, read_documents, ways_on

CORPUS = needs.corpus()
CASES = json.loads((CORPUS / "writers/expected.json").read_text())["cases"]
READABLE = [name for name, case in CASES.items() if case["expect"] == "tokens"]
PUBLIC = {
    (path, column): facts
    for path, file in json.loads((CORPUS / "public/expected.json").read_text())["files"].items()
    for column, facts in file.get("columns", {}).items()
    if facts["kind"] == "integer_list"
}


def source_of(name):
    """One of the side files is a shard that was never finished."""
    folder = CORPUS / "writers" / name
    if name != "folder_with_side_files":
        return folder
    with pytest.raises(tokenlane.DataError, match=r"part-3\.parquet\.tmp is unfinished") as caught:
        read_documents(folder)
    return ways_on(caught.value)[0]


def digest(documents):
    encoded = (np.array([len(it), *it], "<i4").tobytes() for it in documents)
    return hashlib.sha256(b"".join(encoded)).hexdigest()


@pytest.mark.parametrize("block_tokens", [None, 1500])
@pytest.mark.parametrize("name", READABLE)
def test_a_writers_files_give_their_digest(name, block_tokens):
    case = CASES[name]
    found = read_documents(source_of(name), column=case["column"], block_tokens=block_tokens)
    assert digest(found) == case["sha256"]


@pytest.mark.parametrize("name", READABLE)
def test_every_packing_gives_each_token_once(name):
    source, column = source_of(name), CASES[name]["column"]
    stored = read_documents(source, column=column)
    settings = {"column": column, "block_tokens": 2500, "lanes": 5, "repeat": False}
    settings["extra_columns"] = []
    for packing, seq_len in [("concat", 301), ("best_fit", 301), ("rows", max(map(len, stored)))]:
        with tokenlane.Loader(source, seq_len, 16, packing=packing, **settings) as loader:
            pieces = [piece for batch in loader for piece in pieces_of(batch)]
        assert np.array_equal(np.sort(np.concatenate(pieces)), np.sort(np.concatenate(stored)))
    assert sorted(pieces) == sorted(stored)


@pytest.mark.parametrize("name", sorted(CASES.keys() - set(READABLE)))
def test_a_faulty_dataset_is_refused_with_its_file_and_place(name):
    case, fault = CASES[name], CASES[name].get("fault", {})
    with pytest.raises(tokenlane.DataError) as caught:
        read_documents(CORPUS / "writers" / name, column=case["column"])
    message = str(caught.value)
    assert name in message
    assert fault.get("file", "") in message
    for words, key in [("row group", "row_group"), ("row", "row_in_file")]:
        assert key not in fault or f"{words} {fault[key]}" in message


@pytest.mark.parametrize(("path", "column"), PUBLIC)
def test_a_public_column_is_read_or_refused(path, column):
    facts = PUBLIC[path, column]
    if facts["expect"] == "tokens":
        assert digest(read_documents(CORPUS / "public" / path, column=column)) == facts["sha256"]
    else:
        with pytest.raises(tokenlane.DataError, match=path):
            read_documents(CORPUS / "public" / path, column=column)


@pytest.mark.parametrize("name", [name for name in READABLE if name.startswith("default_")])
def test_the_default_column_is_found_in_a_copy(name, tmp_path):
    shutil.copytree(CORPUS / "writers" / name, tmp_path / "copy")
    assert digest(read_documents(tmp_path / "copy")) == CASES[name]["sha256"]
