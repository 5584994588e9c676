"""A dataset gives one stream and knows its place, whoever reads it."""

import copy
import functools
import gc
import itertools
import multiprocessing
import pickle
import time
from pathlib import Path

import pytest
from trainer_kit import EPOCHS, SETTINGS, STEP, dataset, reference, refused, rows, some_full, torch

import making
import needs
import tokenlane

StatefulDataLoader = needs.module("torchdata.stateful_dataloader").StatefulDataLoader
DataLoader, OurDataLoader = torch.utils.data.DataLoader, tokenlane.torch.DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


def unchanged(item):
    return {"input_ids": item["input_ids"].clone()}


WAYS = {
    "directly": None,
    "no workers": {},
    "one worker": {"num_workers": 1},
    "three workers": {"num_workers": 3},
    "persistent": {"num_workers": 2, "persistent_workers": True},
    "out of order": {"num_workers": 3, "in_order": False},
    "far ahead, with a collator": {"num_workers": 2, "prefetch_factor": 9, "collate_fn": unchanged},
    "stateful": {"kind": StatefulDataLoader, "num_workers": 2},
    "ours, no workers": {"kind": OurDataLoader, "collate_fn": unchanged},
    "ours": {"kind": OurDataLoader, "num_workers": 2, "collate_fn": unchanged},
    "ours, persistent": {"kind": OurDataLoader, "num_workers": 2, "persistent_workers": True},
    "ours, spawned": {
        "kind": OurDataLoader,
        "num_workers": 1,
        "persistent_workers": True,
        "multiprocessing_context": "spawn",
    },
    "spawned": {"num_workers": 2, "multiprocessing_context": "spawn"},
}


def wrap(data, kind=DataLoader, **options):
    return kind(data, batch_size=None, **options)


def reader_of(data, way):
    return data if WAYS[way] is None else wrap(data, **WAYS[way])


COUNTED = [it for it in WAYS if it in ("directly", "no workers") or it.startswith("ours")]


@pytest.mark.parametrize("way", some_full(COUNTED, "ours, spawned"))
def test_each_for_goes_on_from_the_last_batch_handed_out(corpus, stream, way):
    data = dataset(corpus)
    reader = reader_of(data, way)
    assert len(reader) == EPOCHS[0]
    assert rows(reader) == stream[:8]
    assert (data.step, data.epoch, len(reader)) == (8, 1, EPOCHS[1])
    assert rows(reader, 6) == stream[8:14]  # Workers have read to the epoch's end by now.
    state = data.state_dict()
    assert rows(reader) == stream[14:15]

    data.set_epoch(3)
    assert rows(reader, 2) == stream[22:24]
    data.load_state_dict(state)
    data.set_epoch(0)
    assert rows(reader) == stream[14:15]


UNCOUNTED = [it for it in WAYS if it not in (*COUNTED, "persistent")]
THE_CURE = r"Use tokenlane.torch.DataLoader.*set_epoch.*state_dict\(after=item.step\)"


@pytest.mark.parametrize("way", some_full(UNCOUNTED, "spawned", "out of order"))
def test_a_plain_dataloaders_workers_are_exact_or_refused(corpus, stream, way):
    data = dataset(corpus)
    reader = reader_of(data, way)
    assert rows(reader) == stream[:8]
    data.set_epoch(0)
    looks = data.state_dict, lambda: data.step, lambda: copy.deepcopy(data)
    for look in (*looks, lambda: rows(reader), lambda: rows(data)):
        with refused(tokenlane.ConfigError, match=THE_CURE):
            look()
    assert data.state_dict(8) == dataset(corpus).state_dict(8)
    data.set_epoch(1)
    assert rows(reader, 3) == stream[8:11]
    data.load_state_dict(data.state_dict(11))
    assert (data.step, rows(reader)) == (11, stream[11:15])


@pytest.mark.parametrize("sees_the_stack", [True, False])
def test_persistent_workers_of_a_plain_dataloader_are_refused(corpus, monkeypatch, sees_the_stack):
    reader = reader_of(dataset(corpus), "persistent")
    if not sees_the_stack:  # As after a change in torch. Then it is the second `for` that fails.
        monkeypatch.setattr("tokenlane._checks.readers.frames", lambda *_: iter(()))
        assert len(rows(reader)) == 8
    with refused(tokenlane.ConfigError, match=THE_CURE):
        rows(reader, 1)


