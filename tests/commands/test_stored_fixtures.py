"""Everything in tests/fixtures opens, and goes through each command that takes it."""

import contextlib
import itertools
import json
import os
import pickle
import shlex
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from command_kit import as_json, refusal

import needs
from loading.fim_model import PREFIX
from making import WASTEFUL, quiet_loader, rows_of
from tokenizing.text_kit import EOS, byte_tokenizer, ids_of
from tokenlane import Source

FIXTURES = Path(__file__).parent.parent / "fixtures"
HERE = "/proc/self/cwd"  # Stored paths lie under this, so that they are of use in any checkout.
FLAT = ["megatron", "datatrove", "dolma", "npy_shard", "arrow_stream"]

WEB, BOTH = "tokens/web", "--source web=tokens/web --source code=tokens/code"
CHOSEN = "--where '_row % 3 > 0' --holdout 0.2"
FORMATS = " ".join(f"--source {it}=formats/{it}" for it in [*FLAT, "llm_c"]) + (
    " --source own=formats/npy_shard --source large=large.bin --starts-with llm_c=999"
    " --dtype large=uint16 --ends-with large=0"
)
# What `explain` must be told beside each checkpoint: the data, and a batch size that is not 4.
RUNS = {
    "tokens/auto": WEB,
    "tokens/auto_concat": BOTH,
    "tokens/best_fit": WEB,
    "tokens/capped": BOTH,
    "tokens/changed": "--source code=tokens/code --batch-size 2",
    "tokens/chosen": f"{WEB} {CHOSEN}",
    "tokens/concat": WEB,
    "tokens/defaults": WEB,
    "tokens/mixture": f"{BOTH} --batch-size 0:4,200:6",
    "tokens/piece_multiple": WEB,
    "tokens/ramp": f"{BOTH} --batch-size 0:2,150:4,300:6",
    "tokens/rows": WEB,
    "tokens/single_pass": BOTH,
    "tokens/unpadded": "tokens/padded --unpad attention_mask --without bad_rows.csv",
    "tokens/unshuffled": WEB,
    "tokens/whole_epochs": f"{BOTH} --batch-size 9",
    "tokens/wounded": WEB,
    "formats/best_fit": FORMATS,
    "formats/concat": FORMATS,
    "order2/best_fit": WEB,
    "order2/capped": BOTH,
    "order2/changed": WEB,
    "order2/concat": WEB,
    "order2/defaults": WEB,
    "order2/epoch_of": BOTH,
    "order2/fim": BOTH,
    "order2/holdout": f"{WEB} --holdout 0.2",
    "order2/max_documents": WEB,
    "order2/rows": WEB,
    "order2/single_pass": BOTH,
    "order2/unshuffled": WEB,
    "order2/whole_epochs": BOTH,
}
OF_A_TABLE, OF_THE_PICKLES = "table/checkpoint.json", "pickles/every_setting.checkpoint"
CHECKPOINTS = [*(f"{it}.checkpoint" for it in RUNS), OF_A_TABLE, OF_THE_PICKLES]
CHECKPOINTS += ["order2/table.checkpoint", "shards/pairs.checkpoint"]

# Each dataset's flags, and its files, documents and tokens.
DATA = {
    "tokens/web": ("", 3, 57, 977),
    "tokens/code": ("", 1, 14, 182),
    "tokens/padded": ("--extra-columns attention_mask", 1, 14, 280),
    "formats/arrow_stream": ("", 2, 15, 186),
    "formats/datatrove": ("", 2, 15, 151),
    "formats/dolma": ("", 2, 15, 169),
    "formats/llm_c": ("--starts-with 999", 2, 17, 184),
    "formats/megatron": ("", 2, 15, 163),
    "formats/npy_shard": ("", 2, 15, 132),
    "pickles/bare.bin": ("--dtype uint16", 1, 1, 600),
    "pickles/packed.parquet": ("--column ids", 1, 12, 120),
    "shards/chat": ("", 1, 1, 28),
    "shards/first-npy": ("", 3, 40, 1791),
    "shards/first-parquet": ("", 3, 40, 1791),
    "shards/parquet": ("", 3, 40, 1791),
    "table/data": ("--column items", 2, 31, 106),
}
INDEXES = {"tokens/web.index": WEB, "tokens/web-3.index": WEB} | {
    f"formats/{it}.index": f"formats/{it}" for it in FLAT
}
RUN_INDEX = "tokens/run.index"
UNFINISHED = {
    "shards/first-unfinished": [],
    "shards/hashed-unfinished": [],
    "shards/literal-unfinished": ["--literal-special-tokens", "text"],
}
PICKLES = ["pickles/0.1.0.pickle", "pickles/0.2.0.pickle"]
FIRST_PICKLE, SAMPLED = "tokens/mixture.pickle", "pickles/0.2.0-sampled.pickle"
FILLED = "pickles/0.2.0-fim.pickle"
LOADERS = ["pickles/0.1.0-loaders.pickle", "pickles/0.2.0-loaders.pickle"]

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)


