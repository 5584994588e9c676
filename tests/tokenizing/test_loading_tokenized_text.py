"""From text to batches with two commands."""

import itertools

import numpy as np
import pytest
from text_kit import BOS, EOS, byte_tokenizer, jsonl, numbered_texts, word_tokenizer

import needs
import tokenlane
from tokenlane._support import vocabulary


def first_epoch(source, **settings):
    with tokenlane.Loader(source, seq_len=64, batch_size=4, shuffle=False, **settings) as loader:
        batches = [np.from_dlpack(batch.tokens).ravel() for batch in loader]
        return np.concatenate(batches)[: loader.num_tokens].tolist()


def joined(texts, before=(), after=()):
    return list(itertools.chain.from_iterable([*before, *text.encode(), *after] for text in texts))


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "int16", "int32", "int64"])
@pytest.mark.parametrize("keep", [[], ["text"]])
def test_the_loader_gives_every_token_of_the_text(desk, dtype, keep):
    texts = numbered_texts(200)
    source = desk.write("a.jsonl", jsonl(texts))
    summary = desk.tokenize(source, dtype=dtype, keep=keep, shard_size="20KB", shuffle_buffer=0)
    assert summary.shards > 1
    assert first_epoch(desk.out) == joined(texts)


@pytest.mark.parametrize("ids", [[1, 127, 128, 255], [32_768, 65_536, 128_255, 2**31 - 1]])
def test_large_ids_survive_tokenizing_and_loading(desk, ids):
    word_tokenizer(desk.tokenizer, ids)
    desk.tokenize(desk.write("a.txt", " ".join(map(str, ids * 100))))
    assert first_epoch(desk.out) == ids * 100


@pytest.mark.parametrize("given_to", [["tokenize"], ["loader"], ["tokenize", "loader"]])
def test_a_document_has_one_bos_and_one_eos_whoever_is_asked_for_it(desk, given_to):
    texts = numbered_texts(20)
    byte_tokenizer(desk.tokenizer, adds=("<s>", ""))
    early, late = (EOS if step in given_to else None for step in ("tokenize", "loader"))
    desk.tokenize(desk.write("a.jsonl", jsonl(texts)), eos=early, shuffle_buffer=0)
    assert first_epoch(desk.out, eos=late) == joined(texts, [BOS], [EOS])


def test_an_eos_inside_a_text_is_no_boundary(desk):
    source = desk.write("a.txt", "a</s>b\ncde\n")
    desk.tokenize(source, eos=EOS, shuffle_buffer=0, literal_special_tokens="id")
    with tokenlane.Loader(desk.out, seq_len=8, batch_size=1, shuffle=False) as loader:
        assert next(iter(loader)).cu_seqlens.tolist() == [0, 4, 8]


@pytest.mark.parametrize("below", ["out", "out/*.parquet", "."])
def test_the_loader_refuses_unfinished_output(desk, below):
    texts = numbered_texts(100)
    source = desk.write("a.jsonl", jsonl(texts))
    desk.tokenize(source, shard_size="10KB", shuffle_buffer=0, part=(0, 2))
    with pytest.raises(tokenlane.DataError, match="finish"):
        first_epoch(desk.folder / below)
    desk.tokenize(source, shard_size="10KB", shuffle_buffer=0, part=(1, 2))
    assert first_epoch(desk.folder / below) == joined(texts)


@pytest.mark.parametrize("named", ["", "*.npy", "shard-00000.npy"])
def test_npy_shards_load_and_get_no_second_eos(desk, named):
    texts = numbered_texts(20)
    desk.tokenize(desk.write("a.jsonl", jsonl(texts)), eos=EOS, shuffle_buffer=0, format="npy")
    assert first_epoch(desk.out / named, eos=EOS) == joined(texts, after=[EOS])
    assert len(tokenlane.Documents(desk.out / named)) == 20


@pytest.mark.parametrize(("format", "last"), [("parquet", "*.parquet"), ("npy", "*.offsets.npy")])
def test_a_warm_cache_accepts_no_copy_that_lacks_a_shard(desk, format, last):
    desk.tokenize(
        desk.write("a.jsonl", jsonl(numbered_texts(200))), shard_size="20KB", format=format
    )
    lost = max(desk.out.glob(last))
    index = (desk.out / "index.json").rename(desk.folder / "index.json")
    for path in desk.out.glob(f"{lost.name.partition('.')[0]}.*"):
        path.unlink()
    first_epoch(desk.out)
    index.rename(desk.out / "index.json")
    with pytest.raises(tokenlane.DataError, match=r"index\.json lists it"):
        first_epoch(desk.out)


@pytest.mark.parametrize("format", ["parquet", "npy"])
def test_shards_of_two_vocabularies_are_refused(desk, format):
    source = desk.write("a.txt", "1 2 3\n" * 9)
    desk.tokenize(source, format=format)
    first = desk.out.rename(desk.folder / "first")
    word_tokenizer(desk.tokenizer, [1, 2, 3])
    desk.tokenize(source, format=format)
    shards = [it / f"shard-00000.{format}" for it in (first, desk.out)]
    for mixture in {"a": first, "b": desk.out}, shards:
        with pytest.raises(tokenlane.DataError, match=r"first.*are of two tokenizers"):
            first_epoch(mixture)


def test_one_vocabulary_with_other_special_tokens_is_not_called_two(desk):
    source = desk.write("a.txt", "ab\n")
    desk.tokenize(source, eos=EOS)
    first = desk.out.rename(desk.folder / "first")
    tokenizer = needs.module("tokenizers").Tokenizer.from_file(str(desk.tokenizer))
    tokenizer.add_special_tokens(["<|end of turn|>"])
    tokenizer.save(str(desk.tokenizer))
    desk.tokenize(source, eos="<|end of turn|>")
    (batch,) = tokenlane.Loader({"a": first, "b": desk.out}, 3, 2, repeat=False, shuffle=False)
    ends = [EOS, tokenizer.token_to_id("<|end of turn|>")]
    assert batch.tokens.tolist() == [[*b"ab", it] for it in ends]


def test_a_vocabulary_that_is_only_longer_is_the_same():
    tokenizers = needs.module("tokenizers")

    def mark(words):
        ids = {word: number for number, word in enumerate(words)}
        return vocabulary.mark_of(tokenizers.Tokenizer(tokenizers.models.WordLevel(ids)))

    assert not vocabulary.differ(mark("abcde"), mark("abcdefghi"))
    assert vocabulary.differ(mark("abcde"), mark("abdcefghi"))
    assert vocabulary.differ(mark("abcdef"), mark("abcdfe"))
