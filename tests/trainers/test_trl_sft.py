"""SFTTrainer gives the losses that TRL gives on the same examples, padded."""

import itertools
import json
import random

import pytest
from trainer_kit import VOCAB, on_ranks
from trl_kit import ARGUMENTS, datasets, llama, logged, ours, tokenizer, trl

import making
import needs
import tokenlane


def examples(count=40):
    """Each starts with its own number, and its first half is a prompt."""
    rng = random.Random(0)
    ids = [[n + 1, *rng.choices(range(1, VOCAB), k=rng.randint(2, 9))] for n in range(count)]
    labels = [[-100] * (len(it) // 2) + it[len(it) // 2 :] for it in ids]
    return {"input_ids": ids, "labels": labels}


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    making.write(folder / "a.parquet", examples())
    return folder


def packed(chats, **settings):
    usual = {"format": "transformers", "packing": "best_fit"}
    return tokenlane.torch.Dataset(chats, 16, global_batch_size=6, lanes=1, **usual | settings)


def trainer_for(data, folder, kind=ours.SFTTrainer, held_out=None, **arguments):
    arguments = trl.SFTConfig(folder, **ARGUMENTS | arguments)
    return kind(llama(), arguments, None, data, held_out, tokenizer())


def examples_in(item):
    firsts = item["input_ids"].flatten()[item["cu_seq_lens_q"][:-1]].tolist()
    return [first - 1 for first in firsts if first]


def trl_on_batches(batches, folder, **arguments):
    """TRL's own trainer, preparation and collator, made to take those examples in each batch."""
    whole = datasets.Dataset.from_dict(examples())
    trainer = trainer_for(whole, folder, trl.SFTTrainer, whole, **arguments)
    collated = [trainer.data_collator([trainer.train_dataset[n] for n in it]) for it in batches]
    trainer.get_train_dataloader = lambda: collated
    return trainer


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [({}, {}), ({"flatten": True}, {"gradient_accumulation_steps": 2, "loss_type": "dft"})],
    ids=["plain", "flat-accumulated-dft"],
)
def test_training_and_evaluation_give_trls_own_losses(chats, tmp_path, settings, arguments):
    batches = [examples_in(it) for it in itertools.islice(packed(chats).stream(), 8)]
    theirs = trl_on_batches(batches, tmp_path, max_steps=4, **arguments)
    data, held_out = packed(chats, **settings), packed(chats, repeat=False, **settings)
    trainer = trainer_for(data, tmp_path, held_out=held_out, max_steps=4, **arguments)
    assert data.step == 0
    theirs.train(), trainer.train()
    keys = ("loss", "grad_norm", "entropy", "mean_token_accuracy")
    assert logged(trainer, *keys) == pytest.approx(logged(theirs, *keys), rel=1e-4)
    theirs.args.per_device_eval_batch_size = 40  # In one batch, its loss is the mean over targets.
    expected = pytest.approx(theirs.evaluate()["eval_loss"], rel=1e-4)
    assert trainer.evaluate()["eval_loss"] == expected
    assert trainer.evaluate({"again": held_out})["eval_again_loss"] == expected


def run(chats, folder, resume=None):
    trainer = trainer_for(packed(chats), folder, max_steps=5, save_strategy="steps", save_steps=2)
    trainer.train(resume and str(folder / f"checkpoint-{resume}"))
    return [*logged(trainer, "loss"), trainer.evaluate(packed(chats, repeat=False))["eval_loss"]]


def test_a_resumed_run_has_the_same_losses(chats, tmp_path):
    assert run(chats, tmp_path) == pytest.approx(run(chats, tmp_path, 2))


@pytest.mark.full
def test_a_run_goes_from_one_rank_to_two(chats, tmp_path):
    expected = pytest.approx(run(chats, tmp_path), rel=1e-4)
    assert on_ranks(2, run, chats, tmp_path, 2) == [expected] * 2


@pytest.mark.parametrize(
    "setting",
    [
        *({name: True} for name in ("packing", "eval_packing", "padding_free", "shuffle_dataset")),
        *({name: True} for name in ("assistant_only_loss", "completion_only_loss")),
        {"completion_only_loss": False},
        {"dataset_text_field": "body"},
        {"max_length": 8},
        {"pad_to_multiple_of": 64},
    ],
    ids=str,
)
def test_a_setting_for_trls_own_preparation_is_refused(chats, tmp_path, setting):
    [(name, value)] = setting.items()
    with pytest.raises(tokenlane.ConfigError, match=f"{name}={value!r} cannot apply"):
        trainer_for(packed(chats), tmp_path, **setting)


def test_settings_that_the_dataset_meets_are_taken(chats, tmp_path):
    met = {"max_length": 16, "pad_to_multiple_of": 8}
    skip = {"dataset_kwargs": {"skip_prepare_dataset": True}}
    trainer = trainer_for(packed(chats), tmp_path, max_steps=1, **met, **skip)
    assert trainer.train().global_step == 1
    assert trainer.evaluate(packed(chats, repeat=False))["eval_loss"] > 0


def test_what_does_not_fit_is_pointed_out(chats, tmp_path):
    with pytest.raises(tokenlane.ConfigError, match='format="transformers"'):
        trainer_for(packed(chats, format="plain", extra_columns=[]), tmp_path)
    given = {"args": trl.SFTConfig(tmp_path, **ARGUMENTS), "processing_class": tokenizer()}
    with pytest.raises(tokenlane.ConfigError, match="formatting_func"):
        ours.SFTTrainer(llama(), train_dataset=packed(chats), formatting_func=str, **given)
    trainer = ours.SFTTrainer(llama(), train_dataset=packed(chats), data_collator=list, **given)
    with pytest.raises(tokenlane.ConfigError, match="data_collator would not run"):
        trainer.get_train_dataloader()


@pytest.mark.parametrize("masks", [False, True])
def test_a_collator_is_refused_only_if_it_does_more_than_the_dataset(chats, tmp_path, masks):
    words, arguments = tokenizer(), trl.SFTConfig(tmp_path, max_steps=1, **ARGUMENTS)
    words.mask_token = "1"
    collator = needs.module("transformers").DataCollatorForLanguageModeling(words, mlm=masks)
    trainer = ours.SFTTrainer(llama(), arguments, collator, packed(chats), None, words)
    if masks:
        with pytest.raises(tokenlane.ConfigError, match=r"data_collator.*masked_lm"):
            trainer.train()
    else:
        assert trainer.train().global_step == 1


def test_shards_of_another_tokenizer_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text("1 2 3\n" * 9)
    tokenizer().save_pretrained(tmp_path / "same")
    other = json.loads((tmp_path / "same/tokenizer.json").read_text())
    other["model"]["vocab"] |= {"1": 2, "2": 1}
    (tmp_path / "other.json").write_text(json.dumps(other))

    def train(name):
        out, quick = tmp_path / f"{name} shards", {"workers": 1, "progress": False}
        tokenlane.tokenize(tmp_path / "a.txt", out, tokenizer=tmp_path / name, eos=0, **quick)
        data = tokenlane.torch.Dataset(out, 8, 2, format="transformers")
        return trainer_for(data, tmp_path / "run", max_steps=1).train()

    assert train("same").global_step == 1
    with pytest.raises(tokenlane.ConfigError, match="another tokenizer than the trainer's"):
        train("other.json")


def test_other_datasets_are_handled_as_by_trl(tmp_path):
    data = datasets.Dataset.from_dict({"text": ["1 2 3 ", "4 5 "]})
    both = [
        trainer_for(data, tmp_path, kind, max_steps=1) for kind in (ours.SFTTrainer, trl.SFTTrainer)
    ]
    assert both[0].train().training_loss == both[1].train().training_loss
