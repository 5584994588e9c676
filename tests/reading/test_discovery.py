"""Which files a source names, and in which order."""

import os

import pytest

from making import read_documents, write
from tokenlane import ConfigError, DataError, Loader, StorageError


def make(folder, *names):
    """Each file holds one token: its number."""
    for number, name in enumerate(names):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write(folder / "draft", [[number]]).rename(path)


def found(source):
    return [token for (token,) in read_documents(source)]


def test_files_go_by_the_bytes_of_their_path_and_lists_as_given(tmp_path):
    odd = os.fsdecode(b"\xff.parquet")
    make(tmp_path, "10.pq", "2.PARQUET", "B", "a-b/x.bin", "a.parquet", "a/x.parquet", "é", odd)
    assert found(tmp_path) == list(range(8))
    assert found([tmp_path / "a", f"{tmp_path}/a-b/", f"file://{tmp_path}/10.pq"]) == [5, 3, 0]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.parquet", [1]),
        ("**/*.parquet", [1, 2, 3, 4]),
        ("*/x.parquet", [2, 4]),
        ("b*", [2, 3]),
        ("b/[xy].parque?", [2]),
        ("run[1]", [4]),
        ("run[1]/*.parquet", [4]),
        ("_*/*", [0]),
    ],
)
def test_globs(tmp_path, monkeypatch, pattern, expected):
    make(tmp_path, "_a/x.parquet", "a.parquet", "b/x.parquet", "b/y/z.parquet", "run[1]/x.parquet")
    monkeypatch.chdir(tmp_path)
    assert found(pattern) == expected


def test_side_files_and_unfinished_files_are_skipped(tmp_path):
    make(tmp_path, "_day=1/a.parquet", ".b.parquet", "_temporary/a.parquet", "c.parquet.bak")
    make(tmp_path, "_day=1/a.parquet.incomplete", "_day=1/a.parquet.1a2B3c4d", "g.tmp/a.pq")
    for name in ("README.md", "LICENSE", "_SUCCESS", "index.json", "slurm-1.out", "notes"):
        (tmp_path / name).write_text("words")
    (tmp_path / "gone.md").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    assert found(tmp_path) == [0]


def test_links_are_followed_as_in_the_hugging_face_cache(tmp_path):
    make(tmp_path, "blobs/0a1b", "blobs/2c3d")
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    for name, blob in [("a", "2c3d"), ("b", "0a1b"), ("c", "2c3d")]:
        (snapshot / f"{name}.parquet").symlink_to(f"../../blobs/{blob}")
    (snapshot / "loop").symlink_to(".")
    assert found(snapshot) == [1, 0, 1]
    with pytest.raises(ConfigError, match="snapshots"):
        found(tmp_path)
    (tmp_path / "blobs/0a1b").unlink()
    with pytest.raises(StorageError, match=r"b\.parquet.*leads nowhere"):
        found(snapshot)


def test_a_file_named_twice_is_refused(tmp_path):
    make(tmp_path, "v2/a.parquet")
    (tmp_path / "latest").symlink_to("v2")
    for source in (tmp_path, [tmp_path / "v2", tmp_path / "v2/../v2/a.parquet"]):
        with pytest.raises(ConfigError, match="is named twice"):
            found(source)


@pytest.mark.parametrize("name", ["1.parquet", "000001_0"])
@pytest.mark.parametrize("content", [b"", b"PAR1 and no more", bytes(500), b"<html>403</html>"])
def test_a_damaged_data_file_is_never_skipped(tmp_path, name, content):
    make(tmp_path, name.replace("1", "0"))
    (tmp_path / name).write_bytes(content)
    for _ in range(2):  # The second time with whatever the first cached.
        with pytest.raises(DataError, match=name):
            found(tmp_path)


@pytest.mark.parametrize(
    ("source", "error", "said"),
    [
        ("missing", StorageError, "no such file"),
        ("missing/*.parquet", StorageError, "no folder"),
        ("empty", DataError, "no Parquet file"),
        ("text", DataError, "a.jsonl.*tokenlane tokenize"),
        ("text/a.jsonl", DataError, "not a Parquet file"),
        ("hf://a/b", ConfigError, "write hf://datasets/org/name"),
    ],
)
def test_a_source_with_no_data_says_why(tmp_path, monkeypatch, source, error, said):
    monkeypatch.chdir(tmp_path)
    for name in ("empty", "text"):
        (tmp_path / name).mkdir()
    (tmp_path / "text/a.jsonl").write_text('{"text": "words"}')
    with pytest.raises(error, match=said):
        Loader(source, 8, 1)


def test_the_default_column_and_the_advice_when_there_is_none(tmp_path):
    columns = {"a": [[0]], "tokens": [[1]], "input_ids": [[2]], "text": ["words"]}
    for names, token in [("a tokens input_ids", 2), ("a tokens", 1), ("text a", 0)]:
        path = write(tmp_path / f"{token}.parquet", {name: columns[name] for name in names.split()})
        assert found(path) == [token]
    with pytest.raises(DataError, match=r'"a".*"b".*column='):
        found(write(tmp_path / "two.parquet", {"a": [[0]], "b": [[1]]}))


def test_a_mask_is_never_taken_for_the_tokens(tmp_path):
    path = write(tmp_path / "a.parquet", {"ids": [[[5]]], "attention_mask": [[1]]})
    with pytest.raises(DataError, match="no list of token ids"):
        found(path)
    assert found(write(path, {"ids": [[5]], "attention_mask": [[1]]})) == [5]


def test_a_shard_of_empty_rows_gives_nothing_whatever_type_its_writer_guessed(tmp_path):
    make(tmp_path, "b.parquet")
    write(tmp_path / "a.parquet", {"input_ids": [[], [], None]})
    assert found(tmp_path) == [0]
    write(tmp_path / "a.parquet", {"input_ids": [[], [None]]})
    with pytest.raises(DataError, match=r"a\.parquet.*row 1"):
        found(tmp_path)
