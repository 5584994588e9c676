"""Stopping, and going on."""

import dataclasses
import itertools
import json
import pickle
import shutil

import pytest

from making import documents, python, rows_of, run_job, take, write, write_folder
from tokenlane import CheckpointError, ConfigError, Loader, Source, TokenlaneError

SETTINGS = {"seq_len": 16, "lanes": 6, "block_tokens": 200, "seed": 3}


@pytest.fixture
def loader(small):
    with Loader(small.folder, batch_size=4, **SETTINGS) as opened:
        yield opened


@pytest.fixture(scope="module")
def reference(small):
    return take(Loader(small.folder, batch_size=1, **SETTINGS), 1200)


def test_every_steps_checkpoint_resumes_in_a_new_process(small, loader, reference):
    saved = [batch.checkpoint().decode() for batch in itertools.islice(loader.stream(), 100)]
    code = f"""
        import json, sys, tokenlane
        loader = tokenlane.Loader(sys.argv[1], batch_size=8, **{SETTINGS})
        for state in json.load(sys.stdin):
            loader.resume(state.encode())
            print(memoryview(next(loader.stream()).tokens).tolist())
    """
    found = python(code, small.folder, input=json.dumps(saved)).splitlines()
    assert list(map(json.loads, found)) == [reference[4 * n : 4 * n + 8] for n in range(1, 101)]


def test_each_for_runs_one_epoch_and_the_next_goes_on(small, loader, reference):
    rows = []
    for epoch in range(4):
        steps, batches = len(loader), list(loader)
        assert len(batches) == steps
        assert {batch.epoch for batch in batches} == {epoch}
        assert loader.step == -(-(epoch + 1) * small.tokens // 64)
        rows += [row for batch in batches for row in rows_of(batch)]
    assert rows == reference[: len(rows)]


def test_a_save_at_an_epochs_end_is_the_same_before_and_after_the_loop_ends(small, loader):
    steps, batches = len(loader), iter(loader)
    for _ in range(steps):
        next(batches)
    before = loader.checkpoint()
    assert next(batches, None) is None
    assert loader.checkpoint() == before
    resumed = Loader(small.folder, batch_size=4, **SETTINGS)
    resumed.resume(before)
    assert resumed.epoch == 1
    assert list(map(rows_of, resumed)) == list(map(rows_of, loader))


def test_the_state_has_the_same_keys_and_is_what_was_loaded(small, loader):
    fresh = loader.state_dict()
    take(loader, 7)
    other = Loader(small.folder, batch_size=3, **SETTINGS)
    assert other.state_dict() == fresh
    other.load_state_dict(loader.state_dict())
    assert other.state_dict() == loader.state_dict()
    assert other.state_dict().keys() == fresh.keys()


@pytest.mark.parametrize("taken", [0, 2])
def test_a_load_after_iter_gives_the_resumed_batch(loader, reference, taken):
    state = loader.batch_at(69).checkpoint()
    batches = iter(loader)
    for _ in range(taken):
        next(batches)
    loader.resume(state)
    assert rows_of(next(batches)) == reference[280:284]
    assert {batch.epoch for batch in batches} == {1}


def test_a_batchs_checkpoint_ignores_what_was_fetched_after_it(loader, reference):
    fetched = list(itertools.islice(loader, 13))
    loader.resume(fetched[9].checkpoint())
    assert take(loader, 2) == reference[40:48]


def test_a_resume_inside_a_long_document_gives_its_next_token(tmp_path):
    write(tmp_path / "a.parquet", documents([900]))
    settings = {"seq_len": 8, "batch_size": 1, "shuffle": False}
    _, state = run_job(tmp_path, 1, 5, **settings)
    assert run_job(tmp_path, 1, 1, state, **settings)[0] == [list(range(40, 48))]


def test_the_world_size_can_change_at_every_resume(small, reference):
    rows, state = [], None
    for ranks in (4, 2, 6, 3):
        more, state = run_job(small.folder, ranks, 11, state, batch_size=2, **SETTINGS)
        rows += more
    assert rows == reference[: 15 * 22]


def test_a_resume_with_nothing_changed_adds_no_phase(small):
    _, state = run_job(small.folder, 2, 3, global_batch_size=6, **SETTINGS)
    _, state = run_job(small.folder, 3, 4, state, True, global_batch_size=6, **SETTINGS)
    assert state == run_job(small.folder, 1, 7, global_batch_size=6, **SETTINGS)[1]


def test_lanes_and_block_tokens_come_from_the_checkpoint(small):
    settings = {"seq_len": 16, "batch_size": 2}
    whole, _ = run_job(small.folder, 1, 10, lanes=3, block_tokens=40, **settings)
    _, state = run_job(small.folder, 1, 4, lanes=3, block_tokens=40, **settings)
    assert run_job(small.folder, 1, 6, state, **settings)[0] == whole[8:]


def test_a_moved_dataset_resumes(small, loader, reference, tmp_path):
    take(loader, 5)
    shutil.copytree(small.folder, tmp_path / "moved", copy_function=shutil.copy)
    moved = Loader(tmp_path / "moved", batch_size=4, **SETTINGS)
    moved.resume(loader.checkpoint())
    assert take(moved, 3) == reference[20:32]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda it: write(it / "part-9.parquet", [[1]]), "3 files.* has 4 .*part-9.parquet"),
        (lambda it: (it / "part-2.parquet").unlink(), "has 2 .*missing after .*part-1"),
        (lambda it: (it / "part-0.parquet").unlink(), "has 2 .*missing just before .*part-1"),
        (lambda it: write(it / "part-1.parquet", [[1]] * 7), "differs is .*part-1.parquet"),
        (lambda it: (it / "part-0.parquet").rename(it / "z.parquet"), "differs is .*part-1"),
    ],
)
def test_a_changed_dataset_is_refused_with_what_differs(tmp_path, change, said):
    write_folder(tmp_path)
    state = Loader(tmp_path, 8, 2).checkpoint()
    change(tmp_path)
    with pytest.raises(CheckpointError, match=said):
        Loader(tmp_path, 8, 2).resume(state)


