"""Accelerate, and the models and Trainer of transformers."""

import functools
import itertools
import json

import pytest
from trainer_kit import (
    SETTINGS,
    VOCAB,
    dataset,
    joined,
    on_ranks,
    reference,
    refused,
    rows,
    torch,
)

import needs
import tokenlane

accelerate = needs.module("accelerate")
transformers = needs.module("transformers")
Trainer = needs.module("tokenlane.torch.transformers").Trainer

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork", "ignore:.*pin_memory", "ignore:packed documents see"
)


def llama(**config):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=VOCAB, num_attention_heads=2, **sizes, **config)
    return transformers.LlamaForCausalLM(config)


@pytest.mark.parametrize("flatten", [False, True])
@torch.no_grad()
def test_a_model_treats_packed_pieces_as_if_each_came_alone(corpus, flatten):
    model = llama(initializer_range=1.0).eval()
    settings = {"seq_len": 29, "packing": "best_fit", "include": ["lengths"]}
    item = next(iter(dataset(corpus, format="transformers", flatten=flatten, **settings)))
    assert item.pop("lengths").min() < 29  # There is padding, too.
    tokens = item["input_ids"].flatten().long()
    pieces = [tokens[None, a:b] for a, b in itertools.pairwise(item["cu_seq_lens_q"])]
    alone = [model(it, labels=it, num_items_in_batch=1).loss for it in pieces if it.all()]
    assert model(**item, num_items_in_batch=1).loss.item() == pytest.approx(sum(alone), rel=1e-4)


# Accelerate


def accelerated(corpus, folder, resume):
    accelerator = accelerate.Accelerator(cpu=True)
    data = accelerator.prepare(dataset(corpus, device=accelerator.device))
    accelerator.register_for_checkpointing(data)
    if resume:
        accelerator.load_state(folder)
    found = rows(data, 3)
    if not resume:
        accelerator.save_state(folder)
    return found


def test_accelerate_saves_and_resumes_the_dataset_itself(corpus, stream, tmp_path):
    assert accelerated(corpus, tmp_path, False) + accelerated(corpus, tmp_path, True) == stream[:6]


def prepare_dataloaders(corpus):
    for dispatch, stateful, workers in itertools.product([None, False], [False, True], [0, 1]):
        config = accelerate.DataLoaderConfiguration(
            dispatch_batches=dispatch, use_stateful_dataloader=stateful
        )
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
        reader = torch.utils.data.DataLoader(dataset(corpus), batch_size=None, num_workers=workers)
        with refused(tokenlane.ConfigError, match="Iterate over a tokenlane.torch.Dataset"):
            next(iter(accelerator.prepare(reader)))


def test_a_dataloader_that_accelerate_would_share_out_again_is_refused(corpus):
    prepare_dataloaders(corpus)


@pytest.mark.full
def test_accelerate_goes_from_two_ranks_to_three(corpus, stream, tmp_path):
    head = joined(on_ranks(2, accelerated, corpus, tmp_path, False))
    tail = joined(on_ranks(3, accelerated, corpus, tmp_path, True))
    assert head + tail == [sorted(step) for step in stream[:6]]
    on_ranks(2, prepare_dataloaders, corpus)


class OwnWrapper(torch.utils.data.IterableDataset):
    def __init__(self, make, early):
        self.make, self.made = make, make() if early else None

    def __iter__(self):
        for batch in self.make() if self.made is None else self.made:
            yield torch.tensor(batch.sequence_ids)


def prepare_own_wrappers(corpus):
    """A loader that would be shared out again, or read ahead of its checkpoint, is refused."""

    def read(early, workers, **settings):
        loader = functools.partial(tokenlane.Loader, corpus, **SETTINGS, **settings)
        reader = torch.utils.data.DataLoader(OwnWrapper(loader, early), **workers)
        return [it.flatten().tolist() for it in accelerator.prepare(reader)]

    config = accelerate.DataLoaderConfiguration(dispatch_batches=False)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
    spawned = {"num_workers": 1, "multiprocessing_context": "spawn"}
    for early, workers in [
        *itertools.product([False, True], [{}, {"num_workers": 1}]),
        (0, spawned),
    ]:
        with refused(tokenlane.ConfigError, match="tokenlane.torch.Dataset"):
            read(early, workers, batch_size=2)
    with refused(tokenlane.ConfigError, match="read ahead of the checkpoint"):
        read(True, {}, batch_size=2, world_size=1)
    return read(True, {}, batch_size=2, world_size=1, repeat=False)


@pytest.mark.full
def test_a_loader_that_accelerate_shares_out_gives_each_sequence_once_or_is_refused(corpus):
    steps = [list(range(first, first + 4)) for first in range(0, 44, 4)]
    assert joined(on_ranks(2, prepare_own_wrappers, corpus)) == steps


