"""Under each trainer: whole epochs, data that runs out, skips, and batches of only padding."""

import itertools
import pickle
import warnings
from collections import Counter

import pytest
from trainer_kit import DOCUMENTS_MEET, OF_LIGHTNING, on_ranks, torch
from trl_kit import ARGUMENTS, llama, logged, ours, tokenizer, transformers, trl

import making
import needs
import tokenlane
from tokenlane.checkpoint import Checkpoint
from tokenlane.torch import targets_per_rank

L = needs.module("lightning.pytorch")
DataModule = needs.module("tokenlane.torch.lightning").DataModule
Trainer = needs.module("tokenlane.torch.transformers").Trainer

pytestmark = pytest.mark.filterwarnings(*OF_LIGHTNING)

EXAMPLES = list(range(1, 18))  # In steps of 4, the last of 5 has one. An update has 3 steps.


@pytest.fixture(autouse=True)
def no_collections(monkeypatch):
    """The trainers collect garbage at each start, which takes longer than these runs."""
    monkeypatch.setattr("gc.collect", lambda *_: 0)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    making.write(folder / "a.parquet", [[n, *range(50, 52 + n % 3)] for n in EXAMPLES])
    return folder


def data_of(source, size=4, **settings):
    usual = {"format": "transformers", "packing": "rows"}
    return tokenlane.torch.Dataset(source, 6, global_batch_size=size, **usual | settings)


def firsts(batch):
    return [it for it in batch["input_ids"][:, 0].tolist() if it]


class Run:
    """What a trainer did: each update's examples and epoch, and the weights at the end."""

    def __init__(self):
        self.updates, self.epochs, self.losses, self.pending = [], [], [], []

    def end_update(self, epoch):
        self.updates.append(self.pending)
        self.epochs.append(epoch)
        self.pending = []

    def seen(self):
        return list(itertools.chain(*self.updates))


def under_transformers(
    data, folder, epochs=2, steps=-1, resume=None, after=None, kind=Trainer, model=None
):
    run, begun = Run(), []

    class Watch(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            begun.append(state.global_step)

        def on_step_end(self, args, state, control, **_):
            assert begun.pop() == state.global_step - 1
            run.end_update(pickle.loads(pickle.dumps(state)).epoch)
            if after:
                after(len(run.updates))

    class Watched(kind):
        def training_step(self, model, inputs, *args):
            run.pending += firsts(inputs)
            return super().training_step(model, inputs, *args)

    arguments = ARGUMENTS | {"num_train_epochs": epochs, "max_steps": steps}
    arguments |= {"save_strategy": "steps", "save_steps": 1, "logging_nan_inf_filter": False}
    config = transformers.TrainingArguments if kind is Trainer else trl.SFTConfig
    arguments = config(folder, gradient_accumulation_steps=3, **arguments)
    trainer = Watched(model or llama(), arguments, None, data, None, tokenizer(), callbacks=[Watch])
    trainer.train(resume and str(folder / f"checkpoint-{resume}"))
    assert trainer.state.global_step == trainer.state.max_steps or after
    assert trainer.args.gradient_accumulation_steps == 3
    run.losses, run.weights = logged(trainer, "loss"), trainer.model.lm_head.weight.detach()
    return run


def under_trl(*arguments, **options):
    return under_transformers(*arguments, kind=ours.SFTTrainer, **options)


def under_lightning(data, folder, epochs=2, steps=-1, resume=None, after=None, **options):
    run = Run()

    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = llama()

        def training_step(self, batch):
            run.pending += firsts(batch)
            loss = self.model(**batch, num_items_in_batch=targets_per_rank(batch["labels"])).loss
            run.losses.append(loss.item())
            self.step_before = self.global_step
            return loss

        def on_train_batch_end(self, *_):
            if self.global_step > self.step_before:
                run.end_update(self.current_epoch)
                if after:
                    after(len(run.updates))

        def configure_optimizers(self):
            if self.trainer.strategy.restore_checkpoint_after_setup:
                assert self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), lr=0.1)

    names = {"filename": "{step}", "auto_insert_metric_name": False}
    saver = L.callbacks.ModelCheckpoint(folder, save_top_k=-1, every_n_train_steps=1, **names)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    ranks = data.world_size
    trainer = L.Trainer(
        accelerator="cpu",
        devices=ranks,
        callbacks=[saver, *options.pop("callbacks", ())],
        max_steps=steps,
        accumulate_grad_batches=3,
        **quiet | {"max_epochs": epochs if steps < 0 else None} | options,
    )
    trainer.fit(
        module := Module(), DataModule(data), ckpt_path=resume and folder / f"{resume}.ckpt"
    )
    run.weights = module.model.lm_head.weight.detach()
    return run


