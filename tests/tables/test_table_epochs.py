"""Which rows each step and rank gets, and resuming."""

import itertools
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_kit import fresh_ids, items_of, open_table, run_job, take, write_rows

import making
import tokenlane
from tokenlane import CheckpointError, Column
from tokenlane._state.sealed import seal

ROWS = 203
FOUR_LANES = {"lanes": 4, "block_values": 100}
FIXTURE = Path(__file__).parent.parent / "fixtures" / "table"


def flat(steps):
    return [row for step in steps for row in step]


@pytest.fixture(scope="module")
def order(table):
    """Four epochs of rows, one after another, for four lanes."""
    with open_table(table, batch_size=1, **FOUR_LANES) as loader:
        return flat(take(loader, 4 * ROWS))


def test_the_files_layout_does_not_show_in_the_batches(tmp_path):
    with open_table(write_rows(tmp_path, [(7, 100, 1)]), batch_size=32, shuffle=False) as loader:
        batches = list(loader)
    assert [batch["items"].shape for batch in batches] == [(32, 4)] * 4
    assert flat(batch["id"].tolist() for batch in batches) == [*range(108), *range(20)]
    assert batches[-1]["row_mask"].tolist() == [True] * 12 + [False] * 20
    assert batches[-1]["id_mask"].tolist() == [True] * 12 + [False] * 20
    assert batches[-1]["items_mask"][:12].any() and not batches[-1]["items_mask"][12:].any()


@given(
    batch_size=st.sampled_from([1, 5, 29, 32, 203, 500]),
    world_size=st.integers(1, 3),
    order=st.fixed_dictionaries(
        {
            "lanes": st.sampled_from([None, 1, 3, 256]),
            "block_values": st.sampled_from([None, 9, 60, 200]),
            "visits": st.sampled_from([None, 1, 7]),
        }
    ),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
)
def test_each_epoch_has_each_row_once(table, batch_size, world_size, order, shuffle, drop_last):
    step_size = batch_size * world_size
    drop_last = drop_last and step_size <= ROWS
    steps = ROWS // step_size if drop_last else -(-ROWS // step_size)
    settings = {**order, "shuffle": shuffle, "drop_last": drop_last}
    loaders = [
        open_table(table, batch_size=batch_size, rank=rank, world_size=world_size, **settings)
        for rank in range(world_size)
    ]
    for epoch in range(3):
        seen = []
        for loader in loaders:
            assert (loader.epoch, loader.step, len(loader)) == (epoch, epoch * steps, steps)
            batches = list(loader)
            assert [batch.epoch for batch in batches] == [epoch] * steps
            assert all(batch["row_mask"].all() for batch in batches[: None if drop_last else -1])
            last = {key: it[batches[-1]["row_mask"]] for key, it in batches[-1].items()}
            for row, items, mask in zip(last["id"], last["items"], last["items_mask"], strict=True):
                assert items[mask].tolist() == items_of(row)[-4:]
            seen += flat(map(fresh_ids, batches))
        assert len(seen) == len(set(seen)) == (steps * step_size if drop_last else ROWS)


@pytest.mark.parametrize("world_size", [1, 3])
def test_lanes_over_joined_row_groups_give_each_row_once(tmp_path, world_size):
    folder, job = write_rows(tmp_path, [(3,) * 40, (1, 90, 2), (5,) * 6]), {"block_values": 80}
    assert 4 < making.lanes_of(open_table(folder, batch_size=9, **job))["default"] < 20
    steps, _ = run_job(folder, world_size, 3 * 27, global_batch_size=9, **job)
    for epoch in itertools.batched(steps, 27):
        assert sorted(flat(epoch)) == list(range(243))


@pytest.mark.parametrize(
    "given", [{"order": 1}, {"visits": 2}, {"lanes": 2}, {"block_values": 30}], ids=str
)
def test_a_setting_that_is_not_given_is_the_checkpoints(table, given):
    others = {} if "block_values" in given else {"block_values": 100}
    steps, end = run_job(table, 1, 30, batch_size=9, **given, **others)
    assert steps != run_job(table, 1, 30, batch_size=9, **others)[0]
    _, state = run_job(table, 1, 4, batch_size=9, **given, **others)
    assert run_job(table, 1, 26, state, batch_size=9) == (steps[4:], end)


