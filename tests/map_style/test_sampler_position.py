"""A LengthSampler's position and ranks are right or refused, whatever fetches ahead of training."""

import itertools
import pickle

import pytest

import needs
from tokenlane import CheckpointError, ConfigError, LengthSampler

torch = needs.module("torch")
DataLoader = torch.utils.data.DataLoader
StatefulDataLoader = needs.module("torchdata.stateful_dataloader").StatefulDataLoader

DATASET = [[number] * (1 + number % 5) for number in range(12)]
STEPS = 6
_ORACLE = LengthSampler(DATASET, 2)
WANTED = [batch for _ in range(4) for batch in _ORACLE]
WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 1, "persistent_workers": True},
    "past-the-epoch": {"num_workers": 1, "prefetch_factor": 2 * STEPS},
}


def numbers_of(items):
    return [ids[0] for ids in items]


def open_loader(workers, kind=DataLoader, **options):
    sampler = LengthSampler(DATASET, 2)
    options |= WORKERS[workers]
    return sampler, kind(DATASET, batch_sampler=sampler, collate_fn=numbers_of, **options)


def take(loader, count):
    return list(itertools.islice(loader, count))


def rest_after(state):
    sampler = LengthSampler(DATASET, 2)
    sampler.load_state_dict(state)
    return list(sampler)


