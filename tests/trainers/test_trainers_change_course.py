"""New weights and new data, through datasets, DataLoaders and trainers, held to a plain Loader."""

import itertools
import pickle

import pytest
from test_trainers_epochs import BOTH, L, firsts, no_collections, under_lightning  # noqa: F401
from trainer_kit import OF_LIGHTNING, refused, torch
from trl_kit import ARGUMENTS, llama, transformers

import making
import needs
import tokenlane
from tokenlane import CheckpointError, ConfigError, Source
from tokenlane.torch import DataLoader, Dataset

Trainer = needs.module("tokenlane.torch.transformers").Trainer

pytestmark = pytest.mark.filterwarnings(*OF_LIGHTNING)

SETTINGS = {"seq_len": 6, "global_batch_size": 4, "packing": "rows"}
WEIGHTS = [{"a": 1, "b": 0}, {"a": 1, "b": 3}, {"a": 0, "b": 1}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each example's first token is its own."""
    folder = tmp_path_factory.mktemp("course")
    for name, numbers in ("a", range(1, 61)), ("b", range(61, 121)), ("new", range(121, 151)):
        columns = {"input_ids": [[it, 5, 6] for it in numbers], "n": list(numbers)}
        making.write(folder / f"{name}.parquet", columns)
    return folder


@pytest.fixture
def mix(folder):
    return {name: Source(folder / f"{name}.parquet", weight=1) for name in "ab"}


def data_of(sources, **settings):
    return Dataset(sources, format="transformers", **SETTINGS | settings)


def plainly(sources, steps, changes=None, state=None):
    """Each step's examples, with `set_weights` before the steps in `changes`, and the loader."""
    with tokenlane.Loader(sources, **SETTINGS) as loader:
        if state:
            loader.resume(state, allow_changes=True)
        found = []
        for step in range(steps):
            if step in (changes or {}):
                loader.set_weights(changes[step])
            found.append([it[0] for it in making.take(loader, 1)])
    return found, loader


def flat(steps):
    return list(itertools.chain(*steps))


CHANGES = {2: WEIGHTS[0], 3: WEIGHTS[1], 6: WEIGHTS[2]}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 1},
        {"num_workers": 1, "persistent_workers": True},
        pytest.param(
            {"num_workers": 1, "multiprocessing_context": "spawn"}, marks=pytest.mark.full
        ),
    ],
)
def test_new_weights_hold_from_the_very_next_step_in_a_data_loader(mix, options):
    data, found = data_of(mix), []
    for item in itertools.islice(DataLoader(data, **options), 9):
        found.append(firsts(item))
        if data.step in CHANGES:
            data.set_weights(CHANGES[data.step])
    expected, loader = plainly(mix, 9, CHANGES)
    assert found == expected and max(found[2]) <= 60 < min(found[6])
    assert data.checkpoint() == loader.checkpoint()


def test_new_weights_come_between_steps_of_micro_batches(mix):
    data, expected = data_of(mix, micro_batch_size=3), plainly(mix, 6, {1: WEIGHTS[2]})[0]
    items = data.stream()
    found = firsts(next(items))
    with pytest.raises(ConfigError, match="ends_step"):
        data.set_weights(WEIGHTS[2])
    found += firsts(next(items))
    data.set_weights(WEIGHTS[2])
    found += firsts(next(items))
    resumed = data_of(mix, micro_batch_size=3)
    resumed.load_state_dict(data.state_dict())
    assert sorted(found[:4]) == sorted(expected[0])
    for other in resumed, pickle.loads(pickle.dumps(data)):
        rest = flat(map(firsts, itertools.islice(other.stream(), 10)))
        assert [sorted(it) for it in itertools.batched(rest, 4)] == list(map(sorted, expected[1:]))


def test_a_plain_data_loaders_worker_never_goes_on_with_old_weights(mix):
    data = data_of(mix)
    items = iter(torch.utils.data.DataLoader(data, batch_size=None, num_workers=1))
    next(items)
    with refused(tokenlane.TokenlaneError, "tokenlane.torch.DataLoader"):
        data.set_weights(WEIGHTS[0])