BOTH = pytest.mark.parametrize("train", [under_transformers, under_lightning])
ALL = pytest.mark.parametrize("train", [under_transformers, under_trl, under_lightning])


def assert_whole(seen, epochs=2):
    assert [sorted(it) for it in itertools.batched(seen, len(EXAMPLES))] == [EXAMPLES] * epochs


@ALL
def test_each_example_comes_once_an_epoch_and_a_resume_is_exact(examples, tmp_path, train):
    run = train(data_of(examples), tmp_path)
    assert [len(it) for it in run.updates] == [12, 5, 12, 5]
    assert run.epochs == ([0, 0, 1, 1] if train is under_lightning else [0.6, 1, 1.6, 2])
    assert_whole(run.seen())
    for cut in (1, 2, 3, 4):
        again = train(data_of(examples), tmp_path, resume=cut)
        assert (again.updates, again.epochs) == (run.updates[cut:], run.epochs[cut:])
        torch.testing.assert_close(again.weights, run.weights)


@BOTH
@pytest.mark.parametrize(("size", "cut"), [(3, 2), (2, 1), (9, 1)])
def test_epochs_stay_whole_through_another_batch_size(examples, tmp_path, train, size, cut):
    head = train(data_of(examples, whole_epochs=True), tmp_path, steps=cut)
    tail = train(data_of(examples, size), tmp_path, epochs=3, resume=cut)
    assert_whole(head.seen() + tail.seen(), 3)
    assert tail.epochs[-1] == (2 if train is under_lightning else 3)


def test_a_part_of_an_epoch_and_a_second_train_count_from_where_the_data_is(examples, tmp_path):
    data = data_of(examples)
    assert under_transformers(data, tmp_path, epochs=1).epochs == [0.6, 1]
    assert under_transformers(data, tmp_path, epochs=1.5).epochs == [0.6, 1, 1.6]


def running(source, steps, **settings):
    """The examples of so many steps, where one epoch runs into the next."""
    items = itertools.islice(data_of(source, **settings).stream(), steps)
    return [n for it in items for n in firsts(it)]


@BOTH
@pytest.mark.parametrize("settings", [{"whole_epochs": False}, {"order": 1}], ids=str)
def test_a_setting_keeps_the_running_stream(examples, tmp_path, train, settings):
    run = train(data_of(examples, **settings), tmp_path)
    assert run.seen() == running(examples, 10 if train is under_lightning else 12, **settings)


@BOTH
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("weight", [None, 1])
def test_a_stored_run_without_whole_epochs_goes_on_as_it_was(
    examples, tmp_path, train, order, weight
):
    source = tokenlane.Source(examples, weight)
    run = train(data_of(source, order=order, whole_epochs=False), tmp_path)
    again = train(data_of(source), tmp_path, resume=1)
    assert (again.updates, again.epochs) == (run.updates[1:], run.epochs[1:])


@BOTH
def test_a_stored_run_keeps_its_whole_epochs_when_steps_are_counted(examples, tmp_path, train):
    run = train(data_of(examples), tmp_path)
    assert train(data_of(examples), tmp_path, steps=4, resume=1).updates == run.updates[1:]


