"""Megatron-LM's own code reads the provider, and resumes on another number of ranks."""

import itertools
import json
from types import SimpleNamespace

import pytest
from large_kit import JOBS_SECONDS, run_jobs

import needs
from making import documents, random_lengths, rows_of, write
from tokenlane import CheckpointError, ConfigError, Loader, Source, StorageError
from tokenlane.checkpoint import Checkpoint

blend = needs.module("tokenlane.torch.megatron").blend
Record = needs.module("tokenlane.torch._megatron.record").Record
RECORD = "tokenlane-checkpoint.json"

pytestmark = pytest.mark.timeout(JOBS_SECONDS + 60)

WIDTH = 16


def test_a_blend_becomes_sources_as_megatron_reads_it():
    def parts(words, **settings):
        return {
            name: (it.paths[0], it.weight and float(it.weight.at(0)), it.holdout)
            for name, it in blend(words, **settings).items()
        }

    weighted = {"0-text": ("/a/text", 0.3, None), "1-text": ("/b/text", 70.0, None)}
    assert parts("0.3 /a/text\n70 /b/text") == parts([0.3, "/a/text", 70, "/b/text"]) == weighted
    assert parts("/a /b", holdout=0.5) == {"0-a": ("/a", None, 0.5), "1-b": ("/b", None, 0.5)}
    for words in ("0.3 /a /b", "0.3 /a /b /c"):
        with pytest.raises(ConfigError, match="give each path a weight, or none"):
            blend(words)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, lengths = (
        tmp_path_factory.mktemp("megatron"),
        [1 + it % 13 for it in random_lengths(40)],
    )
    write(folder / "a" / "0.parquet", documents(lengths, first=1))
    write(folder / "b" / "0.parquet", documents(lengths, first=50))
    rows = documents([it + 2 for it in lengths], first=1)
    write(
        folder / "chat" / "0.parquet",
        {"input_ids": rows, "labels": [[-100] * 2 + it[2:] for it in rows]},
    )
    (folder / "run").mkdir()
    (folder / "run" / "latest_checkpointed_iteration.txt").write_text("3")
    ramped = {"path": "a", "weight": {0: 0.3, 48 * WIDTH: 0.9}, "holdout": 0.1}
    sources = {"0-a": ramped, "1-b": {"path": "b", "weight": 0.7, "holdout": 0.1}}
    (folder / "annealed.json").write_text(json.dumps({"source": sources}))
    write(folder / "c0" / "0.parquet", documents(lengths, first=100))
    for name in ("old", "laid", "spent"):
        (folder / name).mkdir()
    old = Loader(blend(f"0.3 {folder}/a 0.7 {folder}/b"), WIDTH, 1, seed=1234, order=1, lanes=4)
    (folder / "old" / RECORD).write_bytes(old.checkpoint())
    start = Loader(seq_len=WIDTH, batch_size=1, seed=1234, order=1, **spent(folder)).checkpoint()
    (folder / "spent" / RECORD).write_bytes(start)
    return folder


def spent(folder):
    """A provider's settings, with a source that ends."""
    sources = {"a": Source(folder / "a", 1), "b": Source(folder / "b", 1, max_epochs=5)}
    return {"source": sources, "lanes": 1}


@pytest.mark.filterwarnings("ignore::tokenlane.TokenlaneWarning")  # Of order 1's small sources.
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("packing", ["concat", "best_fit"])
def test_the_record_counts_its_way_to_the_loaders_checkpoint(folder, tmp_path, order, packing):
    """Through a schedule of weights, and past the end of a source."""
    weights = {0: 1, 5 * WIDTH + 3: 4, 70 * WIDTH: 2}
    sources = {"a": Source(folder / "a", weights), "b": Source(folder / "b", 1, max_epochs=1)}
    loader = Loader(sources, WIDTH, 1, order=order, packing=packing)
    (tmp_path / RECORD).write_bytes(loader.checkpoint())
    record = Record(SimpleNamespace(load=str(tmp_path), save=None), 1)
    for samples in (0, 5, 6, 7, 69, 70, 71, 500):
        loader.seek(samples)
        assert record.state_at(samples, loader._run) == Checkpoint.from_bytes(loader.checkpoint())


def ahead(folder, b=1, c=None):
    """A provider's settings, with those weights from sequence 48 on. They decide the lanes."""
    sources = {"a": Source(folder / "a", 1), "b": Source(folder / "b", {0: 1, 48 * WIDTH: b})}
    sources |= {"0-c": Source(folder / "c0", {0: 0, 48 * WIDTH: c})} if c else {}
    return {"source": sources, "lanes": 12, "block_tokens": WIDTH}