def test_workers_that_accelerate_shares_out_must_read_for_all_ranks(corpus):
    def read(world_size):
        def loader():
            rank = torch.utils.data.get_worker_info().id
            return tokenlane.Loader(corpus, 8, 1, rank=rank, world_size=world_size, repeat=False)

        shard = accelerate.data_loader.IterableDatasetShard(OwnWrapper(loader, False), 1, False, 2)
        return list(torch.utils.data.DataLoader(shard, num_workers=2))

    assert len(read(2)) == 44 // 2
    with refused(tokenlane.ConfigError, match="Accelerate has wrapped"):
        read(4)


def under_accelerates_parallelism(corpus, folder):
    trainer = trainer_for(dataset(corpus, format="transformers"), folder)

    def split(**sizes):  # Accelerate takes this setting only on GPUs.
        trainer.accelerator.state.parallelism_config = accelerate.ParallelismConfig(**sizes)

    split(sp_size=2)
    assert dataset(corpus).world_size == 2
    with refused(tokenlane.ConfigError, match="Ulysses"):
        trainer.train()
    split(cp_size=2)
    for read in (trainer.train, lambda: rows(dataset(corpus, format="transformers"))):
        with refused(tokenlane.ConfigError, match="attend to each other"):
            read()
    assert rows(dataset(corpus, format="transformers", packing="rows", truncate=True), 1)
    found = [rows(dataset(corpus))]
    split(tp_size=2)
    with refused(tokenlane.ConfigError, match="data-parallel rank 0 of 1"):
        rows(dataset(corpus, rank=torch.distributed.get_rank(), world_size=2))
    assert tokenlane.LengthSampler(tokenlane.Windows([[1, 2]] * 4, 8), 1).world_size == 1
    return [*found, rows(dataset(corpus))]


@pytest.mark.full
def test_accelerates_peers_get_equal_batches_or_are_refused(corpus, stream, tmp_path):
    assert on_ranks(2, under_accelerates_parallelism, corpus, tmp_path) == [[stream[:8]] * 2] * 2


# The Trainer


def trainer_for(data, folder, kind=Trainer, collator=None, **arguments):
    arguments = {"save_steps": 1, "logging_steps": 1, "learning_rate": 0.01, **arguments}
    arguments = transformers.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **arguments)
    model, seen = llama(), []
    model.register_forward_pre_hook(
        lambda model, _, inputs: seen.append(inputs["input_ids"].tolist()), with_kwargs=True
    )
    trainer = kind(model, arguments, data_collator=collator, train_dataset=data)
    trainer.seen = seen
    return trainer


def train(corpus, folder, resume=None, **arguments):
    """The batches, and each update's loss and epoch."""
    trainer = trainer_for(dataset(corpus, format="transformers"), folder, **arguments)
    trainer.train(resume and str(folder / f"checkpoint-{resume}"))
    assert not trainer.args.ignore_data_skip
    logs = [it for it in trainer.state.log_history if "loss" in it]
    return trainer.seen, [it["loss"] for it in logs], [it["epoch"] for it in logs]


LIMITS = [{"num_train_epochs": 2}, pytest.param({"max_steps": 6}, marks=pytest.mark.full)]


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_the_trainer_resumes_with_the_same_batches_and_losses(corpus, tmp_path, limit):
    is_whole = "num_train_epochs" in limit
    stream, steps = reference(corpus, whole_epochs=is_whole), 8 if is_whole else 9
    ends = [3, 6, steps, steps + 3, steps + 6, 2 * steps]  # Of the updates.
    seen, losses, epochs = train(corpus, tmp_path, gradient_accumulation_steps=3, **limit)
    assert (seen, epochs) == (stream[: ends[-1]], pytest.approx([it / steps for it in ends]))
    for cut in (2, 3, 4):
        again = train(corpus, tmp_path, cut, gradient_accumulation_steps=3, **limit)
        assert again == (seen[ends[cut - 1] :], pytest.approx(losses), epochs)


class Counting(torch.nn.Module):
    """It has a weight for each step, which counts how often that step's batch got into it."""

    def __init__(self):
        super().__init__()
        self.counts = torch.nn.Parameter(torch.zeros(20))

    def forward(self, input_ids, step):
        return {"loss": -2 * self.counts[step]}

    def trained(self):
        return [step for step, n in enumerate(self.counts.round().tolist()) for _ in range(int(n))]


def counting_trainer(corpus, folder, callback=None, **arguments):
    plain = {
        "optim": "sgd",
        "learning_rate": 1,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0,
    }
    steps = {"max_steps": 6, "gradient_accumulation_steps": 2, "logging_steps": 1}
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, **plain, **steps, **arguments
    )
    data = dataset(corpus, include=["step"])
    return Trainer(Counting(), arguments, train_dataset=data, callbacks=callback and [callback])


def at_hook(hook, call, act):
    calls, callback = itertools.count(), transformers.TrainerCallback()
    setattr(callback, hook, lambda *args, **kwargs: act() if next(calls) == call else None)
    return callback


IN_A_STEP = ["on_step_begin", "on_substep_end", "on_pre_optimizer_step", "on_optimizer_step"]
HOOKS = [(it, 2) for it in (*IN_A_STEP, "on_step_end", "on_log")]
HOOKS += [("on_train_begin", 0), ("on_epoch_begin", 1), ("on_epoch_end", 0)]