@BOTH
@pytest.mark.parametrize(
    "move",
    [
        lambda data: data.seek(7),
        lambda data: data.set_epoch(4),
        lambda data: (data.skip(2), data.exclude([("a.parquet", 0)])),
        lambda data: next(iter(data)),
        lambda data: (list(data), data.seek(0)),
        lambda data: data.resume(data.checkpoint()),
    ],
    ids=["seek", "set_epoch", "skip", "look", "rewind", "resume at 0"],
)
def test_a_moved_dataset_trains_as_one_that_was_given_whole_epochs(examples, tmp_path, train, move):
    plain, given = data_of(examples), data_of(examples, whole_epochs=True)
    move(plain), move(given)
    assert train(plain, tmp_path).updates == train(given, tmp_path).updates
    assert pickle.loads(pickle.dumps(plain)).checkpoint() == given.checkpoint()


@BOTH
@pytest.mark.parametrize("packing", ["concat", "best_fit", "rows"])
def test_a_look_at_a_batch_repeats_and_loses_no_token(tmp_path, train, packing):
    rows = [[n, n + 20, n + 40, n + 60] for n in EXAMPLES]
    making.write(tmp_path / "a" / "a.parquet", rows)
    with making.filtered(DOCUMENTS_MEET):
        data = data_of(tmp_path / "a", packing=packing)
        first = next(iter(data))["input_ids"]
        train(data, tmp_path, epochs=1)
    later = [data.batch_at(step).tokens for step in range(1, data.step)]
    seen = [n for it in (first, *later) for n in it.flatten().tolist() if n]
    assert sorted(seen) == sorted(itertools.chain(*rows))


@BOTH
def test_epochs_are_refused_once_one_has_run_into_the_next(examples, tmp_path, train):
    train(data := data_of(examples), tmp_path, steps=2)
    with pytest.raises(tokenlane.ConfigError, match=r"was read up to step . .*seek\(0\)"):
        train(data, tmp_path)
    data.seek(0)
    assert_whole(train(data, tmp_path).seen())


def test_lightning_counts_epochs_beside_steps_unless_it_cuts_them(examples, tmp_path):
    assert_whole(under_lightning(data_of(examples), tmp_path, steps=99, max_epochs=2).seen())
    run = under_lightning(data_of(examples), tmp_path, limit_train_batches=3)
    assert run.seen() == running(examples, 6)


class RestoringLate(L.strategies.SingleDeviceStrategy):
    restore_checkpoint_after_setup = True  # As under FSDP and DeepSpeed.


@pytest.mark.parametrize("weight", [None, 1])
def test_lightning_may_measure_an_epoch_before_it_resumes(examples, tmp_path, weight):
    source = tokenlane.Source(examples, weight)
    run = under_lightning(data_of(source, order=1), tmp_path, epochs=5)
    again = under_lightning(data_of(source), tmp_path, 5, resume=1, strategy=RestoringLate())
    assert again.updates == run.updates[1:]


@pytest.fixture(scope="module")
def with_replay(examples, tmp_path_factory):
    web = tmp_path_factory.mktemp("web")
    making.write(web / "a.parquet", [[n, 50] for n in range(100, 200)])
    return {"chats": tokenlane.Source(examples, 0.9), "web": tokenlane.Source(web, 0.1)}


@ALL
def test_three_epochs_of_the_chats_with_replay(with_replay, tmp_path, train):
    with pytest.raises(tokenlane.ConfigError, match=r"among chats, web, .*epoch_of=.*max_steps"):
        train(data_of(with_replay), tmp_path, epochs=3)
    run = train(data_of(with_replay, epoch_of="chats"), tmp_path, epochs=3)
    assert_whole([n for n in run.seen() if n < 100], 3)
    assert list(Counter(n for n in run.seen() if n >= 100).values()) == [1] * 6
    assert train(data_of(with_replay), tmp_path, epochs=3, resume=1).updates == run.updates[1:]


@BOTH
def test_epochs_stay_whole_when_replay_is_added_and_examples_go(
    examples, with_replay, tmp_path, train
):
    first = train(data_of({"chats": examples}), tmp_path, epochs=3).updates[0]
    sources = with_replay | {"chats": tokenlane.Source(examples, 0.9, where="_row >= 5")}
    data = data_of(sources, epoch_of="chats", allow_changes=True)
    run = train(data, tmp_path, epochs=3, resume=1)
    chats, left = [n for n in run.seen() if n < 100], sorted({*EXAMPLES[5:]} - {*first})
    assert sorted(chats[: len(left)]) == left
    assert list(map(sorted, itertools.batched(chats[len(left) :], 12))) == [EXAMPLES[5:]] * 2
    assert list(Counter(n for n in run.seen() if n >= 100).values()) == [1] * 3
    saved = "2-v1" if train is under_lightning else 2
    assert train(data_of(sources), tmp_path, epochs=3, resume=saved).updates == run.updates[1:]


