"""DPOTrainer gives the losses that TRL gives on the same pairs, and cuts none without a word."""

import random

import pytest
from trainer_kit import VOCAB, dataset, on_ranks
from trl_kit import ARGUMENTS, datasets, llama, logged, ours, tokenizer, trl

import making
import tokenlane

PAIRS, STEP = 15, 6  # On three ranks, an epoch's last step has two pairs, one and none.
METRICS = ("loss", "grad_norm", "rewards/margins", "logps/chosen", "entropy", "logits/rejected")


def pairs():
    """Completions end with id 0, which is EOS and padding too."""
    rng = random.Random(0)

    def column(end):
        return [rng.choices(range(1, VOCAB), k=rng.randint(1, 6)) + end for _ in range(PAIRS)]

    return {"prompt_ids": column([]), "chosen_ids": column([0]), "rejected_ids": column([0])}


def as_text():
    def text(name, ids):
        return " ".join(map(str, ids)) + " " * (name == "prompt_ids")

    columns = {name[:-4]: [text(name, it) for it in rows] for name, rows in pairs().items()}
    return datasets.Dataset.from_dict(columns)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    making.write(folder / "a.parquet", pairs(), row_group_size=4)
    return folder


def table(stored, **settings):
    return ours.preference_dataset(stored, global_batch_size=STEP, shuffle=False, **settings)


def trainer_for(data, folder, kind=ours.DPOTrainer, held_out=None, **arguments):
    arguments = trl.DPOConfig(folder, **ARGUMENTS | arguments)
    return kind(llama(), llama(seed=1), arguments, None, data, held_out, tokenizer())


def results(trainer, resume=None):
    trainer.train(resume)
    evaluated = trainer.evaluate()
    return [*logged(trainer, *METRICS), evaluated["eval_loss"], evaluated["eval_rewards/margins"]]


def trls_results(folder, **arguments):
    sizes = {"per_device_train_batch_size": STEP, "per_device_eval_batch_size": STEP}
    arguments |= {"train_sampling_strategy": "sequential", **sizes}
    trainer = trainer_for(as_text(), folder, trl.DPOTrainer, as_text(), **arguments)
    return pytest.approx(results(trainer), rel=1e-3, abs=1e-5)


def run(stored, folder, resume=None):
    arguments = {"num_train_epochs": 2, "save_strategy": "steps", "save_steps": 2}
    trainer = trainer_for(table(stored), folder, held_out=table(stored, repeat=False), **arguments)
    found = results(trainer, resume and str(folder / f"checkpoint-{resume}"))
    assert len(trainer.predict(trainer.eval_dataset).predictions) == 2 * PAIRS
    return found


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:`return_outputs")
def test_training_evaluation_and_a_resume_give_trls_own_results(stored, tmp_path):
    expected = trls_results(tmp_path, num_train_epochs=2)
    assert run(stored, tmp_path) == expected
    assert run(stored, tmp_path, 2) == expected


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:`return_outputs")
def test_a_run_goes_from_one_rank_to_three_of_which_one_gets_only_filler(stored, tmp_path):
    expected = pytest.approx(run(stored, tmp_path), rel=1e-3, abs=1e-5)
    assert on_ranks(3, run, stored, tmp_path, 2) == [expected] * 3


def test_any_table_of_the_three_columns_will_do(tmp_path):
    named = {f"{name[:-4]}_tokens": rows for name, rows in sorted(pairs().items())}
    making.write(tmp_path / "a.parquet", named)
    columns = dict.fromkeys(named, tokenlane.Column(9, padding=5))
    settings = {"shuffle": False, "mask_name": "has_{}"}
    data, held_out = (
        tokenlane.torch.TableDataset(tmp_path / "a.parquet", columns, STEP, **settings, **more)
        for more in ({"row_mask": "real"}, {"repeat": False})
    )
    arguments = {"max_steps": 1, "gradient_accumulation_steps": 3, "loss_type": ["ipo", "sft"]}
    arguments["learning_rate"] = 0.001
    trainer = trainer_for(data, tmp_path, held_out=held_out, **arguments)
    assert results(trainer) == trls_results(tmp_path, **arguments)


def test_max_length_cuts_as_in_trl_unless_it_is_the_default(stored, tmp_path, monkeypatch):
    whole = [len(p) + max(len(c), len(r)) for p, c, r in zip(*pairs().values(), strict=True)]
    message = f"cuts {sum(it > 8 for it in whole)} of 15 pairs.* has {max(whole)} tokens"
    held_out, arguments = table(stored, repeat=False), {"max_length": 8, "max_steps": 1}
    found = results(trainer_for(table(stored), tmp_path, held_out=held_out, **arguments))
    assert found == trls_results(tmp_path, **arguments)
    with pytest.raises(tokenlane.ConfigError, match=r"max_length=3 .* leaves no token"):
        trainer_for(table(stored), tmp_path, max_length=3)
    monkeypatch.setattr(trl.DPOConfig, "max_length", 8)
    with pytest.raises(tokenlane.ConfigError, match=message):
        trainer_for(table(stored), tmp_path, **arguments).train()


def test_a_column_that_would_cut_rows_is_refused(stored, tmp_path):
    data = tokenlane.torch.TableDataset(stored, dict.fromkeys(pairs(), tokenlane.Column(6)), 2)
    with pytest.raises(tokenlane.ConfigError, match=r'"chosen_ids" has length=6.* length=7'):
        trainer_for(data, tmp_path)


@pytest.mark.parametrize(
    ("row", "message"),
    [([], "empty or null in 1 of 15"), (None, "empty or null in 1 of 15"), ([1, None], "null")],
)
def test_a_pair_that_lacks_tokens_is_refused(tmp_path, row, message):
    columns = pairs()
    columns["rejected_ids"][3] = row
    making.write(tmp_path / "a.parquet", columns)
    with pytest.raises(tokenlane.DataError, match=message):
        trainer_for(table(tmp_path / "a.parquet"), tmp_path, max_steps=1).train()


def test_what_does_not_fit_is_refused(stored, corpus, tmp_path):
    for data, held_out in ((table(stored), None), (as_text(), table(stored, repeat=False))):
        with pytest.raises(tokenlane.ConfigError, match="precompute_ref_log_probs=True cannot"):
            trainer_for(data, tmp_path, held_out=held_out, precompute_ref_log_probs=True)
    with pytest.raises(tokenlane.ConfigError, match="preference_dataset"):
        trainer_for(dataset(corpus), tmp_path)
    for columns in (["prompt_ids", "chosen_ids"], ["prompt_ids", "chosen_ids", "chosen_ids"]):
        with pytest.raises(tokenlane.ConfigError, match="give three lists"):
            table(stored, columns=columns)
    as_text().to_parquet(tmp_path / "text.parquet")
    with pytest.raises(tokenlane.DataError, match="prompt"):
        table(tmp_path / "text.parquet")


def test_completions_that_repeat_their_prompts_are_refused(tmp_path):
    columns = pairs()
    for name in ("chosen_ids", "rejected_ids"):
        columns[name] = [a + b for a, b in zip(columns["prompt_ids"], columns[name], strict=True)]
    making.write(tmp_path / "pairs/a.parquet", columns)
    with pytest.raises(tokenlane.ConfigError, match="begins with its whole prompt"):
        trainer_for(table(tmp_path / "pairs"), tmp_path / "run", max_steps=1).train()
