"""Megatron-LM's data flags mean what they mean to its own datasets."""

import itertools

import pytest
from large_kit import JOBS_SECONDS, run_jobs
from test_megatron import RECORD, WIDTH, blend, steps_of

from making import documents, rows_of, write
from tokenlane import ConfigError, Documents, FillInTheMiddle, Loader, Source

pytestmark = [pytest.mark.full, pytest.mark.timeout(JOBS_SECONDS + 60)]

EOD, PAD = 7, 5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags")
    for number in range(4):
        write(folder / "web" / f"{number}.parquet", documents([4] * 100, first=1 + 100 * number))
    rows = documents([21] * 40, first=1)
    packed = [
        [EOD if at % 7 == 6 else PAD if at == 3 else it for at, it in enumerate(row)]
        for row in rows
    ]
    write(folder / "packed" / "0.parquet", packed)
    (folder / "old").mkdir()
    old = Loader(blend([folder / "web"], holdout=0.2), WIDTH, 1, seed=1234, order=1)
    (folder / "old" / RECORD).write_bytes(old.checkpoint())
    return folder


@pytest.fixture(scope="module")
def jobs(folder):
    def job(flags, data="web", split="80,20,0", **more):
        usual = f"--micro-batch-size 2 --global-batch-size 8 --null-tokenizer-eod-id {EOD}"
        return 1, {"flags": f"{usual} --data-path {folder / data} --split {split} {flags}", **more}

    apart, skip = "--dataloader-inter-document-masking", f"--skip-train --save {folder}/unused"
    fim = "--fim-data --fim-prefix-token 1 --fim-middle-token 2 --fim-suffix-token 3"
    fim += f" --fim-eod-token {EOD} --fim-rate 0.9 --fim-spm-rate 0.25"
    every = {
        "fim": job(f"{fim} --save {folder}/fim"),
        "fim, resumed": job(f"{fim} --load {folder}/fim", consumed=24),
        "fim, left out": job(f"--load {folder}/fim", consumed=24),
        "fim, packed": job(fim, "packed"),
        "fim, one id": job(f"{fim} --fim-middle-token 1"),
        "fim, fragments": job(f"{fim} --fim-split-sample 4"),
        "two": job(""),
        "three": job("", split="80,15,5"),
        "order 1": job(f"--load {folder}/old", split="80,15,5", consumed=8, provider={"order": 1}),
        "no training": job("--skip-train", split="0,3,1", evaluations=40),
        "no validation": job("", split="80,0,20"),
        "excluding": job(
            "", provider={"exclude": {"documents": [("0.parquet", it) for it in range(100)]}}
        ),
        "later": job("", validated=8),
        "skip": job(skip, consumed=24, validated=8),
        "cache": job(f"--data-cache-path {folder}/cache"),
        "plain": job("", "packed"),
        "mask": job("--eod-mask-loss", "packed"),
        "reset": job("--reset-position-ids", "packed"),
        "both": job("--eod-mask-loss --reset-position-ids", "packed"),
        "apart": job(f"--eod-mask-loss {apart}", "packed"),
        "pad": job(f"--null-tokenizer-pad-id {PAD}", "packed"),
        "pad is eod": job(f"--null-tokenizer-pad-id {EOD}", "packed"),
    }
    results = run_jobs("megatron_rank", list(every.values()), folder)
    return {name: it for name, (it,) in zip(every, results, strict=True)}