@BOTH
def test_an_epoch_whose_rest_is_all_left_out_counts_once(examples, tmp_path, train):
    last = train(data_of(examples), tmp_path).updates[1]
    source = tokenlane.Source(examples, where=f"_row + 1 not in {tuple(last)}")
    run = train(data_of(source, allow_changes=True), tmp_path, resume=1)
    assert sorted(run.seen()) == sorted({*EXAMPLES} - {*last})


@BOTH
def test_an_epoch_whose_rest_has_more_steps_than_a_whole_one_is_finished(tmp_path, train):
    path = making.write(tmp_path / "a.parquet", [list(range(1, 81))] * 2)

    def data(seq_len, packing, **more):
        settings = {"format": "transformers", "packing": packing, **more}
        return tokenlane.torch.Dataset(path, seq_len, global_batch_size=1, **settings)

    train(data(4, "concat"), tmp_path, epochs=1)
    rest = data(80, "rows", allow_changes=True, partly_read="rest")
    assert len(train(rest, tmp_path, epochs=2, resume=5).seen()) > 2 + 4
    assert rest.seen().read_all()["tokens_seen"].to_pylist() == [160, 160]


@pytest.mark.parametrize(("whole", "end"), [(None, 15), (True, 15), (False, 18)])
def test_a_table_has_whole_epochs_too_and_a_resume_keeps_to_the_stored_run(tmp_path, whole, end):
    def train(resume=None, **settings):
        data = ours.preference_dataset(tmp_path / "data", 4, **settings)
        saving = {"save_strategy": "steps", "save_steps": 1}
        config = trl.DPOConfig(tmp_path, gradient_accumulation_steps=3, **ARGUMENTS | saving)
        trainer = ours.DPOTrainer(llama(), llama(), config, None, data, None, tokenizer())
        return trainer.train(resume).global_step, data.step, trainer.state.epoch

    pairs = {it: [[n] for n in EXAMPLES] for it in ("prompt_ids", "chosen_ids", "rejected_ids")}
    making.write(tmp_path / "data" / "a.parquet", pairs)
    assert train(whole_epochs=whole) == train(str(tmp_path / "checkpoint-1")) == (6, end, 3)


@BOTH
@pytest.mark.parametrize("whole", [True, False])
def test_data_that_runs_out_ends_training_with_a_word(examples, tmp_path, train, whole):
    def data():
        return data_of(tokenlane.Source(examples, max_epochs=3), whole_epochs=whole)

    with pytest.warns(tokenlane.TokenlaneWarning, match="every source has had its max_epochs"):
        run = train(data(), tmp_path, steps=10**9)
    assert (sorted(run.seen()), run.pending) == (sorted(EXAMPLES * 3), [])
    with pytest.warns(tokenlane.TokenlaneWarning, match="training ends early"):
        again = train(data(), tmp_path, steps=10**9, resume=len(run.updates))
    assert not again.updates
    if whole:
        train(data(), tmp_path, epochs=3)  # As was asked, so with no warning.


@BOTH
@pytest.mark.parametrize("skipped", [1, 2])
def test_a_callback_excludes_and_skips_and_the_save_has_it(examples, tmp_path, train, skipped):
    def after(updates):
        if updates == 1:
            data.exclude([("a.parquet", 0)])
            data.skip(skipped)

    plain = [
        firsts(it) for it in itertools.islice(data_of(examples, whole_epochs=True).stream(), 10)
    ]
    later = [n for it in plain[3 + skipped :] for n in it if n != 1]
    run = train(data := data_of(examples), tmp_path, after=after)
    assert (run.seen()[12:], run.pending, data.step) == (later, [], 10)
    cut = 1 if train is under_transformers else 2  # Lightning's saver comes before the module.
    again = train(data_of(examples), tmp_path, resume=cut)
    assert again.updates == run.updates[cut:]