@pytest.mark.full
@pytest.mark.parametrize(("hook", "call"), HOOKS)
def test_a_save_from_any_hook_trains_on_each_batch_once(corpus, tmp_path, hook, call):
    def save_and_fail():
        first._save_checkpoint(first.model, None)
        raise InterruptedError

    first = counting_trainer(corpus, tmp_path, at_hook(hook, call, save_and_fail))
    with pytest.raises(InterruptedError):
        first.train()
    assert first.model.trained() == list(range(first.train_dataset.step))
    (second := counting_trainer(corpus, tmp_path)).train(resume_from_checkpoint=True)
    # The Trainer has not counted its update yet at that hook, so it makes one more.
    assert second.model.trained() == list(range(14 if hook == "on_optimizer_step" else 12))


@pytest.mark.parametrize("hook", [*IN_A_STEP, "on_step_end"])
def test_a_save_on_sigterm_trains_on_each_batch_once(corpus, tmp_path, hook):
    def request():
        [it] = [it for it in first.callback_handler.callbacks if hasattr(it, "jit_manager")]
        it.jit_manager.is_checkpoint_requested = True

    first = counting_trainer(
        corpus, tmp_path, at_hook(hook, 2, request), enable_jit_checkpoint=True
    )
    assert first.train().global_step == 3
    (second := counting_trainer(corpus, tmp_path)).train(resume_from_checkpoint=True)
    assert second.model.trained() == list(range(12))


def test_a_checkpoint_without_the_datasets_state_needs_a_seek(corpus, stream, tmp_path):
    train(corpus, tmp_path, max_steps=2)
    path = tmp_path / "checkpoint-1" / "trainer_state.json"
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["tokenlane"]
    path.write_text(json.dumps(state))

    trainer = trainer_for(data := dataset(corpus, format="transformers"), tmp_path, max_steps=2)
    with refused(tokenlane.CheckpointError, match=r"dataset.seek\(1\)"):
        trainer.train(str(path.parent))
    data.seek(1)
    trainer.train(str(path.parent))
    assert trainer.seen == stream[1:2]


def evaluate(corpus, folder):
    data, trainer = dataset(corpus, format="transformers", repeat=False), trainer_for(None, folder)
    loss = trainer.evaluate(data)["eval_loss"]
    assert trainer.seen == rows(data)
    return loss


def test_the_trainer_evaluates_and_predicts_on_a_single_pass(corpus, tmp_path):
    assert evaluate(corpus, tmp_path) == pytest.approx(5.3, abs=0.1)  # The log of VOCAB.
    data = dataset(corpus, format="transformers", repeat=False)
    assert trainer_for(None, tmp_path).predict(data).predictions.shape == (44, 8, VOCAB)


def test_the_trainer_takes_other_datasets_as_usual(tmp_path):
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 2
    trainer = trainer_for(data, tmp_path, max_steps=1, save_strategy="no")
    trainer.train()
    assert trainer.seen == [[[1, 2, 3]] * 2]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_plain_trainer_says_what_to_use(corpus, tmp_path, workers):
    data = dataset(corpus, format="transformers")
    trainer = trainer_for(data, tmp_path, transformers.Trainer, dataloader_num_workers=workers)
    with refused(tokenlane.ConfigError, match=r"tokenlane\.torch\.transformers\.Trainer"):
        trainer.train()


def test_the_trainer_points_out_what_does_not_fit(corpus, tmp_path):
    with refused(tokenlane.ConfigError, match="world_size=2 and the Trainer 1"):
        trainer_for(dataset(corpus, rank=0, world_size=2), tmp_path).train()
    with refused(tokenlane.ConfigError, match="data_collator would not run"):
        trainer_for(dataset(corpus), tmp_path, collator=lambda it: it).get_train_dataloader()


def train_as_a_rank(corpus, folder, resume):
    return *train(corpus, folder, resume, max_steps=10)[:2], evaluate(corpus, folder)


@pytest.mark.full
def test_the_trainer_goes_from_two_ranks_to_three(corpus, stream, tmp_path):
    expected = [sorted(step) for step in stream[:10]]
    before = on_ranks(2, train_as_a_rank, corpus, tmp_path, None)
    after = on_ranks(3, train_as_a_rank, corpus, tmp_path, 4)
    assert joined(it[0] for it in before) == expected
    assert joined(it[0] for it in after) == expected[4:]
    assert after[0][1] == pytest.approx(before[0][1], rel=1e-4)
    assert after[0][2] == pytest.approx(before[0][2], rel=1e-5)


def test_the_trainer_refuses_shifted_labels_and_an_evaluation_that_would_lose_exclusions(
    corpus, tmp_path
):
    args = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[])
    with pytest.raises(tokenlane.ConfigError, match="shift its labels again"):
        Trainer(llama(), args, train_dataset=dataset(corpus, format="shifted")).train()
    data = dataset(corpus, format="transformers")
    data.exclude(data.documents(0)[:1])
    with pytest.raises(tokenlane.ConfigError, match="repeat=False"):
        Trainer(llama(), args, train_dataset=data).evaluate(data)