@pytest.mark.parametrize("way", ["one worker", "persistent"])
def test_a_plain_dataloaders_workers_give_a_single_epoch_whole_each_time(corpus, way):
    whole, data = reference(corpus, repeat=False), dataset(corpus, repeat=False)
    reader = reader_of(data, way)
    data.seek(3)
    assert [rows(reader), rows(reader, 2), rows(reader)] == [whole[3:], whole[:2], whole]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_count_of_steps_is_refused_once_an_epoch_was_cut_short(corpus, stream, workers):
    data, resumed = dataset(corpus), dataset(corpus)
    for epoch in range(2):
        data.set_epoch(epoch)
        *_, last = itertools.islice(wrap(data, num_workers=workers), 2)
    with refused(tokenlane.ConfigError, match=r"after=item.step"):
        data.state_dict(step=4)
    resumed.load_state_dict(data.state_dict(after=last.step))
    assert rows(resumed, 1) == stream[10:11]


@pytest.mark.parametrize("workers", [0, 2])
def test_our_dataloader_takes_over_from_a_stateful_one(corpus, stream, workers):
    theirs, ours = wrap(dataset(corpus), StatefulDataLoader, num_workers=workers), dataset(corpus)
    head = rows(theirs, 3)
    OurDataLoader(ours).load_state_dict(theirs.state_dict())
    assert head + rows(ours) == stream[:8]


def test_a_micro_batch_that_collate_fn_spoilt_is_made_again(corpus):
    def collate(item):
        ids = item.pop("input_ids")
        return ids.tolist() if next(calls) != 1 else 1 / 0

    calls, batches = (
        itertools.count(),
        iter(OurDataLoader(dataset(corpus, micro_batch_size=2), collate_fn=collate)),
    )
    first = next(batches)
    with refused(ZeroDivisionError, match="zero"):
        next(batches)
    assert [first, next(batches)] == rows(dataset(corpus, micro_batch_size=2), 2)


def test_ranks_that_were_forked_each_have_workers_of_their_own(corpus, stream):
    def as_a_rank():
        assert rows(wrap(data, num_workers=1), 2) == stream[1:3]

    data = dataset(corpus)
    data.seek(1)
    for _ in range(2):
        (child := multiprocessing.get_context("fork").Process(target=as_a_rank)).start()
        child.join()
        assert (child.exitcode, data.step) == (0, 1)


@pytest.mark.parametrize("way", ["directly", "ours", "ours, persistent"])
def test_a_single_pass_starts_again_unless_it_was_just_resumed(corpus, way):
    whole, data = reference(corpus, repeat=False), dataset(corpus, repeat=False)
    reader = reader_of(data, way)
    assert rows(reader) == whole
    assert rows(reader, 3) == whole[:3]
    state = data.state_dict()
    data.set_epoch(1)
    assert rows(reader) == whole
    data.load_state_dict(state)
    assert rows(reader) == whole[3:]
    assert rows(reader) == whole


def slowly_looking(item):
    time.sleep(0.05)
    return item


def test_a_move_is_not_spent_on_what_a_worker_still_reads_for_the_last_for(corpus, stream):
    data = dataset(corpus)
    reader = wrap(
        data, OurDataLoader, num_workers=1, persistent_workers=True, collate_fn=slowly_looking
    )
    rows(reader, 1)
    data.seek(5)
    assert rows(reader, 1) == stream[5:6]


def bytes_read(_):
    return torch.utils.data.get_worker_info().dataset.stats.bytes_read


def test_workers_read_no_more_than_one_loader_and_the_training_process_holds_no_buffers(corpus):
    alone, data = dataset(corpus, repeat=False), dataset(corpus, repeat=False)
    list(alone)
    assert list(wrap(data, num_workers=3, collate_fn=bytes_read))[-1] <= alone.stats.bytes_read

    data = dataset(corpus)
    next(iter(data))
    assert data.stats.resident_bytes > 0
    next(iter(OurDataLoader(data, num_workers=1)))
    assert data.stats.resident_bytes == 0