def test_seeds_and_epochs_give_other_orders(table, order):
    with open_table(table, batch_size=ROWS, seed=1, **FOUR_LANES) as loader:
        epochs = [*take(loader, 2), order[:ROWS], order[ROWS : 2 * ROWS]]
    for one, other in itertools.combinations([*epochs, list(range(ROWS))], 2):
        assert np.mean(np.equal(one, other)) < 0.1


def test_a_batch_has_rows_from_all_over_a_sorted_table(tmp_path):
    with open_table(write_rows(tmp_path, [(4000,)]), batch_size=64) as loader:
        for batch in loader:
            assert len(set(batch["id"] // 500)) == 8


@given(
    stints=st.lists(
        st.tuples(st.integers(1, 4), st.integers(1, 12), st.integers(0, 5)), min_size=1, max_size=4
    ),
    drop_last=st.booleans(),
)
def test_a_resume_on_any_ranks_and_batch_size_goes_on_exactly(table, order, stints, drop_last):
    state, taken = None, 0
    for world_size, batch_size, count in stints:
        settings = {"batch_size": 2 * batch_size, "drop_last": drop_last}
        settings |= {} if state else FOUR_LANES  # Later, the checkpoint's.
        steps, state = run_job(table, world_size, count, state, **settings)
        size = 2 * batch_size * world_size
        for step in steps:
            end = min(taken + size, (taken // ROWS + 1) * ROWS)
            if drop_last and end - taken < size:
                taken, end = end, end + size
            if end > len(order):
                return
            assert step == sorted(order[taken:end])
            taken = end + (-end % ROWS if drop_last and -end % ROWS < size else 0)


def test_a_checkpoint_at_every_step_resumes_there(table):
    with open_table(table, batch_size=50) as loader:
        states = [loader.checkpoint()]
        batches = list(itertools.islice(loader.stream(), 15))
    states += [batch.checkpoint() for batch in batches]
    for step, state in enumerate(states[:11]):
        with open_table(table, batch_size=50, threads=1 + step % 3) as loader:
            started = iter(loader)
            loader.load_state_dict({"checkpoint": state.decode()})
            assert loader.checkpoint() == state
            rest = batches[step : (step // 5 + 1) * 5]
            assert list(map(fresh_ids, started)) == list(map(fresh_ids, rest))


def test_len_counts_an_epochs_steps_across_a_change_of_batch_size(table):
    _, state = run_job(table, 1, 7, batch_size=50)
    with open_table(table, batch_size=10) as loader:
        loader.resume(state)
        assert (loader.epoch, len(loader), len(list(loader))) == (1, 2 + 11, 11)
        assert (loader.epoch, len(loader)) == (2, 21)


def test_seek_and_set_epoch_jump_without_replay(table, order):
    with open_table(table, batch_size=100, **FOUR_LANES) as loader:
        loader.set_epoch(2)
        assert take(loader, 1) == [order[2 * ROWS :][:100]]
        loader.set_epoch(2)
        assert loader.step == 7
        loader.seek(4)
        assert take(loader, 1) == [order[ROWS + 100 :][:100]]
        state = loader.checkpoint()
        loader.seek(3 * 10**12)
        assert sorted(flat(map(fresh_ids, loader))) == list(range(ROWS))
    with open_table(table, batch_size=7) as loader:
        loader.resume(state)
        loader.seek(1)
        assert take(loader, 2) == [order[100:107], order[107:114]]


def test_the_stream_goes_on_for_any_number_of_epochs(table):
    with open_table(table, batch_size=150) as loader:
        by_for = [fresh_ids(batch) for _ in range(140) for batch in loader]
        loader.seek(0)
        assert take(loader, 280) == by_for
        assert loader.stats.epochs == {"default": 140}
    assert sorted(flat(by_for[-2:])) == list(range(ROWS))


def test_a_loader_and_a_batch_can_be_pickled(table):
    with open_table(table, batch_size=9, mask_name=lambda name: name + "?") as loader:
        batch = next(iter(loader))
        with pickle.loads(pickle.dumps(loader)) as twin:
            assert take(twin, 3) == take(loader, 3)
    copy = pickle.loads(pickle.dumps(batch))
    assert (copy.step, copy.checkpoint(), fresh_ids(copy)) == (
        (0, batch.checkpoint(), fresh_ids(batch))
    )


def test_lengths_and_padding_may_change_at_a_resume(table):
    steps, _ = run_job(table, 1, 4, batch_size=9)
    _, state = run_job(table, 1, 2, batch_size=9)
    columns = {"items": Column(2, padding=-1, side="right"), "id": Column()}
    assert run_job(table, 1, 2, state, columns=columns, batch_size=9)[0] == steps[2:]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"shuffle": False},
        {"lanes": 2},
        {"visits": 2},
        {"order": 1},
        {"block_values": 9},
        {"drop_last": True},
    ],
    ids=str,
)
def test_a_checkpoint_of_another_order_is_refused(table, change):
    _, state = run_job(table, 1, 2, batch_size=9)
    with open_table(table, batch_size=9, **change) as loader:
        with pytest.raises(CheckpointError, match=f"{next(iter(change))}="):
            loader.resume(state)
        assert loader.step == 0


def test_a_checkpoint_follows_a_moved_table_but_not_a_changed_one(table, tmp_path):
    steps, _ = run_job(table, 1, 4, batch_size=9)
    _, state = run_job(table, 1, 2, batch_size=9)
    moved = shutil.copytree(table, tmp_path / "moved")
    assert run_job(moved, 1, 2, state, batch_size=9)[0] == steps[2:]
    with pytest.raises(CheckpointError, match="items"):
        run_job(moved, 1, 2, state, columns=["id"], batch_size=9)
    (moved / "part-1.parquet").unlink()
    with pytest.raises(CheckpointError, match="203 rows"):
        run_job(moved, 1, 2, state, batch_size=9)


def test_the_two_loaders_refuse_each_others_checkpoints(table):
    with (
        open_table(table, batch_size=2) as rows,
        making.quiet_loader(table, seq_len=4, batch_size=2) as tokens,
    ):
        with pytest.raises(CheckpointError, match="not a TableLoader's"):
            rows.resume(tokens.checkpoint())
        with pytest.raises(CheckpointError, match="table"):
            tokens.resume(rows.checkpoint())


def test_a_single_pass_resumes_only_from_a_single_pass(table):
    def state_at(step, **settings):
        loader = open_table(table, batch_size=10, **settings)
        loader.seek(step)
        return loader.checkpoint()

    with open_table(table, batch_size=10, repeat=False) as loader:
        for step in (0, 5, 50):
            with pytest.raises(CheckpointError, match="checkpoint has repeat=True"):
                loader.resume(state_at(step))
        unsaid = json.loads(state_at(5))  # As 0.1.0 wrote that of training.
        del unsaid["settings"]["repeat"], unsaid["checksum"]
        with pytest.raises(CheckpointError, match=r"had repeat=False.*seek\(5\)"):
            loader.resume(seal(unsaid))
        for step in (5, 21):
            loader.resume(state_at(step, repeat=False))
            assert [len(list(loader)) for _ in range(3)] == [21 - step, 21, 21]
    with pytest.raises(CheckpointError, match="repeat=False"):
        open_table(table, batch_size=10).resume(state_at(5, repeat=False))


def test_ranks_checkpoints_merge(table):
    (_, early), (_, late) = (run_job(table, 2, steps, batch_size=9) for steps in (2, 3))
    assert tokenlane.merge([late, late]) == late
    with pytest.raises(CheckpointError, match="step 2 against 3"):
        tokenlane.merge([late, late, early])


def test_a_checkpoint_of_the_first_release_resumes():
    """These files are never written again: every release must give the same batches."""
    saved = json.loads((FIXTURE / "batches.json").read_text())
    columns = {name: Column(**column) for name, column in saved["columns"].items()}
    with open_table(FIXTURE / "data", columns, **saved["settings"]) as loader:
        loader.resume((FIXTURE / "checkpoint.json").read_bytes())
        for wanted, batch in zip(saved["batches"], loader.stream(), strict=False):
            for key in (f"{it}_mask" for it in columns):  # That release left them true at filler.
                wanted[key] = (np.array(wanted[key]).T & wanted["row_mask"]).T.tolist()
            assert {key: array.tolist() for key, array in batch.items()} == wanted
