"""Conversations from the command to batches, in parts and after interruptions."""

import gzip
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from chat_kit import TEMPLATES, assistant, chat_model, lines, save, shown, spell, user
from text_kit import EOS, contents, ids_of, index_of, numbered_texts, table_of

import needs
import tokenlane
from tokenlane.cli import main

TALKS = [
    [user(text), assistant(text[::-1]), user("?"), assistant("!")]
    for text in numbered_texts(150, 9)
]
SMALL = {"chat": True, "shard_size": "15KB"}


@pytest.fixture
def source(desk, chat):
    return desk.write("a.jsonl", lines(*TALKS))


def test_the_shards_are_the_same_from_any_workers_and_parts(desk, source):
    assert desk.tokenize(source, train_on="last", **SMALL).shards > 2
    other = desk.folder / "other"
    assert not desk.tokenize(source, other, train_on="last", part=(1, 3), **SMALL).finished
    options = ["--chat", "--train-on", "last", "--shard-size", "15KB", "--workers", 2]
    done = desk.run(source, other, *options)
    assert "150 documents" in done.stdout, done.stderr
    assert contents(other) == contents(desk.out)


def test_shuffling_moves_labels_with_their_ids(desk, chat, source):
    in_order = chat(source)
    desk.tokenize(source, desk.folder / "mixed", **SMALL)
    mixed = shown(desk.folder / "mixed")
    assert mixed != in_order
    assert sorted(mixed) == sorted(in_order)


def test_a_run_stopped_by_a_bad_record_goes_on_from_its_saves(desk, chat):
    source = desk.write("a.jsonl", lines(*TALKS * 8, [user("no answer")]))
    with pytest.raises(tokenlane.DataError, match="line 1201"):
        desk.tokenize(source, chat=True)
    resumed = desk.tokenize(source, chat=True, skip_bad=True)
    assert (resumed.bad, resumed.documents) == (1, 1200)
    assert resumed.new_tokens < resumed.tokens / 2
    desk.tokenize(source, desk.folder / "unbroken", chat=True, skip_bad=True)
    assert contents(desk.out) == contents(desk.folder / "unbroken")


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.json", "a.parquet"])
def test_each_record_is_found_again_by_its_file_and_line(desk, chat, name):
    """Whichever worker began in the middle of the file, and whether it was good or bad."""
    talks = [[user(f"{n} {'-' * 99}"), *[assistant("a")] * (n % 50 > 0)] for n in range(1, 601)]
    records, (_, format, *packed) = [{"messages": it} for it in talks], name.split(".")
    stored = save(desk, format, *records).read_bytes()
    step, first = {"json": (12, 2), "jsonl": (2, 1), "parquet": (1, 1)}[format]
    if format != "parquet":
        texts = [json.dumps(it) + "\n" * step for it in records]
        stored = ("".join(texts) if format == "jsonl" else f"[\n{','.join(texts)}]").encode()
    for folder in "xy":
        desk.write(f"in/{folder}/{name}", gzip.compress(stored) if packed else stored)
    sources = [desk.folder / "in" / it for it in "xy"]
    for part in (2, 0, 1):
        summary = desk.tokenize(sources, skip_bad=True, part=(part, 3), shard_size="30KB")

    places = [(f"{it}/{name}", n, first + step * (n - 1)) for it in "xy" for n in range(1, 601)]
    found = [
        (row["input_file"], int(re.search(r"\d+", spell(row["input_ids"]))[0]), row["input_line"])
        for row in table_of(desk.out).to_pylist()
    ]
    assert sorted(found) == [it for it in places if it[1] % 50]
    reason = "it has no answer of the assistant's to train on"
    listed = [*map(json.loads, (desk.out / "_bad_records.jsonl").read_text().splitlines())]
    bad = [{"file": file, "line": at, "reason": reason} for file, n, at in places if not n % 50]
    assert listed == bad
    assert summary.reasons == {reason: 24}
    needs.module("duckdb")
    chosen = tokenlane.Source(summary, where=f"input_file = 'y/{name}' and input_line = {first}")
    assert [spell(it)[:16] for it in tokenlane.Documents(chosen)] == ["<|start|>user\n1 "]


