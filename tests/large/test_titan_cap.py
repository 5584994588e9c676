"""torchtitan 0.4's max_num_documents. Its own assertions run on each micro-batch, in titan_rank."""

import itertools
import json

import pytest
from large_kit import run_jobs
from test_titan import WIDTH, steps_of

from making import documents, random_lengths, rows_of, write
from tokenlane import (
    CheckpointError,
    ConfigError,
    DataError,
    Documents,
    Loader,
    Source,
    TokenlaneWarning,
)

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cap")
    rows = documents([1 + it % 9 for it in random_lengths(100)], first=1)
    write(folder / "web.parquet", rows)
    masks = [[0] + [1] * len(it) + [0] * 2 for it in rows]
    padded = {"input_ids": [[0, *it, 0, 0] for it in rows], "attention_mask": masks}
    write(folder / "padded.parquet", padded)
    lengths = [[1] * len(it) for it in rows]
    write(folder / "packed.parquet", {"input_ids": rows, "seq_lengths": lengths})
    return folder


@pytest.fixture(scope="module")
def jobs(folder):
    numbers = itertools.count()

    def job(run, steps, cap, file="web", ranks=1, validates=False, **settings):
        source = {"path": f"{file}.parquet"} | ({"holdout": 0.5} if validates else {})
        recipe = folder / f"{next(numbers)}.json"
        recipe.write_text(json.dumps({"source": {"default": source}} | settings))
        usual = {"recipe": str(recipe), "folder": folder / run, "validates": validates}
        return ranks, usual | {"steps": steps, "max_num_documents": cap}

    change = {"max_documents": 2, "allow_changes": True, "partly_read": "rest"}
    every = {
        "capped": job("capped", [1, 2], 7),
        "resumed": job("capped", [3], 7, ranks=2),
        "lower cap": job("capped", [4], 4),
        "higher cap": job("capped", [4], 20),
        "validation": job("none", [], 4, validates=True),
        "padded": job("padded", [1, 2], 16, "padded", packing="best_fit"),
        "padding kept": job("kept", [1, 2], 16, "padded", packing="best_fit", order=1),
        "padded pieces": job("pieces", [1, 2], 4, packing="best_fit", piece_multiple=4),
        "concat": job("concat", [1, 2], 5, packing="concat"),
        "free": job("stored", [1], None),
        "stored": job("stored", [2], 32),
        "stored, over": job("stored", [3], 4),
        "stored, changed": job("stored", [3, 4], 4, packing="best_fit", **change),
        "packed": job("packed", [1], 32, "packed"),
        "packed, over": job("over", [1], 4, "packed"),
        "too low": job("none", [1], 1),
        "recipe over": job("none", [1], 4, max_documents=3),
    }
    return dict(zip(every, run_jobs("titan_rank", list(every.values()), folder), strict=True))


def steps_from(folder, count, **settings):
    loader = Loader(folder / "web.parquet", WIDTH, 8, **settings)
    return [sorted(rows_of(it)) for it in itertools.islice(loader.stream(), count)]


def test_each_row_has_its_share_of_the_cap_through_resumes(folder, jobs):
    found = [it for job in ("capped", "resumed", "higher cap") for it in steps_of(jobs[job])]
    assert found == steps_from(folder, 4, max_documents=3)


def test_no_token_is_lost_to_the_cap(folder, jobs):
    (batches,) = jobs["validation"]
    found = [it for batch in batches for row in batch["input"] for it in row if it]
    held_out = Source(folder / "web.parquet", holdout=0.5).held_out()
    assert sorted(found) == sorted(itertools.chain(*Documents(held_out)))
    assert max(len({it // 1000 for it in row} - {0}) for of in batches for row in of["input"]) == 2


@pytest.mark.parametrize(
    "job", ["padded", "padding kept", "padded pieces", "packed", "stored, changed"]
)
def test_torchtitan_accepts_the_runs_of_padding(jobs, job):
    assert 0 in {it for step in steps_of(jobs[job]) for row in step for it in row}


def test_concat_keeps_its_tokens_and_joins_only_what_is_over(folder, jobs):
    expected = steps_from(folder, 2)
    assert steps_of(jobs["concat"]) == steps_of(jobs["free"]) + steps_of(jobs["stored"]) == expected
    for batch in itertools.chain(*jobs["concat"][0]):
        pieces = sum(len({it // 1000 for it in row}) for row in batch["input"])
        assert sum(row.count(0) for row in batch["positions"]) == min(pieces, 5)
        for row in batch["positions"]:
            assert all(b in (0, a + 1) for a, b in itertools.pairwise([-1, *row]))


@pytest.mark.parametrize(
    ("job", "kind", "message"),
    [
        ("lower cap", CheckpointError, "max_documents was 3 and is 2"),
        ("stored, over", TokenlaneWarning, "some see each other"),
        ("packed, over", DataError, "more than max_num_documents=4"),
        ("too low", ConfigError, "2 rows may have 2 documents"),
        ("recipe over", ConfigError, "2 rows may have 6 documents"),
    ],
)
def test_what_cannot_keep_to_the_cap_is_told(jobs, job, kind, message):
    (error,) = jobs[job]
    assert isinstance(error, kind) and message in str(error)
