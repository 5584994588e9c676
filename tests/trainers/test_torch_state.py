"""A saved state means "trained on", through each of torch's ways to save one."""

import io
import itertools

import pytest
from trainer_kit import (
    SETTINGS,
    STEP,
    dataset,
    joined,
    on_ranks,
    reference,
    refused,
    rows,
    some_full,
    torch,
)

import needs
import tokenlane

StatefulDataLoader = needs.module("torchdata.stateful_dataloader").StatefulDataLoader
dcp = needs.module("torch.distributed.checkpoint")
dist = torch.distributed

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*fork", "ignore:torch.distributed is"
)


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def in_order(steps):
    return [sorted(step) for step in steps]


def next_steps(reader, count):
    """Over up to three `for`s."""
    return rows(itertools.chain.from_iterable([reader] * 3), count)


def test_torch_save_at_every_step_resumes_on_other_world_sizes(corpus, stream):
    data = dataset(corpus, rank=0, world_size=2)
    for step in range(10):
        state = through_a_file(data.state_dict())
        ranks = [dataset(corpus, rank=rank, world_size=3) for rank in range(3)]
        for rank in ranks:
            rank.load_state_dict(state)
            assert rank.state_dict() == state
        assert joined(next_steps(rank, 2) for rank in ranks) == in_order(stream[step : step + 2])
        next_steps(data, 1)


def test_a_loop_that_reads_ahead_saves_the_step_that_it_trained_on(corpus, stream):
    data, resumed = dataset(corpus), dataset(corpus)
    rows(data.stream(), 13)
    resumed.load_state_dict(data.state_dict(step=10))
    assert (rows(resumed, 1), data.step) == (stream[10:11], 13)
    with pytest.raises(tokenlane.ConfigError, match="step is -1"):
        data.state_dict(step=-1)


def test_states_pass_between_a_loader_and_a_dataset(corpus):
    data, loader = dataset(corpus), tokenlane.Loader(corpus, **SETTINGS, batch_size=STEP)
    data.seek(11)
    loader.load_state_dict(data.state_dict())
    assert (loader.step, loader.state_dict()) == (11, data.state_dict())


def test_another_seq_len_needs_allow_changes(corpus):
    state = dataset(corpus).state_dict(step=3)
    with pytest.raises(tokenlane.CheckpointError, match="allow_changes"):
        dataset(corpus, seq_len=16).load_state_dict(state)
    with pytest.raises(tokenlane.CheckpointError, match="partly_read"):
        dataset(corpus, seq_len=16, allow_changes=True).load_state_dict(state)
    data = dataset(corpus, seq_len=16, allow_changes=True, partly_read="rest", include=["step"])
    data.load_state_dict(state)
    item = next(iter(torch.utils.data.DataLoader(data, batch_size=None, num_workers=1)))
    assert (item["step"], item["input_ids"].shape) == (3, (STEP, 16))


STATEFUL = {
    "no workers": {},
    "workers": {"num_workers": 2},
    "rare snapshots": {"num_workers": 1, "snapshot_every_n_steps": 3},
}


@pytest.mark.parametrize("way", some_full(STATEFUL, "workers", "rare snapshots"))
def test_a_stateful_dataloader_resumes_around_an_epochs_end(corpus, stream, way):
    def reader_of(**settings):
        return StatefulDataLoader(dataset(corpus, **settings), batch_size=None, **STATEFUL[way])

    reader = reader_of(rank=1, world_size=2)
    states = [(0, through_a_file(reader.state_dict()))]
    for step, _ in enumerate(reader, 1):
        if step in (4, 8):
            states.append((step, through_a_file(reader.state_dict())))
    states.append((8, through_a_file(reader.state_dict())))  # After StopIteration.
    reader.dataset.set_epoch(1)
    next(iter(reader))
    states.append((9, through_a_file(reader.state_dict())))

    for first_epoch, (step, state) in zip([0, 0, 0, 1, 1], states, strict=True):
        if way == "rare snapshots" and (first_epoch, step) == (1, 8):
            continue  # torchdata reads on from its last snapshot in vain, so that is refused.
        reader = reader_of()
        reader.load_state_dict(state)
        found = []
        for epoch in range(first_epoch, 2):
            reader.dataset.set_epoch(epoch)
            found += rows(reader)
        assert found[: 15 - step] == stream[step:15]
        assert found == stream[step : step + len(found)]


def test_set_epoch_never_goes_back_over_what_a_stateful_dataloaders_worker_has_read(corpus, stream):
    first, second = (
        StatefulDataLoader(dataset(corpus), batch_size=None, num_workers=1) for _ in range(2)
    )
    first.dataset.set_epoch(1)
    rows(first, 2)
    second.load_state_dict(first.state_dict())
    assert rows(second) == stream[10:15]
    second.dataset.set_epoch(1)
    with refused(tokenlane.ConfigError, match="cannot tell where it stands"):
        rows(second)


def test_a_stateful_dataloaders_workers_never_start_a_resumed_run_again(corpus):
    first, second = (
        StatefulDataLoader(dataset(corpus), batch_size=None, num_workers=1) for _ in range(2)
    )
    rows(first)
    second.load_state_dict(first.state_dict())
    with refused(tokenlane.ConfigError, match=r"tokenlane.torch.DataLoader.*set_epoch"):
        rows(second)


@pytest.mark.parametrize("cut", [3, 8])
def test_a_stateful_dataloader_resumes_a_single_pass(corpus, cut):
    whole = reference(corpus, repeat=False)
    first, second = (
        StatefulDataLoader(dataset(corpus, repeat=False), batch_size=None, num_workers=1)
        for _ in range(2)
    )
    rows(first, cut)
    second.load_state_dict(first.state_dict())
    assert rows(second) == whole[cut:]
    assert rows(second) == whole


def with_dcp(corpus, folder, workers, resume):
    reader = data = dataset(corpus)
    if workers is not None:
        reader = StatefulDataLoader(data, batch_size=None, num_workers=workers)
    if resume:
        dcp.load({"data": reader}, checkpoint_id=folder)
    found = rows(reader, 3)
    if not resume:
        dcp.save({"data": reader}, checkpoint_id=folder)
    return found


@pytest.mark.parametrize("workers", [None, 0, 2])
def test_distributed_checkpoint_resumes(corpus, stream, tmp_path, workers):
    assert with_dcp(corpus, tmp_path, workers, False) == stream[:3]
    assert with_dcp(corpus, tmp_path, workers, True) == stream[3:6]


def with_dcp_in_a_job(*arguments):
    dist.init_process_group("gloo")
    return with_dcp(*arguments)


@pytest.mark.full
@pytest.mark.parametrize("workers", [None, 2])
def test_distributed_checkpoint_goes_from_two_ranks_to_three(corpus, stream, tmp_path, workers):
    head = joined(on_ranks(2, with_dcp_in_a_job, corpus, tmp_path, workers, False))
    tail = joined(on_ranks(3, with_dcp_in_a_job, corpus, tmp_path, workers, True))
    assert head + tail == in_order(stream[:6])