def numbers(batches):
    return {token // 1000 for it in batches for row in it["tokens"] for token in row}


def rows(job, key):
    return [row for whole, _ in itertools.chain(*job["steps"]) for row in whole[key]]


@pytest.mark.parametrize(("job", "order"), [("three", 2), ("order 1", 1)])
def test_validation_and_the_test_share_out_the_holdout(folder, jobs, job, order):
    valid, test = numbers(jobs[job]["held_out"]), numbers(jobs[job]["test"])
    held_out = Documents(Source(folder / "web", holdout=0.2).held_out(), order=order)
    assert sorted([*valid, *test]) == [it[0] // 1000 for it in held_out]
    assert (len(valid), len(test)) == (60, 20)


def test_the_share_of_the_test_does_not_move_training(jobs):
    assert steps_of([jobs["three"]]) == steps_of([jobs["two"]])
    assert (len(numbers(jobs["two"]["held_out"])), jobs["two"]["test"]) == (80, [])
    assert isinstance(jobs["no validation"], ConfigError)


def test_with_no_training_they_share_out_all(jobs):
    valid, test = numbers(jobs["no training"]["held_out"]), numbers(jobs["no training"]["test"])
    assert (len(valid), len(test), len(valid | test)) == (300, 100, 400)


def test_skip_train_validates_from_the_start_and_needs_no_record(folder, jobs):
    assert jobs["skip"]["held_out"] == jobs["two"]["held_out"]
    assert jobs["later"]["held_out"][:12] == jobs["two"]["held_out"][4:]
    assert not (folder / "unused" / RECORD).exists()


def test_the_index_is_cached_where_megatrons_would_be(folder, jobs):
    assert jobs["cache"]["steps"] == jobs["two"]["steps"] and any((folder / "cache").iterdir())


@pytest.mark.parametrize("job", ["plain", "mask", "reset", "both", "pad is eod"])
def test_masks_and_positions_are_those_of_megatrons_dataset(jobs, job):
    assert rows(jobs[job], "tokens") and sorted(rows(jobs[job], "tokens")) == sorted(
        rows(jobs["plain"], "tokens")
    )
    found = zip(rows(jobs[job], "loss_mask"), rows(jobs[job], "position_ids"), strict=True)
    assert [*map(list, found)] == jobs[job]["own"]


def test_masking_between_documents_goes_by_the_stored_ones(jobs):
    assert rows(jobs["apart"], "loss_mask") == [mask for mask, _ in jobs["apart"]["own"]]
    for tokens, edges in zip(
        rows(jobs["apart"], "tokens"), rows(jobs["apart"], "cu_seqlens"), strict=True
    ):
        starts = {at for at, it in enumerate(tokens) if it % 1000 == 0}
        assert edges == sorted({0, WIDTH, 2 * WIDTH, *starts})


def test_the_pad_id_is_no_target(jobs):
    tokens, labels = rows(jobs["plain"], "tokens"), rows(jobs["plain"], "labels")
    assert rows(jobs["pad"], "loss_mask") == [[it != PAD for it in row] for row in labels]
    assert (
        rows(jobs["pad"], "tokens")
        == [[it * (it != PAD) for it in row] for row in tokens]
        != tokens
    )


def test_fill_in_the_middle_has_the_flags_rates_and_tokens(folder, jobs):
    fim = FillInTheMiddle(0.9, spm_rate=0.25, prefix=1, middle=2, suffix=3, eos=EOD)
    sources = blend([folder / "web"], holdout=0.2, fim=fim)
    batches = itertools.islice(Loader(sources, WIDTH, 8, seed=1234).stream(), 6)
    found = steps_of([jobs["fim"]]) + steps_of([jobs["fim, resumed"]])
    assert [[row[:-1] for row in it] for it in found] == [sorted(rows_of(it)) for it in batches]
    assert {1, 2, 3} < {it for batch in jobs["fim"]["held_out"] for it in batch["tokens"][0]}
    assert "fim of source '0-web' was" in str(jobs["fim, left out"])
    assert "--fim-data, with 1 1 3" in str(jobs["fim, one id"])
    assert "cannot follow --fim-split-sample" in str(jobs["fim, fragments"])


def test_no_span_is_moved_across_an_eod(jobs):
    texts = [bytes(min(it, 9) for it in row) for row in rows(jobs["fim, packed"], "tokens")]
    filled = [it for text in texts for it in text.split(bytes([EOD])) if 1 in it]
    assert filled and all(it.count(1) == it.count(2) == it.count(3) for it in filled)


def test_excluded_documents_stay_out_of_validation(jobs):
    expected = {it for it in numbers(jobs["two"]["held_out"]) if it > 100}
    assert numbers(jobs["excluding"]["held_out"]) - {0} == expected
