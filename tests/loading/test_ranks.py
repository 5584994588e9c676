"""What the ranks of one job get."""

import pytest

from making import documents, quiet_loader, take, write
from tokenlane import ConfigError, Loader, TokenlaneWarning

SRUN = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "5"}


@pytest.mark.parametrize("sizes", [(1, 1, 1000), (2,)])
def test_ranks_have_equal_step_counts_whatever_the_files(tmp_path, sizes):
    for number, size in enumerate(sizes):
        write(tmp_path / f"{number}.parquet", documents([9] * size))
    loaders = [Loader(tmp_path, 8, 2, rank=rank, world_size=3) for rank in range(3)]
    for _ in range(2):
        counts = {len(loader) for loader in loaders} | {len(list(loader)) for loader in loaders}
        assert len(counts) == 1


def test_model_parallel_peers_get_equal_batches_and_need_no_one_else(small, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "8")
    batches = {}
    for process in (0, 1, 4, 5):  # The others never build a loader.
        monkeypatch.setenv("RANK", str(process))
        batches[process] = take(Loader(small.folder, 8, 2, rank=process % 4, world_size=4), 9)
    assert batches[0] == batches[4] != batches[1] == batches[5]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (0, 1)),
        ({"RANK": "2", "WORLD_SIZE": "4"}, (2, 4)),
        (SRUN, (5, 8)),
        (SRUN | {"RANK": "2", "WORLD_SIZE": "4"}, (2, 4)),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, (0, 1)),
    ],
)
def test_ranks_come_from_the_launcher(small, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    loader = Loader(small.folder, 8, 2)
    assert (loader.rank, loader.world_size) == expected


@pytest.mark.parametrize(
    ("variables", "settings"),
    [
        ({"WORLD_SIZE": "4"}, {}),
        ({"PMIX_RANK": "2"}, {}),
        ({"RANK": "x", "WORLD_SIZE": "4"}, {}),
        ({"RANK": "4", "WORLD_SIZE": "4"}, {}),
        ({"RANK": "3", "WORLD_SIZE": "4"}, {"world_size": 2}),
        ({"RANK": "3", "WORLD_SIZE": "4"}, {"rank": 1}),
        ({}, {"world_size": 2}),
        ({}, {"rank": 1}),
    ],
)
def test_a_rank_that_cannot_be_told_is_not_guessed(small, monkeypatch, variables, settings):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=r"(?i)rank"):
        next(iter(Loader(small.folder, 8, 2, **settings)))


def test_more_ranks_than_lanes_is_a_warning(small):
    with pytest.warns(TokenlaneWarning, match=r"lanes=2.* 4 times") as caught:
        Loader(small.folder, 8, 2, rank=0, world_size=8, lanes=2)
    assert caught[0].filename == __file__
    loader = Loader(small.folder, 8, 2, rank=0, world_size=8)
    with pytest.warns(TokenlaneWarning, match="lanes=4"):
        loader.resume(Loader(small.folder, 8, 2, lanes=4).checkpoint())


@pytest.mark.parametrize("visits", [1, 4])
def test_the_job_reads_the_data_about_once_a_visit(tmp_path, visits):
    path = write(tmp_path / "a.parquet", documents([64] * 8000), row_group_size=8)
    stored = total = 0
    for rank in range(4):
        settings = {"lanes": 8, "block_tokens": 512, "visits": visits, "threads": 1}
        settings |= {
            "rank": rank,
            "world_size": 4,
            "memory_budget": "2MiB",
        }  # Too little to keep it.
        with quiet_loader(path, seq_len=64, batch_size=4, repeat=False, **settings) as loader:
            before = loader.stats.bytes_read
            list(loader)
            total += loader.stats.bytes_read - before
            stored = loader._run.sources["default"].catalog.files[0].stored_bytes
    assert stored <= total < 1.05 * visits * stored


@pytest.mark.parametrize(
    "names",
    [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
        ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
        ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ],
)
def test_an_mpi_launchers_ranks_go_before_those_of_the_srun_that_started_it(
    small, monkeypatch, names
):
    of_srun = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_ID": "0"}
    for name, value in [*of_srun.items(), *zip(names, ("5", "8"), strict=True)]:
        monkeypatch.setenv(name, value)
    loader = Loader(small.folder, 8, 2)
    assert (loader.rank, loader.world_size) == (5, 8)