def test_no_fixture_is_left_out():
    inputs = ["shards/texts.jsonl", "pickles/bad_rows.csv"]
    batches = [it.replace(".checkpoint", ".batches.json") for it in CHECKPOINTS]
    known = {*CHECKPOINTS, *DATA, *INDEXES, RUN_INDEX, *UNFINISHED, *PICKLES, FIRST_PICKLE, SAMPLED}
    known |= {*LOADERS, FILLED, *inputs, *batches, "table/batches.json", "versions"}
    known |= {"megatron_record", "shards/pairs"}
    files = [it.relative_to(FIXTURES) for it in FIXTURES.rglob("*") if it.is_file()]
    assert [it for it in files if known.isdisjoint(map(str, [it, *it.parents]))] == []
    assert [it for it in known if not (FIXTURES / it).exists()] == []


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """No command gets the fixtures themselves, which must never change."""
    folder = shutil.copytree(FIXTURES, tmp_path_factory.mktemp("stored") / "fixtures")
    (np.arange(200_000) * 7919 % 997).astype("<u2").tofile(folder / "large.bin")
    (folder / "bad_rows.csv").write_text("_row\n1\n5\n")
    return folder


@pytest.fixture(autouse=True)
def in_the_copy(copy, monkeypatch):
    monkeypatch.chdir(copy)


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("path", CHECKPOINTS)
def test_a_checkpoint_is_shown_and_merged(run, tmp_path, path):
    stored = read_json(path)
    del stored["version"], stored["checksum"]
    step = sum(Fraction(it["sequences"], it["step_size"]) for it in stored["phases"])
    status, text, _ = run("checkpoint", "show", path)
    assert (status, text.split()[:2]) == (0, ["step", str(step)])
    shown = as_json(run("checkpoint", "show", path, "--json"))
    assert stored.items() <= shown.items()
    merged = tmp_path / "merged"
    assert as_json(run("checkpoint", "merge", path, path, "-o", merged, "--json"))["step"] == step
    assert as_json(run("checkpoint", "show", merged, "--json")) == shown


def write_tokenizer(path, ids):
    """It spells each of those ids as its number."""
    tokenizers = needs.module("tokenizers")
    vocabulary = {str(it): it for it in {0, *ids}}
    tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "0")).save(str(path))
    return path


def as_row(pieces, width, multiple):
    row = []
    for piece in pieces:
        ids = list(map(int, piece["text"].split()))
        assert len(ids) - 3 * (PREFIX in ids) == piece["end"] - piece["start"]
        row += ids + [0] * (-len(ids) % multiple)
    return row + [0] * (width - len(row))


@pytest.mark.parametrize("name", RUNS)
def test_explain_tells_the_stored_batches_from_a_checkpoint(run, tmp_path, name):
    """They are those of rank 1 of 3 after it."""
    path, stored = f"{name}.checkpoint", read_json(f"{name}.batches.json")
    if name.startswith("formats"):  # Only the rows were stored, four to a step.
        steps = [stored[at : at + 4] for at in (0, 4, 8)]
    else:
        steps = [rows for *_, rows in stored]
    saved = as_json(run("checkpoint", "show", path, "--json"))
    tokenizer = write_tokenizer(tmp_path / "t.json", [i for it in steps for r in it for i in r])
    flags = ["--batch-size", 4, *shlex.split(RUNS[name]), "--rank", 1, "--world-size", 3]
    flags += ["--checkpoint", path, "--tokenizer", tokenizer, "--json"]
    sizes = saved["seq_len"], saved["settings"].get("piece_multiple", 1)
    assert steps
    for step, rows in enumerate(steps, saved["step"]):
        pieces = as_json(run("explain", "--step", step, *flags))
        told = [as_row(it, *sizes) for _, it in itertools.groupby(pieces, lambda p: p["sequence"])]
        assert told == [row for row in rows if any(row)]  # A row of filler has no piece.


def test_explain_refuses_a_tables_checkpoint(run):
    said = refusal(run("explain", "table/data", "--checkpoint", OF_A_TABLE, "--step", 0))
    assert "is a table's checkpoint" in said


def counts_by_each_command(run, output, *flags):
    """The files, documents and tokens, on which `inspect`, `plan`, `index` and `bench` agree."""
    flags = [*flags, "--seq-len", 12, "--batch-size", 2, "--lanes", 2, "--packing=concat"]
    found = as_json(run("inspect", *flags, "--json"))
    counts = {key: found[key] for key in ("files", "documents", "tokens")}
    assert as_json(run("plan", *flags, "--json"))["steps"] == found["steps_per_epoch"]
    assert counts.items() <= as_json(run("index", *flags, "-o", output, "--json")).items()
    measured = as_json(run("bench", *flags, "--steps", 2, "--json"))
    assert (measured["dataset_tokens"], measured["tokens"]) == (counts["tokens"], 48)
    for command in (["inspect"], ["plan"], ["index", "-o", output], ["bench", "--steps", 2]):
        status, text, _ = run(*command, *flags)
        assert status == 0 and text
    return counts