@pytest.mark.parametrize(
    "other",
    [
        {"seed": 4},
        {"eos": 0},
        {"lanes": 7},
        {"visits": 2},
        {"shuffle": False},
        {"packing": "best_fit"},
        {"block_tokens": 99},
        {"repeat": False},
        {"seq_len": 17},
    ],
    ids=str,
)
def test_other_settings_are_refused_by_name_and_the_loader_stays(small, loader, reference, other):
    state = Loader(small.folder, batch_size=4, **SETTINGS | other).checkpoint()
    picky = Loader(small.folder, batch_size=4, visits=4, packing="concat", **SETTINGS)
    take(picky, 2)
    with pytest.raises(CheckpointError, match=next(iter(other))):
        picky.resume(state)
    assert take(picky, 1) == reference[8:12]


def test_another_column_is_refused(tmp_path):
    write(tmp_path / "a.parquet", {"input_ids": [[1, 2]], "other": [[3, 4]]})
    with pytest.raises(CheckpointError, match=r"column='input_ids'.*'other'"):
        Loader(tmp_path, 1, 1, column="other").resume(Loader(tmp_path, 1, 1).checkpoint())


def test_the_bytes_read_after_a_skip_do_not_grow_with_its_distance(tmp_path):
    path = tmp_path / "a.bin"
    with path.open("wb") as file:  # Sparse, and too large to be kept or read ahead.
        file.write(bytes(range(256)) * 400)
        file.truncate(2**32)

    def cost(step):
        with Loader(Source(path, dtype="uint16"), 16, 4, lanes=4) as loader:
            before = loader.stats.bytes_read
            loader.seek(step)
            assert next(iter(loader)).step == step
            return loader.stats.bytes_read - before

    assert max(map(cost, (1000, 10**6, 10**12))) < path.stat().st_size / 100


def test_seek_and_set_epoch_jump_along_the_same_stream(small, loader, reference):
    for step in (200, 3, 3, 0):
        loader.seek(step)
        assert take(loader, 2) == reference[4 * step : 4 * step + 8]
    loader.set_epoch(2)
    first = loader.step
    assert first == -(-2 * small.tokens // 64)
    take(loader, 1)
    for epoch in (0, 2):
        loader.set_epoch(epoch)
    assert take(loader, 1) == reference[4 * first + 4 : 4 * first + 8]
    for step in (-1, 2**62, 1.0):
        with pytest.raises(ConfigError, match="step"):
            loader.seek(step)


def test_a_move_inside_a_for_never_adds_an_epoch_to_it(loader):
    steps = len(loader)
    assert len([loader.resume(loader.checkpoint()) for _ in loader]) == steps
    assert [loader.seek(3 * steps) for _ in loader] == [None]


def test_a_seek_to_before_a_resume_goes_on_with_the_new_batch_size(small, loader, reference):
    take(loader, 10)
    other = Loader(small.folder, batch_size=3, **SETTINGS)
    other.resume(loader.checkpoint())
    other.seek(2)
    assert take(other, 2) == reference[8:14]


def test_data_smaller_than_a_step_still_gives_a_batch_for_each_loop(tmp_path):
    write(tmp_path / "a.parquet", [[1, 2, 3]])
    loader = Loader(tmp_path, 4, 2)
    assert [[batch.epoch for batch in loader] for _ in range(3)] == [[0], [2], [5]]


def test_a_pickled_loader_goes_on_where_it_stood(loader, reference):
    take(loader, 3)
    assert take(pickle.loads(pickle.dumps(loader)), 2) == reference[12:20]


def test_stats_are_plain_values(loader):
    take(loader, 3)
    assert json.loads(json.dumps(dataclasses.asdict(loader.stats)))["tokens"] == {"default": 192}


def test_a_closed_loader_keeps_its_checkpoint_and_says_that_it_is_closed(loader):
    batch = next(iter(loader))
    loader.close()
    assert loader.checkpoint() == batch.checkpoint()
    assert loader.stats.resident_bytes == 0
    with pytest.raises(TokenlaneError, match="closed"):
        next(iter(loader))
