"""What `tokenlane plan` forecasts is what a job then does."""

import numpy as np
import pyarrow as pa
import pytest
from command_kit import as_json

from making import TIGHT_BUDGET, write
from tokenlane import Loader, Source

JOB = {"seq_len": 100, "global_batch_size": 64, "block_tokens": 10_000}
ALONE = {"web": None}
SHARING = {f"part{it}": f"_row % 3 = {it}" for it in range(3)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A million tokens, in row groups of a block each."""
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for number in range(2):
        tokens = random.integers(0, 50_000, 500_000, np.int32)
        rows = pa.ListArray.from_arrays(np.arange(0, 500_001, 125), tokens)
        write(folder / f"{number}.parquet", {"input_ids": rows}, row_group_size=80)
    return folder


def as_flags(settings):
    return [f"--{name.replace('_', '-')}={it}" for name, it in settings.items()]


@pytest.mark.filterwarnings(TIGHT_BUDGET)
@pytest.mark.parametrize("wheres", [ALONE, SHARING], ids=["alone", "sharing files"])
@pytest.mark.parametrize(
    "settings",
    [
        {"world_size": 1},
        {"world_size": 4},
        {"world_size": 4, "visits": 1},
        {"world_size": 2, "lanes": 12, "memory_budget": "3MiB"},
        {"world_size": 2, "lanes": 12, "memory_budget": "3MiB", "packing": "best_fit"},
    ],
    ids=str,
)
def test_the_reads_are_within_a_quarter(run, folder, wheres, settings):
    flags = [f"--source={name}={folder}" for name in wheres]
    flags += [f"--where={name}={it}" for name, it in wheres.items() if it]
    cost = as_json(run("plan", *flags, *as_flags(JOB | settings), "--whole-epochs", "--json"))[
        "cost"
    ]
    sources, read = {name: Source(folder, where=it) for name, it in wheres.items()}, []
    for rank in range(settings["world_size"]):
        with Loader(sources, rank=rank, whole_epochs=True, **JOB, **settings) as loader:
            loader._run.check_sources()  # Else its samples are read with the first batch.
            before = loader.stats.bytes_read
            read.append(max(loader.stats.bytes_read for _ in loader) - before)
    stored = sum(it.stat().st_size for it in folder.iterdir())
    assert cost["epoch_bytes"] == pytest.approx(np.mean(read), rel=0.25)
    assert cost["job_reads"] == pytest.approx(sum(read) / stored, rel=0.25)


def test_the_neighbours_are_shown_beside_a_perfect_shuffles(run, folder):
    def planned(**settings):
        job = {"seq_len": 10, "batch_size": 8, "block_tokens": 10_000, **settings}
        return "plan", folder, *as_flags(job)

    usual = as_json(run(*planned(), "--json"))["neighbours"]
    narrow = as_json(run(*planned(lanes=1, visits=1), "--json"))["neighbours"]
    assert [it["steps"] for it in usual][-2:] == [100, 1000]
    text = " ".join(run(*planned())[1].split())
    assert "within steps this order a perfect shuffle" in text
    for ours, worse in zip(usual, narrow, strict=True):
        assert f"{ours['steps']:,} {ours['share']:.2f} {ours['shuffle_share']:.2f}" in text
        assert ours["share"] < 2 * ours["shuffle_share"] < worse["share"]
