"""A Dataset excludes and skips as a Loader does, whoever reads it and however far ahead."""

import itertools
import pickle
import shutil

import pytest
from trainer_kit import SETTINGS, STEP, dataset, refused, rows, torch

import making
import tokenlane
from tokenlane.checkpoint import Checkpoint, from_state_dict

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

GONE = [("b.parquet", row) for row in range(4)]
READERS = {
    "itself": lambda data: data,
    "worker": lambda data: tokenlane.torch.DataLoader(data, num_workers=1),
    "persistent": lambda data: tokenlane.torch.DataLoader(
        data, num_workers=2, persistent_workers=True
    ),
    "spawned": lambda data: tokenlane.torch.DataLoader(
        data, num_workers=1, persistent_workers=True, multiprocessing_context="spawn"
    ),
}


def story(data, reader, rows_of):
    """Three `for`s, with an exclusion and a skip inside the first, and one at the second's end."""
    found = [[], [], []]
    for epoch, batches in enumerate(found):
        for batch in reader:
            batches.append((batch.step, rows_of(batch)))
            if (epoch, batch.step) == (0, 1):
                data.exclude(iter(GONE))
            elif (epoch, batch.step) == (0, 3):
                data.skip(2)
            elif epoch == 1 and len(batches) == 7:
                data.exclude(row_groups=[("a.parquet", 2)])
    stats = data.stats
    return found, stats.excluded_tokens, stats.skipped_tokens, stats.trained_tokens


@pytest.mark.parametrize(
    ("reader", "repeat"),
    [
        *itertools.product(["itself", "worker", "persistent"], [True, False]),
        pytest.param("spawned", True, marks=pytest.mark.full),
    ],
)
def test_the_batches_and_counts_are_a_loaders(corpus, reader, repeat):
    loader = tokenlane.Loader(corpus, **SETTINGS, batch_size=STEP, repeat=repeat)
    expected = story(loader, loader, making.rows_of)
    assert expected[1]["default"] > 0
    data = dataset(corpus, repeat=repeat)
    assert story(data, READERS[reader](data), lambda it: it["input_ids"].tolist()) == expected


def test_under_a_plain_dataloaders_workers_there_is_no_step_to_exclude_from(corpus, stream):
    data = dataset(corpus)
    assert rows(torch.utils.data.DataLoader(data, None, num_workers=1), 2) == stream[:2]
    for change in (lambda: data.exclude(GONE), lambda: data.skip(1)):
        with refused(tokenlane.ConfigError, match="Use tokenlane.torch.DataLoader"):
            change()


def test_an_exclusion_does_not_move_a_single_pass(corpus):
    data = dataset(corpus, repeat=False)
    rows(data, 3)
    data.exclude(files=["b.parquet"])
    assert sum(int(it["input_ids"].count_nonzero()) for it in data) == sum(range(21))


@pytest.mark.full
def test_the_most_exclusions_reach_a_persistent_worker_with_no_state_for_each_batch(
    tmp_path, monkeypatch
):
    making.write(tmp_path / "a.parquet", [[n + 1] for n in range(100_100)])
    data = tokenlane.torch.Dataset(tmp_path, 5005, 4)
    reader = READERS["persistent"](data)
    assert len(list(reader)) == 5
    data.exclude(("a.parquet", row) for row in range(100_000))
    batches = iter(reader)
    monkeypatch.setattr(Checkpoint, "to_bytes", None)
    left = torch.cat([it["input_ids"].flatten() for it in batches]).unique()
    assert left.tolist() == [0, *range(100_001, 100_101)]


def test_ranks_that_appear_late_and_copies_keep_what_was_left_out(corpus, monkeypatch):
    early, known = dataset(corpus), dataset(corpus, rank=1, world_size=2)
    for data in (early, known):
        data.exclude(it for it in data.documents(3, 0, 1))
        data.skip(1)
    copy = pickle.loads(pickle.dumps(known))
    monkeypatch.setattr("tokenlane._support.frameworks.has_process_group", lambda: True)
    monkeypatch.setattr("tokenlane._support.frameworks.data_parallel_ranks", lambda: (1, 2))
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    expected = rows(known, 4)
    assert rows(early, 4) == rows(copy, 4) == expected
    assert expected[2] == [[0] * 8] * 3


def test_the_state_after_so_many_batches_lies_past_what_was_skipped(corpus, stream):
    data = dataset(corpus)
    trained = rows(data, 2)
    data.skip(3)
    trained += rows(data, 3)
    assert trained == stream[:2] + stream[5:8]
    for batches in range(5):
        again = dataset(corpus)
        again.load_state_dict(state := data.state_dict(step=batches))
        assert rows(again.stream(), 5 - batches) == trained[batches:]
        assert Checkpoint.from_bytes(from_state_dict(state)).skipped == (range(2, 5),)


def test_a_spikes_documents_are_found_and_a_lost_file_is_outlived(corpus, tmp_path):
    folder = shutil.copytree(corpus, tmp_path / "data")
    data = dataset(folder)
    data.save_index(tmp_path / "run.index")
    item, piece = next(iter(data)), data.documents(0)[0]
    assert making.rows_of(data.batch_at(item.step)) == item["input_ids"].tolist()
    assert 0 in data.find(piece.file, piece.row)
    state = data.state_dict()
    data.exclude(files=["b.parquet"])
    expected = rows(data.stream(), 10)
    (folder / "b.parquet").unlink()
    again = dataset(folder, index=tmp_path / "run.index")
    again.exclude(files=["b.parquet"])
    again.load_state_dict(state)
    assert rows(again.stream(), 10) == expected


@pytest.mark.parametrize("whole", [True, False])
def test_real_rows_leave_out_filler_in_training_too(corpus, whole):
    source = tokenlane.Source(corpus, max_epochs=2)
    data = dataset(source, whole_epochs=whole, include=["sources"], global_batch_size=5)
    items = list(itertools.islice(data.stream(), 100))
    assert items[-1].real_rows < 5
    for it in items:
        assert it["sources"] == ["default"] * it.real_rows + [None] * (5 - it.real_rows)