@pytest.fixture(scope="module")
def jobs(folder):
    def job(ranks, flags, data=f"--data-path 0.3 {folder}/a 0.7 {folder}/b", **more):
        usual = f"--micro-batch-size 2 --load {folder}/run" + " --split 90,10,0" * (
            "--data" in data
        )
        size = "" if "batch-size" in flags else "--global-batch-size 8"
        return ranks, {"flags": f"{usual} {size} {data} {flags}", **more}

    masked, chat = "--dataloader-inter-document-masking", f"--data-path {folder}/chat"
    ramp = f"--micro-batch-size 1 --step-batch-size-schedule 0:4,{8 * WIDTH}:12"
    old = f"--load {folder}/old --split 100,0,0 --eval-iters 0"
    laid = f"--load {folder}/laid --save {folder}/laid --eval-iters 0"
    every = {
        "first": job(2, f"--save {folder}/run"),
        "tensor": job(4, f"{masked} --tensor-model-parallel-size 2", consumed=24),
        "context": job(4, f"{masked} --context-parallel-size 2 --eod-mask-loss", consumed=24),
        "larger": job(2, "--global-batch-size 20", consumed=24, steps=1),
        "ramp": job(2, ramp, steps=4),
        "sft": job(2, "--sft --context-parallel-size 2", chat),
        "annealed": job(1, "", "", consumed=24, provider={"recipe": folder / "annealed.json"}),
        "order 1": job(1, old, consumed=24),
        "laid": job(1, laid, "", steps=6, provider=ahead(folder)),
        "weights ahead": job(1, laid, "", consumed=24, provider=ahead(folder, b=50)),
        "source ahead": job(1, laid, "", consumed=24, steps=5, provider=ahead(folder, c=50)),
        "none ahead": job(1, laid, "", consumed=24, provider=ahead(folder)),
        "order 1, spent": job(
            1, f"--load {folder}/spent --eval-iters 0", "", consumed=200, provider=spent(folder)
        ),
        "order 1, held out": job(1, f"--load {folder}/old", consumed=24),
        "order 1, inexact": job(1, f"--load {folder}/old", consumed=24, provider={"inexact": True}),
        "answers": job(1, "", chat),
        "answers that meet": job(1, "", chat, provider={"packing": "concat"}),
        "epoch_of": job(1, "", provider={"epoch_of": "0-a"}),
        "excluding": job(1, "", provider={"exclude": {"files": [folder / "a" / "0.parquet"]}}),
        "other seed": job(1, "--seed 1", consumed=24),
        "other blend": job(1, "", f"--data-path 0.5 {folder}/a 0.5 {folder}/b", consumed=24),
        "no record": job(1, f"--load {folder}/other", consumed=24),
        "inexact": job(1, f"--load {folder}/other", consumed=24, provider={"inexact": True}),
        "taken folder": job(1, f"--seed 1 --save {folder}/run"),
        "wrong path": job(1, "", f"--train-data-path {folder}/a --valid-data-path {folder}/c"),
        "no holdout": job(1, "--split 100,0,0"),
        "unsupported": job(1, "--reset-attention-mask"),
    }
    return dict(zip(every, run_jobs("megatron_rank", list(every.values()), folder), strict=True))


def stream(folder, start, stop):
    """Those sequences, each with the token after it."""
    sources = {
        "0-a": Source(folder / "a", 3, holdout=0.1),
        "1-b": Source(folder / "b", 7, holdout=0.1),
    }
    loader = Loader(sources, WIDTH, 1, seed=1234, lookahead=True)
    return sorted(rows_of(it)[0] for it in itertools.islice(loader.stream(), start, stop))


def cut(batch, key):
    return [list(it) for it in itertools.batched(itertools.chain(*batch[key]), WIDTH)]


def steps_of(ranks):
    """Each step's rows over all replicas, each row with its last label."""
    replicas = [it["steps"] for it in ranks if not it["peer"]]
    return [
        sorted(
            [*tokens, labels[-1]]
            for whole, _ in itertools.chain(*step)
            for tokens, labels in zip(cut(whole, "tokens"), cut(whole, "labels"), strict=True)
        )
        for step in zip(*replicas, strict=True)
    ]


@pytest.mark.full
@pytest.mark.parametrize(
    ("job", "edges"),
    [
        ("first", [0, 8, 16, 24]),
        ("tensor", [24, 32, 40, 48]),
        ("annealed", [24, 32, 40, 48]),
        ("inexact", [24, 32, 40, 48]),
        ("larger", [24, 44]),
        ("ramp", [0, 4, 8, 20, 32]),
    ],
)
def test_each_step_is_the_next_sequences_on_any_ranks(folder, jobs, job, edges):
    assert steps_of(jobs[job]) == [stream(folder, *it) for it in itertools.pairwise(edges)]


@pytest.mark.full
def test_a_record_of_order_1_selects_it(folder, jobs):
    sources = blend(f"0.3 {folder}/a 0.7 {folder}/b")
    loader = Loader(sources, WIDTH, 8, seed=1234, lookahead=True, order=1, lanes=4)
    assert steps_of(jobs["order 1"]) == [sorted(rows_of(loader.batch_at(it))) for it in (3, 4, 5)]
    loader = Loader(
        seq_len=WIDTH, batch_size=8, seed=1234, lookahead=True, order=1, **spent(folder)
    )
    expected = [sorted(rows_of(loader.batch_at(it))) for it in (25, 26, 27)]
    assert steps_of(jobs["order 1, spent"]) == expected and max(map(max, expected))[0] < 50_000