def test_a_load_after_iter_gives_the_resumed_batch_or_an_error(corpus, stream):
    data = dataset(corpus)
    state, items = data.state_dict(step=5), iter(wrap(data))
    data.load_state_dict(state)
    assert rows(items, 1) == stream[5:6]

    items = iter(OurDataLoader(data, num_workers=1))
    assert rows(items, 1) == stream[6:7]
    data.load_state_dict(state)
    assert rows(items, 1) == stream[5:6]

    data.seek(0)
    items = iter(wrap(data, num_workers=1))
    next(items)
    data.load_state_dict(state)
    with refused(tokenlane.TokenlaneError, match="out of date"):
        list(items)


@pytest.mark.full
def test_two_iterations_at_once_do_not_repeat_batches(corpus, stream):
    reader = OurDataLoader(dataset(corpus), num_workers=1)
    first, second = iter(reader), iter(reader)
    assert rows(second, 1) + rows(first, 1) + rows(second, 1) == stream[:3]


def test_dropping_an_iterator_ends_its_workers_at_once(corpus):
    before = set(multiprocessing.active_children())
    gc.disable()
    try:
        next(iter(OurDataLoader(dataset(corpus), num_workers=2)))
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()


class Wrapper(torch.utils.data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        yield from self.make()


def test_inside_another_dataset_it_takes_one_worker_and_no_more(corpus, stream):
    def shared_out():
        worker = torch.utils.data.get_worker_info()
        return itertools.islice(data, worker.id, None, worker.num_workers)

    data = dataset(corpus)
    with refused(tokenlane.ConfigError, match="Use num_workers=1"):
        rows(wrap(Wrapper(shared_out), num_workers=2))
    assert rows(wrap(Wrapper(shared_out), num_workers=1)) == stream[:8]
    with refused(tokenlane.ConfigError, match=THE_CURE):
        data.state_dict()


class Rows(tokenlane.torch.Dataset):
    def __iter__(self):
        return ({"input_ids": row} for item in super().__iter__() for row in item["input_ids"])


@pytest.mark.full
def test_the_items_of_a_subclass_that_regroups_them_are_not_counted_as_batches(corpus, stream):
    data = Rows(corpus, **SETTINGS, batch_size=STEP)
    assert rows(DataLoader(data, batch_size=3, num_workers=1), 2) == [stream[0][:3], stream[0][3:]]
    with refused(tokenlane.TokenlaneError, match="cannot tell where it stands"):
        data.state_dict()


def test_a_dataset_made_in_each_worker_gives_each_batch_once(corpus, stream):
    made_there = Wrapper(functools.partial(dataset, corpus))
    assert rows(wrap(made_there, num_workers=1)) == stream[:8]
    with refused(tokenlane.ConfigError, match="counting every worker"):
        rows(wrap(made_there, num_workers=2))

    def as_a_rank():
        return dataset(corpus, rank=torch.utils.data.get_worker_info().id, world_size=2)

    halves = rows(wrap(Wrapper(as_a_rank), num_workers=2), 2)
    assert sorted(halves[0] + halves[1]) == sorted(stream[0])


def test_another_dataloaders_workers_leave_a_dataset_alone(corpus, stream):
    data, other = dataset(corpus), dataset(corpus, repeat=False)
    found = []
    for item in OurDataLoader(data, num_workers=1):
        found += rows([item])
        if data.step == 3:
            list(wrap(other, num_workers=1))
    assert (found, data.step) == (stream[:8], 8)


def test_a_forked_process_that_is_no_worker_has_a_position_of_its_own(corpus):
    data = dataset(corpus)
    child = multiprocessing.get_context("fork").Process(target=data.seek, args=[5])
    child.start()
    child.join()
    assert (child.exitcode, data.step) == (0, 0)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_goes_on_from_the_same_place_by_itself(corpus, stream, clone):
    data = dataset(corpus)
    rows(OurDataLoader(data, num_workers=1), 3)
    assert rows(clone(clone(data))) == stream[3:8]
    assert data.step == 3


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataloader_that_would_stack_batches_is_refused(corpus, workers):
    with refused(tokenlane.ConfigError, match="batch_size=None"):
        next(iter(DataLoader(dataset(corpus), num_workers=workers)))


def test_a_worker_refuses_a_device(corpus):
    with refused(tokenlane.ConfigError, match="give the DataLoader pin_memory"):
        next(iter(wrap(dataset(corpus, device="meta"), num_workers=1)))


def test_a_workers_error_keeps_its_kind_and_loses_no_batch(tmp_path):
    making.write(tmp_path / "a.parquet", [[1], [2], [3] * 9])
    data = dataset(tmp_path, batch_size=1, packing="rows", shuffle=False, lanes=1)
    with refused(tokenlane.DataError, match="row 2"):
        list(OurDataLoader(data, num_workers=2))
    assert data.step == 2


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_that_collate_fn_fails_on_is_not_counted(corpus, tmp_path, workers):
    def collate(item):
        return item.step + 0 // (item.step != 1 or mended.exists())

    mended, data = tmp_path / "mended", dataset(corpus)
    batches = iter(OurDataLoader(data, num_workers=workers, collate_fn=collate))
    assert next(batches) == 0
    with refused(ZeroDivisionError, match="zero"):
        next(batches)
    assert data.step == 1
    mended.touch()
    assert (next(batches), data.step) == (1, 2)
    del batches  # See `refused`.


class FailingOnce(tokenlane.torch.Dataset):
    def _items_of(self, track, batch, after):
        if batch.step == 1 and not self.failed.exists():
            self.failed.touch()
            raise MemoryError("staged")
        return super()._items_of(track, batch, after)


@pytest.mark.parametrize("kind", [OurDataLoader, DataLoader, StatefulDataLoader])
def test_any_error_in_a_worker_skips_no_batch(corpus, stream, tmp_path, kind):
    data = FailingOnce(corpus, **SETTINGS, batch_size=STEP)
    data.failed = tmp_path / "failed"
    batches = iter(wrap(data, kind, num_workers=1, collate_fn=unchanged))
    head = rows(batches, 1)
    with refused(MemoryError, match="staged"):
        next(batches)
    assert head + rows(batches, 2) == stream[:3]
    del batches  # See `refused`.


@pytest.mark.parametrize("way", ["directly", "one worker", "stateful", "ours, persistent"])
def test_an_item_has_its_step_but_not_as_a_key(corpus, way):
    items = list(reader_of(dataset(corpus, repeat=False), way))
    assert [(it.step, it.real_rows) for it in items] == list(enumerate([STEP] * 7 + [2]))
    assert list(items[0]) == ["input_ids", "attention_mask"]


def test_torch_takes_an_item_for_a_dict(corpus, tmp_path):
    item = next(iter(dataset(corpus)))
    assert torch.utils._pytree.tree_map(len, item) == {"input_ids": STEP}
    torch.save(item, tmp_path / "item.pt")
    torch.testing.assert_close(torch.load(tmp_path / "item.pt", weights_only=True), item)


def test_our_dataloader_resumes_with_any_workers_and_needs_no_look_at_the_stack(
    corpus, stream, monkeypatch
):
    monkeypatch.setattr("inspect.currentframe", lambda: None)
    first, second = (OurDataLoader(dataset(corpus), num_workers=it) for it in (2, 0))
    head = rows(first, 3)
    second.load_state_dict(first.state_dict())
    assert head + rows(second) == stream[:8]


def test_our_dataloader_refuses_what_it_cannot_count(corpus):
    for other in (Wrapper(list), Rows(corpus, **SETTINGS, batch_size=STEP)):
        with pytest.raises(tokenlane.ConfigError, match="change items in collate_fn"):
            OurDataLoader(other)
    with pytest.raises(tokenlane.ConfigError, match="whole batches already"):
        OurDataLoader(dataset(corpus), batch_size=2)


def test_nothing_of_torchs_is_patched_and_no_fork_is_watched(corpus):
    data = dataset(corpus)
    ours, usual = iter(wrap(data, num_workers=1)), iter(DataLoader(Wrapper(list), num_workers=1))
    assert vars(ours).keys() == vars(usual).keys()
    sources = "".join(it.read_text() for it in Path(tokenlane.__file__).parent.rglob("*.py"))
    assert "register_at_fork(before" not in sources


def test_our_dataloader_can_be_built_again_from_its_attributes(corpus):
    first = tokenlane.torch.DataLoader(dataset(corpus), collate_fn=lambda item: item.step)
    again = tokenlane.torch.DataLoader(first.dataset, collate_fn=first.collate_fn)
    assert list(itertools.islice(again, 2)) == [0, 1]
