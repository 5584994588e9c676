"""Files from datatrove's own writers."""

import os

import numpy as np
import pytest

import needs
from making import command, read_documents
from tokenlane import DataError, Loader, TokenlaneWarning

tokenizers = needs.module("tokenizers")
data = needs.module("datatrove.data")
tokens = needs.module("datatrove.pipeline.tokens")

TEXTS = [" ".join(f"w{10 + (d * 7 + k) % 80}" for k in range(2 + d % 12)) for d in range(60)]


@pytest.fixture(params=[100, 70_000], ids=["16 bits", "32 bits"])
def tokenizer(request, tmp_path):
    last = request.param - 1
    vocabulary = {f"w{last - number}": number for number in range(1, request.param)} | {"<e>": 0}
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<e>"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    made.save(str(tmp_path / "tokenizer.json"))
    return str(tmp_path / "tokenizer.json"), [[*made.encode(text).ids, 0] for text in TEXTS]


def documents(**metadata):
    return (data.Document(text, str(i), metadata=dict(metadata)) for i, text in enumerate(TEXTS))


def test_the_tokenizers_files_with_their_loss_and_the_mergers(tmp_path, tokenizer):
    path, expected = tokenizer
    tokens.DocumentTokenizer(
        str(tmp_path / "ds"),
        tokenizer_name_or_path=path,
        eos_token="<e>",
        save_loss_metadata=True,
        shuffle_documents=False,
    ).run(documents(no_loss_ranges=[(0, 4)]))
    assert read_documents(tmp_path / "ds") == expected
    with Loader(
        tmp_path / "ds", 14, 60, packing="rows", shuffle=False, extra_columns=["loss_mask"]
    ) as loader:
        mask = next(iter(loader)).extra["loss_mask"]
    stored = np.fromfile(next((tmp_path / "ds").glob("*.loss")), bool)
    assert 0 < stored.sum() < len(stored)
    assert np.array_equal(
        np.concatenate([mask[i, : len(row)] for i, row in enumerate(expected)]), stored
    )

    merged = tmp_path / "merged"
    tokens.DocumentTokenizerMerger(
        str(tmp_path / "ds"), str(merged), "all", max_tokens_per_file=200
    ).run()
    assert len(list(merged.glob("*.ds"))) > 1
    assert sorted(read_documents(merged)) == sorted(expected)


def tokenized(folder, words, texts):
    """The tokenizer's file lies in the folder too."""
    ids = {word: number for number, word in enumerate(["<e>", *words])}
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="<e>"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    folder.mkdir()
    made.save(path := str(folder / "tokenizer.json"))
    writer = tokens.DocumentTokenizer(str(folder), tokenizer_name_or_path=path, eos_token="<e>")
    writer.run(data.Document(it, it) for it in texts)
    return folder


def test_two_tokenizers_are_compared_by_their_files(tmp_path):
    one = tokenized(tmp_path / "one", ["cat", "dog"], ["cat"])
    same = tokenized(tmp_path / "same", ["cat", "dog", "emu"], ["emu"])
    assert read_documents([one, same]) == [[1, 0], [3, 0]]
    other = tokenized(tmp_path / "other", ["dog", "cat"], ["cat"])
    for source in tmp_path, {"a": one, "b": other}:
        with pytest.raises(DataError, match="are of two tokenizers"):
            read_documents(source)
    assert "are of two tokenizers" in command("index", one, other).stderr


def test_tokenizers_that_are_gone_are_told_only_by_the_width_of_their_ids(tmp_path):
    sizes = {"one": 10, "other": 20, "wide": 70_000}
    for name, size in sizes.items():
        tokenized(tmp_path / name, map(str, range(size)), [f"{size - 1}"])
        os.remove(tmp_path / name / "tokenizer.json")
    with pytest.warns(TokenlaneWarning, match="may be of two tokenizers"):
        assert read_documents(tmp_path / "o*") == [[10, 0], [20, 0]]
    with pytest.raises(DataError, match="are of two tokenizers"):
        read_documents(tmp_path / "[ow][ni]*")


def test_its_megatron_files(tmp_path, tokenizer):
    path, expected = tokenizer
    writer = tokens.MegatronDocumentTokenizer(
        str(tmp_path / "bin"), tokenizer_name_or_path=path, eos_token="<e>"
    )
    writer.run(documents())
    assert read_documents(tmp_path / "bin") == expected
