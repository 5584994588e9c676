"""TableDataset gives the loader's batches as tensors, with any workers and ranks."""

import itertools

import pytest
from table_kit import COLUMNS, fresh_ids, open_table, take

import making
import needs
import tokenlane
from tokenlane import ConfigError

torch = needs.module("torch")
DataLoader = torch.utils.data.DataLoader
TableDataset = tokenlane.torch.TableDataset


def test_tensors_are_the_loaders_arrays(table):
    with TableDataset(table, COLUMNS, 50) as dataset, open_table(table, batch_size=50) as loader:
        assert (len(dataset), dataset.num_rows) == (5, 203)
        for item, batch in zip(dataset, loader, strict=True):
            torch.testing.assert_close(item, {key: torch.tensor(it) for key, it in batch.items()})


def test_tensors_go_to_the_chosen_device(table):
    with TableDataset(table, COLUMNS, 50, device="meta") as dataset:
        assert {tensor.device.type for tensor in next(iter(dataset)).values()} == {"meta"}


@pytest.mark.parametrize(
    ("workers", "start"),
    [(0, None), (3, "fork"), pytest.param(1, "spawn", marks=pytest.mark.full)],
)
def test_workers_times_ranks_get_each_row_once(table, workers, start):
    epochs = [[], []]
    for rank in range(2):
        settings = {"batch_size": 16, "rank": rank, "world_size": 2, "mask_name": lambda it: it * 2}
        with (
            TableDataset(table, COLUMNS, **settings) as dataset,
            open_table(table, **settings) as own,
        ):
            workings = {"num_workers": workers, "multiprocessing_context": start}
            loader = tokenlane.torch.DataLoader(dataset, persistent_workers=workers > 0, **workings)
            for rows in epochs:
                steps = list(map(fresh_ids, loader))
                assert steps == take(own, len(loader))
                assert dataset.state_dict() == own.state_dict()
                rows += itertools.chain(*steps)
    assert list(map(sorted, epochs)) == [list(range(203))] * 2


@pytest.mark.parametrize("stateful", [False, True])
def test_a_state_saved_while_workers_read_ahead_resumes_exactly(table, stateful):
    theirs = needs.module("torchdata.stateful_dataloader").StatefulDataLoader
    kind = theirs if stateful else tokenlane.torch.DataLoader
    with open_table(table, batch_size=20) as own:
        wanted = take(own, 11)
    state = None
    for steps in (wanted[:3], wanted[3:8], wanted[8:]):
        with TableDataset(table, COLUMNS, 20) as dataset:
            loader = kind(dataset, batch_size=None, num_workers=2)
            keeper = loader if stateful else dataset
            if state:
                keeper.load_state_dict(state)
            assert list(map(fresh_ids, itertools.islice(loader, len(steps)))) == steps
            state = keeper.state_dict()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_bare_loader_in_a_worker_is_refused(table, workers):
    class Wrapped(torch.utils.data.IterableDataset):
        loader = open_table(table, batch_size=20)

        def __iter__(self):
            return iter(self.loader)

    with pytest.raises(ConfigError, match="reads a copy of the loader"):
        list(DataLoader(Wrapped(), batch_size=None, num_workers=workers))


def test_without_repeat_each_for_is_the_same_whole_epoch(tmp_path):
    path = making.write(tmp_path / "a.parquet", {"id": list(range(53))})
    data = TableDataset(path, ["id"], 10, repeat=False)
    next(iter(data))
    first, second = ([batch["id"][batch["row_mask"]].tolist() for batch in data] for _ in "ab")
    assert first == second
    assert sorted(row for batch in first for row in batch) == list(range(53))
    data.load_state_dict(data.state_dict())
    assert [len(list(data)) for _ in "ab"] == [0, 6]
