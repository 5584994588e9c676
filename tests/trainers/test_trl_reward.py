"""RewardTrainer gives the losses that TRL gives on the same pairs, and drops none unasked."""

import random
import re

import pytest
from trainer_kit import VOCAB, on_ranks
from trl_kit import ARGUMENTS, datasets, llama, logged, ours, tokenizer, transformers, trl

import making
import tokenlane

PAIRS, STEP = 15, 6  # On three ranks, an epoch's last step has two pairs, one and none.
METRICS = ("loss", "grad_norm", "min_reward", "mean_reward")


def pairs():
    rng = random.Random(0)

    def column(least):
        return [rng.choices(range(1, VOCAB), k=rng.randint(least, 6)) for _ in range(PAIRS)]

    return {"prompt_ids": column(0), "chosen_ids": column(1), "rejected_ids": column(1)}


def joined(**more):
    """As TRL stores them once they are tokenized."""
    prompts, *completions = pairs().values()
    lists = [[one + other for one, other in zip(prompts, it, strict=True)] for it in completions]
    return dict(zip(("chosen_ids", "rejected_ids"), lists, strict=True)) | more


def table(source, **settings):
    return ours.preference_dataset(source, global_batch_size=STEP, shuffle=False, **settings)


def trainer_for(data, folder, kind=ours.RewardTrainer, **arguments):
    model = llama(kind=transformers.LlamaForSequenceClassification, num_labels=1)
    arguments = trl.RewardConfig(folder, **ARGUMENTS | {"num_train_epochs": 2} | arguments)
    return kind(model, arguments, None, data, data, tokenizer())


def results(trainer, resume=None):
    trainer.train(resume)
    return [*logged(trainer, *METRICS), trainer.evaluate()["eval_loss"]]


def trls_results(columns, folder, **arguments):
    sizes = {"per_device_train_batch_size": STEP, "per_device_eval_batch_size": PAIRS}
    arguments |= {"train_sampling_strategy": "sequential", **sizes}
    data = datasets.Dataset.from_dict(columns)
    found = results(trainer_for(data, folder, trl.RewardTrainer, **arguments))
    return pytest.approx(found, rel=1e-4, abs=1e-6)


def run(folder, resume=None):
    trainer = trainer_for(table(folder / "a.parquet"), folder, save_strategy="steps", save_steps=2)
    return results(trainer, resume and str(folder / f"checkpoint-{resume}"))


def test_training_evaluation_and_a_resume_give_trls_own_results(tmp_path):
    making.write(tmp_path / "a.parquet", pairs(), row_group_size=4)
    assert [] in pairs()["prompt_ids"]
    assert run(tmp_path) == run(tmp_path, 2) == trls_results(joined(), tmp_path)


def test_pairs_with_no_prompt_and_with_margins_count_as_in_trl(tmp_path):
    columns = joined(margin=[n / 4 for n in range(PAIRS)])
    making.write(tmp_path / "a.parquet", columns)
    found = results(trainer_for(table(tmp_path / "a.parquet"), tmp_path))
    assert found == trls_results(columns, tmp_path)


def test_a_margin_that_only_some_sources_have_is_in_the_way_of_a_reward_model_alone(tmp_path):
    making.write(tmp_path / "a.parquet", joined(margin=[1.0] * PAIRS))
    making.write(tmp_path / "b.parquet", joined())
    data = table({it: tmp_path / f"{it}.parquet" for it in "ab"})
    assert sum(it.real_rows for it in data) == 2 * PAIRS
    with pytest.raises(tokenlane.ConfigError, match="only some have a margin"):
        trainer_for(data, tmp_path)


@pytest.mark.full
def test_a_run_goes_from_one_rank_to_three_of_which_one_gets_only_filler(tmp_path):
    making.write(tmp_path / "a.parquet", pairs(), row_group_size=4)
    expected = pytest.approx(run(tmp_path), rel=1e-3, abs=1e-5)
    assert on_ranks(3, run, tmp_path, 2) == [expected] * 3


def test_a_step_whose_pairs_are_all_excluded_changes_no_weight(tmp_path):
    making.write(tmp_path / "a.parquet", pairs())
    data = table(tmp_path / "a.parquet", repeat=True)
    data.exclude(data.documents(0))
    trainer = trainer_for(data, tmp_path, max_steps=2)
    trainer.train()
    first, second = zip(logged(trainer, "loss"), logged(trainer, "grad_norm"), strict=True)
    assert first == (0, 0) < second


def test_pairs_that_trl_would_drop_are_refused_with_the_condition_that_drops_them(tmp_path):
    making.write(path := tmp_path / "a.parquet", pairs())
    long = sum(max(map(len, it)) > 8 for it in zip(*joined().values(), strict=True))
    with pytest.raises(tokenlane.ConfigError, match=f"max_length=8 drops {long} of 15") as refusal:
        trainer_for(table(path), tmp_path, max_length=8)
    source = tokenlane.Source(path, where=re.search('where="(.*)"', str(refusal.value))[1])
    found = results(trainer_for(table(source), tmp_path, max_length=8))
    assert found == trls_results(joined(), tmp_path, max_length=8)