@pytest.mark.parametrize("name", [*DATA, *INDEXES])
def test_data_and_its_index_go_through_each_command(run, tmp_path, monkeypatch, name):
    flags, files, documents, tokens = DATA[INDEXES.get(name, name)]
    monkeypatch.chdir(Path(name).parent)
    given = [Path(name).name, *flags.split()]
    counts = {"files": files, "documents": documents, "tokens": tokens}
    assert counts_by_each_command(run, tmp_path / "new.index", *given) == counts
    assert as_json(run("verify", *given, "--json")) == counts | {"faults": []}


def test_a_runs_index_goes_through_each_command(run, tmp_path, monkeypatch):
    monkeypatch.chdir("tokens")
    given, index = [f"{HERE}/web", *shlex.split(CHOSEN)], ["--index", Path(RUN_INDEX).name]
    counts = counts_by_each_command(run, tmp_path / "new.index", *given, *index)
    assert counts["tokens"] == read_json("chosen.checkpoint")["sources"]["default"]["tokens"]
    explain = ["explain", *given, "--checkpoint", "chosen.checkpoint", "--step", 3, "--json"]
    assert as_json(run(*explain, *index)) == as_json(run(*explain)) != []


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_run_is_refused_until_tokenize_finishes_it(run, tmp_path, name):
    needs.module("tokenizers")
    out = shutil.copytree(name, tmp_path / "out")
    for command in ("inspect", "plan", "verify", "index", "bench"):
        assert "`tokenlane tokenize` has not finished here" in refusal(run(command, out))
    os.utime("shards/texts.jsonl", ns=(0, 10**18))
    flags = ["--tokenizer", byte_tokenizer(tmp_path / "tokenizer.json"), "--eos", EOS]
    flags += ["--shard-size", 1500, "--workers", 1, *UNFINISHED[name]]
    status, _, errors = run("tokenize", "shards/texts.jsonl", out, *flags)
    assert status == 0, errors
    assert ids_of(out) == ids_of(Path("shards/first-parquet"))


def unpickled(path):
    return pickle.loads(Path(path).read_bytes())


@pytest.mark.parametrize("path", PICKLES)
def test_pickled_sources_with_every_setting_give_the_stored_stream(path):
    """Release 0.1.0 wrote the checkpoint and the batches, from the sources that it pickled."""
    sources, stored = unpickled(path), Path(OF_THE_PICKLES).read_bytes()
    settings = {"seq_len": 12, "batch_size": 4, "lanes": 3, "eos": 1000}
    with quiet_loader(sources, **settings, order=1) as loader:
        loader.seek(7)
        assert loader.checkpoint() == stored
    settings |= {} if "0.1.0" in path else {"order": 1}  # Those of 0.1.0 keep their holdouts.
    with quiet_loader(sources, **settings, rank=1, world_size=3) as loader:
        loader.resume(stored)
        assert [
            [batch.sequence_ids.tolist(), batch.cu_seqlens.tolist(), rows_of(batch)]
            for batch in itertools.islice(loader.stream(), 3)
        ] == read_json("pickles/every_setting.batches.json")


@pytest.mark.parametrize("path", LOADERS)
def test_pickled_loaders_and_datasets_go_on_with_the_same_batches(path, tmp_path):
    """Each comes with the two batches that followed it in the release that pickled it."""
    needs.module("torch")
    with contextlib.chdir(tmp_path):  # Like a model's weights, they load without the data.
        pairs = unpickled(FIXTURES / path)
    assert len(pairs) == 4
    for loader, expected in pairs:
        batches = itertools.islice(loader.stream(), 2)
        named = (it if isinstance(it, dict) else {"tokens": it.tokens} for it in batches)
        arrays = ({key: it for key, it in of.items() if hasattr(it, "tolist")} for of in named)
        assert [{key: it.tolist() for key, it in of.items()} for of in arrays] == expected


def test_each_release_pickled_the_same_sources():
    old, new = map(unpickled, PICKLES)
    assert repr(old) == repr(new)
    assert repr(old["held"]) == repr(old["web"].held_out(keep_weight=True))
    for sources in (old, new):
        assert sources["code"].storage_options["endpoint_url"] == "http://127.0.0.1:9"


def test_a_pickle_has_each_setting_of_a_source():
    """A new setting needs a new pickle beside these."""
    sources = [
        source for path in [*PICKLES, SAMPLED, FILLED] for source in unpickled(path).values()
    ]
    given = {name for it in sources for name in Source.settings if getattr(it, name) is not None}
    assert given == set(Source.settings)


def test_a_secret_that_the_last_release_pickled_is_not_stored_again():
    sources = unpickled(PICKLES[0])
    assert sources["code"].storage_options["secret_access_key"] == "dummy-hush"
    assert b"dummy-hush" not in pickle.dumps(sources)


def test_the_first_releases_pickle_resumes_its_checkpoint():
    settings = {"seq_len": 12, "batch_size": {0: 4, 200: 6}, "rank": 1, "world_size": 3}
    sources = unpickled(FIRST_PICKLE)
    with contextlib.chdir("tokens"), quiet_loader(sources, **settings) as loader:
        loader.resume(Path("mixture.checkpoint").read_bytes())
        assert rows_of(next(loader.stream())) == read_json("mixture.batches.json")[0][2]