@BOTH
def test_what_is_excluded_before_a_resume_holds(examples, tmp_path, train):
    train(data_of(examples), tmp_path, epochs=1)
    data = data_of(examples)
    data.exclude([("a.parquet", 0)])
    assert sorted(train(data, tmp_path, resume=2).seen()) == EXAMPLES[1:]


def test_what_the_trainer_has_read_ahead_stays_as_it_was(examples, tmp_path, monkeypatch):
    class Early(transformers.TrainerCallback):
        def on_substep_end(self, args, state, control, **_):
            data.exclude(files=["a.parquet"])
            data.skip(1)
            control.should_training_stop = state.global_step == 1

    data, made, to_bytes = data_of(examples, whole_epochs=False), [], Checkpoint.to_bytes
    monkeypatch.setattr(Checkpoint, "to_bytes", lambda it: made.append(it) or to_bytes(it))
    options = ARGUMENTS | {"gradient_accumulation_steps": 2, "max_steps": 9}
    arguments = transformers.TrainingArguments(tmp_path, **options)
    Trainer(llama(), arguments, train_dataset=data, callbacks=[Early]).train()
    assert [it.step for it in made] == [3]  # Only at the end.
    assert [bool(data.documents(step)) for step in range(4)] == [True, True, False, False]
    assert [it.step for it in itertools.islice(data.stream(), 3)] == [3, 4, 6]


class OfMeans(transformers.LlamaForCausalLM):
    accepts_loss_kwargs = False


@ALL
def test_an_update_of_only_padding_changes_nothing(examples, tmp_path, train):
    data = data_of(examples)
    data.exclude(files=["a.parquet"])
    run = train(data, tmp_path, steps=1)
    assert set(run.losses) == {0}
    assert torch.equal(run.weights, llama().lm_head.weight)


def test_a_mean_of_batches_leaves_out_those_of_only_padding(examples, tmp_path):
    model, data = llama(), data_of(examples)
    model.__class__ = OfMeans
    data.exclude(data.documents(1))
    with torch.no_grad():
        means = [model(**it).loss.item() for it in itertools.islice(data_of(examples), 0, 3, 2)]
    run = under_transformers(data, tmp_path, steps=1, model=model)
    assert run.losses == [pytest.approx(sum(means) / 2)]
    assert run.weights.isfinite().all()


def as_a_rank(examples, folder):
    """The last step of each epoch has one example, so the second rank's batch is all filler."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        runs = [
            train(data_of(capped(examples)), folder / train.__name__, steps=99, resume=1)
            for train in (under_transformers, under_trl, under_lightning)
        ]
    words = sum("training ends early" in str(it.message) for it in said)
    return words, [(it.updates, it.weights.tolist()) for it in runs]


def three_epochs(examples, folder):
    trains = (under_transformers, under_trl, under_lightning)
    return [train(data_of(examples), folder / train.__name__, epochs=3).seen() for train in trains]


@pytest.mark.full
def test_two_ranks_train_on_each_example_three_times(examples, tmp_path):
    for first, second in zip(*on_ranks(2, three_epochs, examples, tmp_path), strict=True):
        assert sorted(first + second) == sorted(EXAMPLES * 3)


def capped(examples):
    return tokenlane.Source(examples, max_epochs=2)


@pytest.mark.full
def test_from_one_rank_to_two_the_updates_and_weights_are_the_same(examples, tmp_path):
    trains = (under_transformers, under_trl, under_lightning)
    runs = [train(data_of(capped(examples)), tmp_path / train.__name__) for train in trains]
    (words, first), (words_too, second) = on_ranks(2, as_a_rank, examples, tmp_path)
    assert (words, words_too) == (3, 0)  # The first rank speaks for all.
    for run, (updates, weights), (others, _) in zip(runs, first, second, strict=True):
        joined = [sorted(a + b) for a, b in zip(updates, others, strict=True)]
        assert joined == [sorted(it) for it in run.updates[1:]]
        torch.testing.assert_close(torch.tensor(weights), run.weights)
