"""gigatoken gives the shards of tokenizers, or the run stops."""

import numpy as np
import pytest
from text_kit import EOS, TEXTS, byte_tokenizer, contents, jsonl, numbered_texts, word_tokenizer

import needs
from tokenlane import ConfigError, DataError, TokenlaneWarning
from tokenlane.pretokenize._encode import encoder, gigatoken
from tokenlane.pretokenize._job import driver


@pytest.fixture
def source(desk):
    needs.module("gigatoken")
    return desk.write("a.jsonl", jsonl([*TEXTS, "", "a</s>b", *numbered_texts(400)]))


def shards(folder):
    return {name: it for name, it in contents(folder).items() if name != "index.json"}


@pytest.mark.parametrize("workers", [1, 2])
def test_the_shards_are_the_same_bytes(desk, source, workers, monkeypatch):
    monkeypatch.setattr(gigatoken, "_MOST_TOKENS", 5000)
    settings = {"eos": EOS, "shard_size": "30KB", "literal_special_tokens": "id"}
    desk.tokenize(source, **settings)
    desk.tokenize(source, desk.folder / "quick", engine="gigatoken", workers=workers, **settings)
    assert len(shards(desk.out)) > 2
    assert shards(desk.folder / "quick") == shards(desk.out)


def test_characters_of_a_new_unicode_get_the_ids_of_tokenizers(desk, source):
    merged = {"vocab": {"'s": 300}, "merges": [["'", "s"]]}  # It merges only after a letter.
    byte_tokenizer(desk.tokenizer, model=merged)
    new = [f"e{chr(it)}'s" for it in (0x323B0, 0x10940, 0x11DB0)]
    for number, texts in enumerate([new, ["it's", new[0], "", "é's", new[1]]]):
        source, outs = desk.write("new.jsonl", jsonl(texts)), []
        for engine in ("tokenizers", "gigatoken"):
            outs.append(desk.folder / f"{engine}-{number}")
            desk.tokenize(source, outs[-1], engine=engine)
        assert shards(outs[0]) == shards(outs[1])


def test_other_ids_stop_the_run_and_its_work_is_not_used(desk, source, monkeypatch):
    encode, calls = gigatoken.Gigatoken._encode, iter(range(10**6))

    def goes_wrong(self, texts):
        ids, lengths = encode(self, texts)
        return (ids if next(calls) < 5 else np.minimum(ids, 100)), lengths

    monkeypatch.setattr(gigatoken.Gigatoken, "_encode", goes_wrong)
    settings = {"shard_size": "30KB", "literal_special_tokens": "id"}
    with pytest.raises(DataError, match=r"a.jsonl, line \d+.*different ids.*new folder"):
        desk.tokenize(source, engine="gigatoken", **settings)
    with pytest.raises(ConfigError, match='--engine was "gigatoken"'):
        desk.tokenize(source, **settings)


def test_what_it_cannot_do_is_refused_before_any_work(desk, source):
    with pytest.raises(ConfigError, match="cannot do what --literal-special-tokens text needs"):
        desk.tokenize(source, engine="gigatoken", literal_special_tokens="text")
    word_tokenizer(desk.tokenizer, [1, 2])
    done = desk.run(source, desk.out, "--engine", "gigatoken")
    assert "gigatoken cannot use this tokenizer" in done.stderr
    assert not desk.out.exists()


def test_a_large_input_is_told_of_the_quicker_release(desk, source, monkeypatch, recwarn):
    desk.tokenize(source, literal_special_tokens="id")
    monkeypatch.setattr(driver, "_LARGE_INPUT", 1000)
    desk.tokenize(source, desk.folder / "quick", engine="gigatoken", literal_special_tokens="id")
    assert not [it for it in recwarn if it.category is TokenlaneWarning]
    desk.tokenize(source, desk.folder / "slow", literal_special_tokens="id")
    told = [it for it in recwarn if "pip install 'tokenizers>=1'" in str(it.message)]
    assert len(told) == encoder.library_version().startswith("0.")
