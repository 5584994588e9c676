"""What a run has seen, and what it has left out."""

import itertools
import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenlane
from changing.counting import EOS, Corpus, run, seen_of, tokens_of
from formats.format_kit import write_megatron
from making import command, pieces_of, write
from tokenlane import CheckpointError, ConfigError, Loader, Source
from tokenlane.checkpoint import Checkpoint

JOB = {"seq_len": 16, "global_batch_size": 4, "block_tokens": 200}


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "web")


def tokens_in(loader, steps):
    batches = itertools.islice(loader.stream(), steps)
    return [token for batch in batches for piece in pieces_of(batch) for token in piece]


@pytest.mark.parametrize("eos", [None, EOS])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"whole_epochs": True},
        {"packing": "best_fit"},
        {"packing": "best_fit", "truncate": True, "whole_epochs": True},
        {"packing": "rows", "truncate": True},
    ],
)
def test_seen_leaves_out_what_was_skipped_excluded_or_cut_off(corpus, settings, eos):
    loader, (one, two) = Loader(corpus.paths[:2], **JOB, **settings, eos=eos), corpus.paths[:2]
    trained = tokens_in(loader, 7)
    early = corpus.seen(trained)
    loader.skip(3)
    loader.exclude([(one, 3), (one, 30)], row_groups=[(two, 1)])
    trained += tokens_in(loader, 40)
    loader.exclude([(one, 4)], files=[two])
    loader.skip(11)
    trained += tokens_in(loader, 30)
    assert seen_of(loader) == corpus.seen(trained)
    assert seen_of(loader, None, 9) == early


def test_seen_has_every_row_and_counts_no_padding(tmp_path):
    rows = {
        "input_ids": [[5, 6, 1, 1], [], [1, 7, 8, 9]],
        "attention_mask": [[1, 1, 0, 0], [], [0, 1, 1, 1]],
    }
    loader = Loader(write(tmp_path / "a.parquet", rows), 7, 1, eos=2)
    loader.seek(2)
    found = loader.seen().read_all()
    assert found.drop_columns("_file").to_pydict() == {
        "_row": [0, 1, 2],
        "_tokens": [2, 0, 3],
        "tokens_seen": [4, 0, 6],
    }


def test_flat_files_change_and_are_seen_too(corpus, tmp_path):
    rows = [it for it in corpus.documents.values() if it]
    write_megatron(tmp_path / "books", rows)
    np.concatenate([[*it, EOS] for it in rows]).astype(np.uint32).tofile(tmp_path / "bare.bin")
    for source in (
        Source(tmp_path / "books.bin"),
        Source(tmp_path / "bare.bin", dtype="uint32", ends_with=EOS),
    ):
        first, state = run(source._with(max_epochs=1), 1, 20, **JOB)
        source = source._with(max_epochs=1, where="_row % 2 = 0")
        rest, state = run(source, 2, 10**6, state, **JOB, packing="best_fit")
        assert Counter(tokens_of(first + rest)) == Counter(
            {*tokens_of(first), *itertools.chain(*rows[::2])}
        )
        loader = Loader(source, **JOB)
        loader.resume(state)
        found = loader.seen().read_all().to_pydict()
        assert found["tokens_seen"][::2] == found["_tokens"][::2]


def test_a_dropped_source_is_still_accounted_for_or_else_the_audit_refuses(corpus, tmp_path):
    first, state = run({"web": corpus.paths[:2]}, 1, 9, **JOB)
    step, _, (token, *_) = first[10]
    ((place, _),) = corpus.seen([token]).items()
    loader = Loader({"code": corpus.paths[3]}, **JOB)
    loader.resume(state, allow_changes=True)
    assert step in loader.find(*place)
    assert seen_of(loader, "web") == corpus.seen(tokens_of(first, "web"))
    with pytest.raises(ConfigError, match="give one of code, web"):
        loader.seen()

    loader = Loader({"code": corpus.paths[3]}, **JOB, cache_dir=tmp_path / "empty")
    loader.resume(state, allow_changes=True)
    for audit in (lambda: loader.find(corpus.paths[3], 0), lambda: loader.seen("web")):
        with pytest.raises(CheckpointError, match="which 2 files source 'web' had"):
            audit()


def test_find_looks_at_the_past_unless_told_otherwise(corpus):
    loader = Loader(corpus.paths, **JOB)
    piece = loader.documents(5)[0]
    assert loader.find(piece.file, piece.row) == []
    assert 5 in loader.find(piece.file, piece.row, before=6)


def test_an_exclusion_spares_files_that_only_look_the_same(tmp_path):
    for seed, name in enumerate(["web", "code"]):
        ids = np.random.default_rng(seed).integers(0, 256, (500, 16)).tolist()
        write(tmp_path / name / "0.parquet", ids, compression="none", use_dictionary=False)
    both = {name: tmp_path / name for name in ("web", "code")}
    together, alone, later = (
        Loader(both, 16, 4),
        Loader({"web": both["web"]}, 16, 4),
        Loader(both, 16, 4),
    )
    for loader in (together, alone):
        loader.exclude(files=["web/0.parquet"])
    later.resume(alone.checkpoint(), allow_changes=True)
    assert (
        len({it.fingerprint for it in Checkpoint.from_bytes(later.checkpoint()).sources.values()})
        == 1
    )
    for loader in (together, later):
        batch = next(loader.stream())
        assert batch.lengths.tolist() == [16 * (it == "code") for it in batch.sources]
        assert set(batch.sources) == {"web", "code"}