@pytest.mark.parametrize(
    ("hook", "first"), [("on_train_batch_start", 4), ("on_train_batch_end", 3)]
)
def test_weights_from_a_callback_of_lightning_are_exact_across_a_resume(mix, tmp_path, hook, first):
    def run(resume=None):
        def steer(self, trainer, *_):
            if 1 <= trainer.global_step <= len(WEIGHTS):
                data.set_weights(WEIGHTS[trainer.global_step - 1])

        data, callbacks = data_of(mix), [type("Steer", (L.Callback,), {hook: steer})()]
        return under_lightning(data, tmp_path, steps=5, resume=resume, callbacks=callbacks).seen()

    expected = flat(plainly(mix, 15, dict(zip(range(first, 11, 3), WEIGHTS, strict=True)))[0])
    assert run() == expected
    for saved in 1, 2, 3:
        assert run(saved) == expected[12 * saved :]


@pytest.mark.parametrize("hook", ["on_step_begin", "on_substep_end", "on_step_end", "on_log"])
def test_weights_set_in_any_hook_of_the_trainer_are_exact_across_a_resume(mix, tmp_path, hook):
    def run(resume=None):
        class Watched(Trainer):
            def training_step(self, model, inputs, *args):
                seen.extend(firsts(inputs))
                return super().training_step(model, inputs, *args)

        def steer(self, args, state, control, **_):
            data.set_weights(WEIGHTS[state.global_step % 3])

        data, seen = data_of(mix), []
        saving = {"save_strategy": "steps", "save_steps": 1, "gradient_accumulation_steps": 2}
        arguments = transformers.TrainingArguments(tmp_path, max_steps=5, **ARGUMENTS | saving)
        callback = type("Steer", (transformers.TrainerCallback,), {hook: steer})
        Watched(llama(), arguments, None, data, callbacks=[callback]).train(resume)
        return seen

    whole = run()
    assert whole != flat(plainly(mix, 10)[0])
    assert run(str(tmp_path / "checkpoint-2")) == whole[16:]


@BOTH
@pytest.mark.parametrize("change", ["where", "files", "times", "fraction", "few"])
def test_a_trainer_resumes_with_other_data(folder, tmp_path, train, change):
    old = folder / "a.parquet"
    new = {
        "where": Source(old, where="n % 3 > 0"),
        "files": Source([old, folder / "new.parquet"]),
        "times": Source(old, times="case when n > 50 then 2 else 1 end"),
        "fraction": Source(old, fraction=0.75),
        "few": Source(old, where="n > 44"),  # Its epochs are shorter than the trainer has come.
    }[change]
    before = train(data_of(old), tmp_path, steps=2).seen()
    with pytest.raises(CheckpointError, match="allow_changes"):
        train(data_of(new), tmp_path, steps=9, resume=2)
    data = data_of(new, allow_changes=True)
    after = train(data, tmp_path, steps=9, resume=2).seen()
    expected, loader = plainly(new, 21, state=plainly(old, 6)[1].checkpoint())
    assert len(after) >= 40 and after == flat(expected)[: len(after)]
    assert not {it for it in before if it <= 50} & {*after[:8]}
    assert data.seen().read_all() == loader.seen(before=data.step).read_all()
    again = train(data_of(new), tmp_path, steps=9, resume=4).seen()
    assert len(again) >= 20 and again == after[-len(again) :]


@BOTH
def test_a_trainer_resumes_with_longer_rows(folder, tmp_path, train):
    def data(seq_len, **settings):
        return data_of(folder / "a.parquet", seq_len=seq_len, packing="concat", **settings)

    train(data(2), tmp_path, steps=2)
    with pytest.raises(CheckpointError, match="partly_read"):
        train(data(11, allow_changes=True), tmp_path, steps=3, resume=2)
    longer = data(11, allow_changes=True, partly_read="rest")
    train(longer, tmp_path, steps=3, resume=2)
    assert set(longer.seen().read_all()["tokens_seen"].to_pylist()) == {3}  # All of each, once.
