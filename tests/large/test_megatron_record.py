"""A run under Megatron-LM changes course, and no later start is told of that again."""

import itertools
import json
import shutil

import pytest
from large_kit import HERE, JOBS_SECONDS, run_jobs
from test_megatron import RECORD, WIDTH, blend, steps_of

from making import documents, random_lengths, rows_of, write
from tokenlane import CheckpointError, ConfigError, Loader, Source

pytestmark = [pytest.mark.full, pytest.mark.timeout(JOBS_SECONDS + 60)]

STEP = 8
FIXTURE, TOKENS = (HERE.parent / "fixtures" / it for it in ("megatron_record", "tokens"))
GONE = {"documents": [("a/0.parquet", row) for row in range(0, 200, 2)]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("record")
    lengths = [1 + it % 13 for it in random_lengths(200)]
    for number, name in enumerate(["a", "b", "other/a"]):
        write(folder / name / "0.parquet", documents(lengths, first=1 + 200 * number))
    shutil.copytree(folder / "a", folder / "moved" / "a")
    for name, text in {
        "damaged": "{",
        "later": '{"format": "tokenlane-megatron-record", "version": 3}',
    }.items():
        (folder / name).mkdir()
        (folder / name / RECORD).write_text(text)
    (folder / "stored").mkdir()
    (folder / "stored" / RECORD).write_bytes(reference(folder, "1 a 1 b").checkpoint())
    (folder / "weights").mkdir()
    (folder / "weights" / "latest_checkpointed_iteration.txt").write_text("2")
    (folder / "bucket").mkdir()
    store = {"type": "file", "options": {"base_path": str(folder / "bucket")}}
    (folder / "msc.json").write_text(json.dumps({"profiles": {"own": {"storage_provider": store}}}))
    return folder


def words(folder, data):
    return " ".join(it if it.isdigit() else str(folder / it) for it in data.split())


def reference(folder, data, width=WIDTH):
    sources = blend(words(folder, data)) if isinstance(data, str) else data
    return Loader(sources, width, STEP, seed=1234, lookahead=True)


def take(loader, steps=2):
    return [sorted(rows_of(it)) for it in itertools.islice(loader.stream(), steps)]


def changed(loader, new):
    new.resume(loader.checkpoint(), allow_changes=True)
    return new


@pytest.fixture(scope="module")
def jobs(folder):
    def job(run, step, data="1 a 1 b", flags="", ranks=1, calls=None, **provider):
        run = run if "://" in run else folder / run
        usual = f"--micro-batch-size 2 --global-batch-size {STEP} --split 100,0,0 --eval-iters 0"
        flags = f"{usual} --load {run} --save {run} --data-path {words(folder, data)} {flags}"
        more = {"consumed": step * STEP, "steps": 2, "provider": provider, "calls": calls}
        return ranks, {"flags": flags, **more}

    phases = "--phase-transition-iterations 2,6 --train-samples 800"
    live = {"set_weights": {"weights": {"0-a": 1, "1-b": 4}}, "skip": {"steps": 3}, "exclude": GONE}
    every = {
        "excluding 0": job("excluding", 0),
        "excluding 2": job("excluding", 2, exclude=GONE),
        "excluding 4": job("excluding", 4, ranks=2),
        "excluding, back": job("excluding", 1),
        "weights 0": job("weights", 0),
        "weights 2": job("weights", 2, "3 a 1 b", ranks=2, allow_changes=True),
        "weights 2 again": job("weights", 2, "3 a 1 b"),
        "weights 4": job("weights", 4, "3 a 1 b", f"--save {folder}/copy"),
        "weights, copied": job("copy", 6, "3 a 1 b"),
        "weights, old blend": job("weights", 4),
        "weights, not loaded": job("weights", 0),
        "weights, back": job("weights", 1),
        "stored": job("stored", 2, "3 a 1 b", allow_changes=True),
        "stored, later": job("stored", 4, "3 a 1 b"),
        "live 0": job("live", 0, calls={1: live}),
        "live 2": job("live", 2),
        "phase 0": job("phases", 0, flags=phases),
        "phase 2": job("phases", 2, "1 other/a 2 a", phases, ranks=2),
        "phase 4, changed": job("phases", 4, "1 b", phases),
        "phase 4": job("phases", 4, "1 other/a 2 moved/a", phases),
        "phase 6": job("phases", 6, "1 b", phases),
        "longer 0": job("longer", 0, flags="--seq-length 8"),
        "longer 2": job("longer", 2, allow_changes=True, partly_read="rest"),
        "longer 4": job("longer", 4),
        "bucket 0": job("msc://own/run", 0, flags="--enable-msc", exclude=GONE),
        "bucket 2": job("msc://own/run", 2, flags="--enable-msc"),
        "no client": job("msc://own/run", 0),
        "fixture": job("unused", 4, f"3 {TOKENS}/web 1 {TOKENS}/code", f"--load {FIXTURE}"),
        "damaged": job("damaged", 2),
        "later": job("later", 2),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MSC_CONFIG", str(folder / "msc.json"))
        results = run_jobs("megatron_rank", list(every.values()), folder)
    return dict(zip(every, results, strict=True))


def steps(jobs, *names):
    return [it for name in names for it in steps_of(jobs[name])]


def inputs(found):
    """A row that ends in padding has no last label."""
    return [sorted(row[:-1] for row in step) for step in found]


def test_an_exclusion_holds_at_later_starts_and_at_earlier_ones(folder, jobs):
    loader = reference(folder, "1 a 1 b")
    expected = take(loader)
    loader.exclude(**GONE)
    expected += take(loader, 4)
    assert inputs(steps(jobs, "excluding 0", "excluding 2", "excluding 4")) == inputs(expected)
    loader.seek(1)
    assert inputs(steps(jobs, "excluding, back")) == inputs(take(loader)) != inputs(expected[1:3])


def test_a_change_is_allowed_once(folder, jobs):
    loader = reference(folder, "1 a 1 b")
    before, after = take(loader), take(changed(loader, reference(folder, "3 a 1 b")), 6)
    assert steps(jobs, "weights 0", "weights 2", "weights 4", "weights, copied") == before + after
    assert steps(jobs, "weights 2 again") == after[:2]
    assert steps(jobs, "stored", "stored, later") == after[:4]
    assert steps(jobs, "weights, back") == take(reference(folder, "1 a 1 b"), 3)[1:]


def test_a_start_that_changes_nothing_adds_nothing(folder, jobs):
    def noted(run):
        return [*json.loads((folder / run / RECORD).read_text())["states"]]

    assert (noted("copy"), noted("weights"), noted("live")) == (["0", "16"], ["0"], ["0", "8"])


def test_calls_between_steps_are_kept(folder, jobs):
    loader = reference(folder, "1 a 1 b")
    expected = take(loader, 1)
    loader.set_weights({"0-a": 1, "1-b": 4})
    loader.skip(3)
    loader.exclude(**GONE)
    assert inputs(steps(jobs, "live 0", "live 2")) == inputs(expected + take(loader, 3))


def test_a_phase_has_its_own_blend_and_each_source_keeps_its_place(folder, jobs):
    loader = reference(folder, "1 a 1 b")
    expected = take(loader)
    second = {"0-a@16": Source(folder / "other" / "a", 1), "0-a": Source(folder / "a", 2)}
    loader = changed(loader, reference(folder, second))
    expected += take(loader, 4)
    expected += take(changed(loader, reference(folder, {"1-b": Source(folder / "b", 1)})))
    found = steps(jobs, "phase 0", "phase 2", "phase 4", "phase 6")
    assert found == expected
    tokens = [it for step in found for row in step for it in row[:-1]]
    assert len(tokens) == len({*tokens})


def test_longer_sequences_repeat_no_token(jobs):
    batches = (it for run in ("longer 0", "longer 2", "longer 4") for it in jobs[run][0]["steps"])
    tokens = [it for step in batches for whole, _ in step for row in whole["tokens"] for it in row]
    assert len({*tokens}) == len(tokens) == STEP * (2 * 8 + 4 * WIDTH)


def test_the_record_goes_with_checkpoints_in_a_bucket(folder, jobs):
    loader = reference(folder, "1 a 1 b")
    loader.exclude(**GONE)
    assert inputs(steps(jobs, "bucket 0", "bucket 2")) == inputs(take(loader, 4))
    assert (folder / "bucket" / "run" / RECORD).exists()


@pytest.mark.parametrize(
    ("job", "kind", "message"),
    [
        ("weights, old blend", CheckpointError, "allow_changes=True"),
        ("weights, not loaded", CheckpointError, "that run has changed course"),
        ("phase 4, changed", CheckpointError, "allow_changes=True"),
        ("no client", ConfigError, "--enable-msc"),
        ("damaged", CheckpointError, f"{RECORD}: is damaged"),
        ("later", CheckpointError, "a later release wrote it"),
    ],
)
def test_what_would_lose_the_place_is_refused(jobs, job, kind, message):
    (error,) = jobs[job]
    assert isinstance(error, kind) and message in str(error)


def test_a_stored_record_goes_on_with_the_same_tokens(jobs):
    assert steps_of(jobs["fixture"]) == json.loads((FIXTURE / "steps.json").read_text())