@pytest.mark.full
def test_a_change_that_lies_ahead_does_not_move_the_past(folder, jobs):
    def lanes(**weights):
        loader = Loader(seq_len=WIDTH, batch_size=1, **ahead(folder, **weights))
        return Checkpoint.from_bytes(loader.checkpoint()).sources["a"].lanes

    assert lanes(b=50) != lanes() != lanes(c=50)  # Those that a new run would pick.
    for job in ("weights ahead", "source ahead", "none ahead"):
        assert steps_of(jobs[job])[:3] == steps_of(jobs["laid"])[3:]
    assert max(max(row) for row in steps_of(jobs["source ahead"])[-1]) >= 100_000


@pytest.mark.full
def test_peers_get_the_same_batch_and_their_own_part_of_the_context(jobs):
    assert jobs["tensor"][0]["steps"] == jobs["tensor"][1]["steps"] != jobs["tensor"][2]["steps"]
    inputs = [
        [[row[:-1] for row in step] for step in steps_of(jobs[it])] for it in ("tensor", "context")
    ]
    assert inputs[0] == inputs[1]
    for (whole, one), (same, other) in zip(
        *(itertools.chain(*it["steps"]) for it in jobs["context"][:2]), strict=True
    ):
        assert whole == same
        for key in ("tokens", "labels", "loss_mask", "position_ids"):
            (ends,), (middle,) = one[key], other[key]
            assert [ends[:8] + middle + ends[8:]] == whole[key]


@pytest.mark.full
def test_boundaries_and_masks_follow_the_flags(jobs):
    plain = jobs["first"][0]["steps"][0][0][0]
    assert plain.keys() == {"tokens", "labels", "loss_mask", "position_ids"}
    assert (plain["position_ids"], plain["loss_mask"]) == ([[*range(WIDTH)]] * 2, [[1] * WIDTH] * 2)
    for whole, _ in itertools.chain(*jobs["context"][0]["steps"]):
        (tokens,), (labels,), (mask,), (edges,) = (
            whole[it] for it in ("tokens", "labels", "loss_mask", "cu_seqlens")
        )
        assert [at for at, it in enumerate(whole["position_ids"][0]) if not it] == edges[:-1]
        assert whole["max_seqlen"] == [max(b - a for a, b in itertools.pairwise(edges))]
        assert all(
            label == token + 1
            for token, label, counts in zip(tokens, labels, mask, strict=True)
            if counts
        )
        assert {at + 1 for at, it in enumerate(mask) if not it} <= set(edges)


@pytest.mark.full
def test_sft_pads_each_document_for_the_cut_and_trains_on_the_answers(jobs):
    assert jobs["answers that meet"][0]["steps"]
    for whole, _ in itertools.chain(*jobs["sft"][0]["steps"]):
        (tokens,), (labels,), (edges,) = (whole[it] for it in ("tokens", "labels", "cu_seqlens"))
        assert not any(it % 4 for it in edges)
        assert [it for it in labels if it] == [it for it in tokens if it % 1000 >= 2]
        assert all(tokens[at] % 1000 == 0 for at in edges[:-1])


@pytest.mark.full
def test_validation_has_the_holdout_and_exclusions_hold(folder, jobs):
    def numbers(batches):
        return {token // 1000 for it in batches for row in it["tokens"] for token in row}

    held_out = numbers(it for rank in jobs["first"] for it in rank["held_out"])
    assert len(held_out) == 8
    assert not held_out & {token // 1000 for row in stream(folder, 0, 200) for token in row}
    (rank,) = jobs["excluding"]
    for left in (
        numbers(whole for step in rank["steps"] for whole, _ in step),
        numbers(rank["held_out"]),
    ):
        assert 0 in left and min(left - {0}) >= 50
    of_a = [
        row[0] < 50_000 for rank in jobs["first"] for it in rank["held_out"] for row in it["tokens"]
    ]
    assert sum(of_a) / len(of_a) == pytest.approx(0.3, abs=0.08)


@pytest.mark.full
@pytest.mark.parametrize(
    ("job", "kind", "message"),
    [
        ("other seed", CheckpointError, "24 samples so far: the checkpoint has seed=1234"),
        ("other blend", CheckpointError, "the weights were (0-a 0.3, 1-b 0.7)"),
        ("no record", CheckpointError, "so far: it is missing."),
        ("taken folder", CheckpointError, "checkpoints of another run. Give another --save"),
        ("answers", ConfigError, "Give it --sft"),
        ("order 1, inexact", CheckpointError, "Give order=1"),
        ("order 1, held out", CheckpointError, "Give order=1"),
        ("epoch_of", ConfigError, "Leave out whole_epochs, epoch_of"),
        ("wrong path", StorageError, "/c"),
        ("no holdout", ConfigError, "--eval-iters 0"),
        ("unsupported", ConfigError, "cannot follow --reset-attention-mask"),
    ],
)
def test_what_would_go_wrong_is_refused(jobs, job, kind, message):
    (error,) = jobs[job]
    assert isinstance(error, kind) and message in str(error)