def test_a_file_can_be_excluded_when_documents_have_used_up_the_limit(corpus, monkeypatch):
    monkeypatch.setattr("tokenlane._run.places.MAX_EXCLUDED", 3)
    loader = Loader(corpus.paths, **JOB)
    loader.exclude([(corpus.paths[0], row) for row in range(3)])
    with pytest.raises(ConfigError, match=r"without=.*allow_changes=True"):
        loader.exclude([(corpus.paths[0], 3)])
    loader.exclude(files=corpus.paths)
    assert not tokens_in(loader, 3)


def test_a_skip_that_lies_ahead_keeps_to_its_sequences(corpus):
    loader = Loader(corpus.paths, 16, 4)
    trained, _ = itertools.islice(loader.stream(), 2)
    loader.skip(5)  # Sequences 8 to 27.
    for size, wanted in {2: [4, 6, 28, 30], 8: [28, 36, 44, 52]}.items():
        other = Loader(corpus.paths, 16, size)
        other.resume(trained.checkpoint())
        assert [it.sequence_ids[0] for it in itertools.islice(other.stream(), 4)] == wanted


def test_a_merged_checkpoint_has_one_count_for_each_resume(corpus):
    loader = Loader(corpus.paths, 16, 1)
    loader.exclude(files=corpus.paths)
    state = loader.checkpoint()
    for _ in range(3):
        _, state = run(Source(corpus.paths), 6, 2, state, seq_len=16, batch_size=1)
    counts = Checkpoint.from_bytes(state).lost
    assert [it["default"].excluded for it in counts.values()] == [6 * 2 * 16] * 3
    assert tokenlane.merge([state, state]) == state


def as_json(*arguments):
    done = command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_commands_prepare_forecast_and_account_for_a_change(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = {"source": {"path": "web", "where": "score > 0"}, **JOB, "index": "run.index"}
    Path("run.json").write_text(json.dumps(recipe))
    os.rename(corpus.paths[3], "new.parquet")
    as_json("index", "--recipe", "run.json")
    first, state = run(Source("web", where="score > 0"), 1, 20, **JOB, index="run.index")
    Path("state").write_bytes(state)

    os.rename("new.parquet", corpus.paths[3])
    recipe |= {"source": {"path": "web", "times": "score"}, "seq_len": 80, "packing": "best_fit"}
    Path("run.json").write_text(json.dumps(recipe | {"cache_dir": "other"}))
    change = "--recipe", "run.json", "--checkpoint", "state"
    rest, whole = (
        it["sources"]["default"] for it in as_json("plan", *change, "--cache-dir", "plans")
    )
    assert rest["repeated"] == 0 < whole["repeated"]
    assert rest["median_piece"] <= whole["median_piece"]
    assert "--partly-read" in command("index", *change).stderr
    change += "--partly-read", "whole"
    for _ in range(2):  # One round for the selection, and one for the rest.
        done = [as_json("index", *change, "--part", f"{it}/2") for it in range(2)]
    assert done[-1]["files"] == 4

    loader = Loader.from_recipe("run.json", cache_dir="third")
    loader.resume(state, allow_changes=True, partly_read="whole")
    assert not list(Path("third").glob("*.selection"))
    assert f"{whole['repeated']:,} are repeats" in shown(loader)
    trained = tokens_of(first) + tokens_in(loader, 9)
    Path("state").write_bytes(loader.checkpoint())
    for other in ("state", "run.index", "run.json", "web/seen.parquet"):
        assert "Name another" in command("seen", *change[:4], "-o", other).stderr
    totals = as_json("seen", *change[:4], "-o", "seen.parquet")["sources"]["default"]
    rows = pq.read_table("seen.parquet").filter(pa.compute.field("tokens_seen") > 0).to_pylist()
    assert {(it["_file"], it["_row"]): it["tokens_seen"] for it in rows} == corpus.seen(trained)
    assert (totals["tokens_seen"], totals["documents"]) == (len(trained), len(corpus.documents))


def shown(loader):
    Path("shown").write_bytes(loader.checkpoint())
    return command("checkpoint", "show", "shown").stdout


def test_explain_tells_of_a_step_that_held_a_lost_file(corpus, tmp_path):
    loader = Loader(tmp_path / "web", **JOB)
    loader.save_index(index := tmp_path / "run.index")
    pieces = loader.documents(2)
    loader.seek(9)
    os.remove(gone := pieces[0].file)
    loader.exclude(files=[gone])
    (state := tmp_path / "state").write_bytes(loader.checkpoint())
    found = as_json(
        "explain", tmp_path / "web", "--index", index, "--checkpoint", state, "--step", 2
    )
    assert [it for it in found if it["file"] != gone] == [
        it._asdict() for it in pieces if it.file != gone
    ]
    assert sum(it["tokens"] for it in found if it["file"] == gone) == sum(
        it.end - it.start for it in pieces if it.file == gone
    )