@pytest.mark.parametrize("workers", WORKERS)
def test_a_state_is_right_or_asks_for_the_step(workers):
    sampler, loader = open_loader(workers)
    for done, _ in enumerate(loader, 1):
        rest = WANTED[done : (done // STEPS + 1) * STEPS]
        assert rest_after(sampler.state_dict(step=done)) == rest
        if workers == "none" or done == STEPS:
            assert rest_after(sampler.state_dict()) == rest
        else:
            with pytest.raises(CheckpointError, match=r"state_dict\(step="):
                sampler.state_dict()
    assert rest_after(sampler.state_dict()) == list(loader) == WANTED[STEPS : 2 * STEPS]


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("done", [1, STEPS - 1])
@pytest.mark.parametrize("workers", WORKERS)
def test_a_loop_after_a_break_goes_on_or_asks_for_a_seek(workers, done, kind):
    sampler, loader = open_loader(workers, kind)
    take(loader, done)
    if workers != "none":
        with pytest.raises(ConfigError, match="seek"):
            list(loader)
        sampler.seek(done)
    assert list(loader) == WANTED[done:STEPS]


@pytest.mark.parametrize("done", [1, STEPS - 1])
def test_only_a_later_epoch_settles_the_position(done):
    sampler, loader = open_loader("two")
    take(loader, done)
    sampler.set_epoch(0)
    with pytest.raises(CheckpointError, match="step="):
        pickle.loads(pickle.dumps(sampler)).state_dict()
    sampler.set_epoch(1)
    assert list(loader) == WANTED[STEPS : 2 * STEPS]


def test_a_seek_inside_a_loop_holds_at_once_or_is_refused():
    def rewind_once(sampler, loader):
        batches = iter(loader)
        next(batches)
        sampler.seek(0)
        return list(batches)

    assert rewind_once(*open_loader("none")) == WANTED[:STEPS]
    with pytest.raises(ConfigError, match="before the loop starts"):
        rewind_once(*open_loader("two"))


@pytest.mark.parametrize("workers", ["none", "two"])
@pytest.mark.parametrize("processes", [1, 2])
def test_accelerate_fetches_ahead_too(workers, processes):
    sampler, loader = open_loader(workers)
    prepare = needs.module("accelerate.data_loader").prepare_data_loader
    prepared = prepare(loader, num_processes=processes, process_index=0)
    for epoch in range(2):
        assert list(prepared) == WANTED[epoch * STEPS : (epoch + 1) * STEPS : processes]
        assert sampler.state_dict() == sampler.state_dict(step=(epoch + 1) * STEPS)
    take(prepared, 1)
    with pytest.raises(CheckpointError, match="step="):
        sampler.state_dict()


def as_the_first_release_saved(state):
    """Its sampler's iterator had no state."""
    if not isinstance(state, dict):
        return state
    return {
        key: None if key == "_sampler_iter_state" else as_the_first_release_saved(value)
        for key, value in state.items()
    }


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("workers", WORKERS)
def test_torchdata_resumes_exactly(workers, is_old):
    sampler, loader = open_loader(workers, StatefulDataLoader)
    saved = [(0, loader.state_dict())]
    for epoch in range(2):
        saved += [(done, loader.state_dict()) for done, _ in enumerate(loader, epoch * STEPS + 1)]
        saved.append(((epoch + 1) * STEPS, loader.state_dict()))
    for done, state in [saved[0], saved[2], *saved[STEPS : STEPS + 3], saved[-1]]:
        loader.load_state_dict(as_the_first_release_saved(state) if is_old else state)
        if workers == "past-the-epoch" and state["_iterator_finished"]:
            with pytest.raises(ConfigError, match="seek"):
                list(loader)
            sampler.seek(done)
        end = (done // STEPS + 1) * STEPS
        assert [list(loader), list(loader)] == [WANTED[done:end], WANTED[end : end + STEPS]]


@pytest.mark.parametrize("done", [1, STEPS - 1])
def test_a_break_after_torchdatas_resume_repeats_nothing(done):
    sampler, loader = open_loader("two", StatefulDataLoader)
    take(loader, STEPS)
    loader.load_state_dict(loader.state_dict())
    take(loader, done)
    with pytest.raises(ConfigError, match="seek"):
        list(loader)
    sampler.seek(STEPS + done)
    assert list(loader) == WANTED[STEPS + done : 2 * STEPS]


@pytest.mark.parametrize("workers", ["none", "two"])
@pytest.mark.parametrize("every", [None, 4, STEPS])
def test_lightning_resumes_through_torchdata(workers, every, tmp_path):
    lightning = needs.module("lightning.pytorch")

    class Model(lightning.LightningModule):
        def __init__(self, sets_epoch):
            super().__init__()
            self.sets_epoch = sets_epoch
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def training_step(self, batch):
            self.seen.append(batch)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        def train_dataloader(self):
            sampler, loader = open_loader(workers, StatefulDataLoader)
            if self.sets_epoch:
                sampler.set_epoch(self.trainer.fit_loop.epoch_progress.current.processed)
            return loader

    def fit(name, checkpoint=None, sets_epoch=False):
        saving = {"save_top_k": -1, "every_n_train_steps": every}
        saver = lightning.callbacks.ModelCheckpoint(tmp_path / name, **saving)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        model = Model(sets_epoch)
        lightning.Trainer(max_epochs=3, callbacks=saver, **quiet).fit(model, ckpt_path=checkpoint)
        return model.seen

    assert fit("first") == WANTED[: 3 * STEPS]
    checkpoint = tmp_path / f"first/epoch=0-step={every or STEPS}.ckpt"
    rest = WANTED[every or STEPS : 3 * STEPS]
    assert fit("second", checkpoint, sets_epoch=True) == rest
    if every is None and workers != "none":  # Between epochs, Lightning restores no loader.
        with pytest.raises(ConfigError, match=r"set_epoch.*in train_dataloader"):
            fit("third", checkpoint)
    else:
        assert fit("third", checkpoint) == rest


def test_torchdata_resumes_between_its_snapshots():
    _, loader = open_loader("two", StatefulDataLoader, snapshot_every_n_steps=4)
    list(loader)
    saved = [loader.state_dict() for _ in loader]
    for done in (1, 5):
        loader.load_state_dict(saved[done - 1])
        assert list(loader) == WANTED[STEPS + done : 2 * STEPS]


def test_ranks_that_appear_after_the_sampler_are_refused(monkeypatch):
    early, told = LengthSampler(DATASET, 2), LengthSampler(DATASET, 2, world_size=1)
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    with pytest.raises(ConfigError, match=r"now rank 1 of 2\. Make it after init_process_group"):
        list(early)
    assert list(told) == WANTED[:STEPS]
    late = LengthSampler(DATASET, 2)
    monkeypatch.undo()
    assert list(late) == list(LengthSampler(DATASET, 2, rank=1, world_size=2))
