"""What `tokenize` stored; in `first-*`, the first release. Never write these files again."""

import json
import os
import shutil
from pathlib import Path

import pytest
from text_kit import EOS, byte_tokenizer, ids_of

import needs
from making import pieces_of, quiet_loader
from tokenlane import Source, tokenize

FOLDER = Path(__file__).parent.parent / "fixtures/shards"
SETTINGS = {"eos": EOS, "shard_size": 1500, "workers": 1, "progress": False}
# Each has a finished shard, and the saves of the next.
UNFINISHED = {"first-unfinished": {}, "literal-unfinished": {"literal_special_tokens": "text"}}


def texts():
    return [json.loads(it)["text"] for it in (FOLDER / "texts.jsonl").read_text().splitlines()]


def documents_in(folder, **settings):
    """As a loader gives them, sorted."""
    job = {"seq_len": 400, "batch_size": 4, "packing": "rows", "repeat": False, "eos": EOS}
    return sorted(it for batch in quiet_loader(folder, **job | settings) for it in pieces_of(batch))


@pytest.mark.parametrize("name", ["first-parquet", "first-npy", "parquet"])
def test_stored_shards_give_their_texts_with_one_eos(name):
    assert documents_in(FOLDER / name) == sorted([*it.encode(), EOS] for it in texts())


def test_stored_conversations_give_their_targets():
    job = {"seq_len": 200, "batch_size": 1, "packing": "rows", "stored_targets": True}
    labels = next(iter(quiet_loader(FOLDER / "chat", **job))).extra["labels"][0].tolist()
    assert [it for it in labels if it != -100] == [*b"4", 259]


def test_a_stored_run_goes_on_with_the_same_stored_pairs():
    source = Source(FOLDER / "pairs", where="input_line > 1")
    pairs = needs.module("tokenlane.torch.trl").preference_dataset(source, 3)
    pairs.resume((FOLDER / "pairs.checkpoint").read_bytes())
    margins = json.loads((FOLDER / "pairs.batches.json").read_text())
    for expected, item in zip(margins, pairs.stream(), strict=False):
        assert item["margin"][: item.real_rows].tolist() == expected
        chosen = [*f"yes {int(4 * expected[0])}".encode(), EOS]
        assert item["chosen_ids"][0, : len(chosen)].tolist() == chosen


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_run_goes_on_from_its_saves(tmp_path, name):
    out = shutil.copytree(FOLDER / name, tmp_path / "out")
    source = shutil.copy(FOLDER / "texts.jsonl", tmp_path)
    os.utime(source, ns=(0, 10**18))
    tokenizer = byte_tokenizer(tmp_path / "tokenizer.json")
    summary = tokenize(source, out, tokenizer=tokenizer, **SETTINGS | UNFINISHED[name])
    first = json.loads((FOLDER / name / "_unfinished/0.json").read_text())["shard"]["tokens"]
    assert summary.finished
    assert summary.new_tokens < summary.tokens - first
    assert ids_of(out) == ids_of(FOLDER / "first-parquet")


def test_a_plan_is_written_in_version_4_and_its_index_in_version_1(desk):
    source = desk.write("a.csv", "text\n" + "some words\n" * 900)
    desk.tokenize(source, shard_size=3000, part=(0, 2))
    assert json.loads((desk.out / "_unfinished/plan.json").read_text())["version"] == 4
    assert desk.tokenize(source, shard_size=3000).finished
    assert json.loads((desk.out / "index.json").read_text())["version"] == 1