def test_bad_records_are_counted_by_the_kind_of_their_fault(desk, chat, capsys):
    broken = [{"messages": f"text {it}"} for it in "ab"] + [[user("q"), 7], [8]]
    source = desk.write("a.jsonl", lines(TALKS[0], *broken) + '{oops\n{"a": 1,}\n')
    reasons = desk.tokenize(source, skip_bad=True, progress=True).reasons
    assert reasons == {
        '"messages" is not a JSON list': 2,
        "message N is not a JSON object": 2,
        "this is not valid JSON": 2,
    }
    assert "2  this is not valid JSON" in capsys.readouterr().err


def test_a_run_goes_on_only_with_its_own_template_and_targets(desk, source):
    desk.tokenize(source, part=(0, 2), **SMALL)
    other = desk.write("t.jinja", TEMPLATES["opens"])
    for change, message in [
        ({"train_on": "all"}, '--train-on was "assistant" and is now "all"'),
        ({"chat_template": other}, "the chat template's SHA-256 was"),
        ({"chat": False, "kind": "text"}, "begun with --chat"),
    ]:
        with pytest.raises(tokenlane.ConfigError, match=message):
            desk.tokenize(source, **SMALL | change)


def test_the_index_has_the_text_of_the_template_that_was_used(desk, source):
    desk.tokenize(source, chat=True, chat_template=desk.write("t.jinja", TEMPLATES["opens"]))
    assert index_of(desk.out)["chat"]["template"] == TEMPLATES["opens"]


def test_a_run_keeps_the_date_on_which_it_began(desk, source):
    chat_model(desk.folder, "{{ strftime_now('%d %b %Y') }}" + TEMPLATES["chatml"])
    desk.tokenize(source, part=(0, 2), **SMALL)
    plan = desk.out / "_unfinished/plan.json"
    saved = json.loads(plan.read_text())
    saved["chat"]["date"] = "2001-02-03"
    plan.write_text(json.dumps(saved))
    desk.tokenize(source, **SMALL)
    assert shown(desk.out)[-1].startswith("03 Feb 2001")


def test_the_index_of_plain_text_says_nothing_of_conversations(desk):
    desk.tokenize(desk.write("a.txt", "text"))
    assert not {"chat", "train_on"} & {*index_of(desk.out), *index_of(desk.out)["settings"]}


@pytest.mark.parametrize("eos", [None, EOS])
def test_the_loader_packs_ids_and_labels_and_adds_no_eos(desk, source, eos):
    desk.tokenize(source, **SMALL)
    found = []
    settings = {"packing": "best_fit", "extra_columns": ["labels"], "eos": eos, "repeat": False}
    with tokenlane.Loader(desk.out, 1024, 2, **settings) as loader:
        for batch in loader:
            tokens, labels = (np.from_dlpack(it) for it in (batch.tokens, batch.extra["labels"]))
            for row, length in enumerate(batch.lengths):
                found += zip(
                    tokens[row, :length].tolist(), labels[row, :length].tolist(), strict=True
                )
    stored = zip(ids_of(desk.out), table_of(desk.out)["labels"].to_pylist(), strict=True)
    assert sorted(found) == sorted(pair for row in stored for pair in zip(*row, strict=True))


def test_the_manuals_code_runs(desk, chat, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/conversations.md").read_text()
    code = dict(re.findall(r"```(sh|python)\n(.*?)```", manual, re.DOTALL))
    turns = [{"role": "user", "content": "What is 2 + 2?"}, {"role": "assistant", "content": "4"}]
    desk.write("chats.jsonl", (json.dumps({"messages": turns}) + "\n") * 50)
    monkeypatch.chdir(desk.folder)
    assert main(shlex.split(code["sh"])[1:]) == 0
    exec(code["python"], names := {})
    targets = np.from_dlpack(names["labels"]) != -100
    assert 0 < targets.sum() < np.count_nonzero(np.from_dlpack(names["tokens"])) / 4
