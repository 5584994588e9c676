"""GRPOTrainer gets the prompts that TRL's own sampler would give it, and resumes exactly."""

import pytest
from trainer_kit import on_ranks
from trl_kit import ARGUMENTS, TEMPLATE, datasets, llama, logged, ours, tokenizer, transformers, trl

import making
import tokenlane
from tokenlane import Column

ROWS, PROMPTS = 7, 2  # An epoch has three generations, and leaves a prompt out.
COLUMNS = ["prompt", "answer"]


def rows(as_messages=False):
    texts = [f"{n + 3} 9" for n in range(ROWS)]
    messages = [[{"role": "user", "content": it}] * (1 + n % 2) for n, it in enumerate(texts)]
    answers = [f"answer {n}" for n in range(ROWS)]
    lists = [list(range(n % 3)) for n in range(ROWS)]
    return {"prompt": messages if as_messages else texts, "answer": answers, "numbers": lists}


def train(data, folder, kind=ours.GRPOTrainer, resume=None, callbacks=None, **arguments):
    """What the reward function was given at each step, and the losses."""
    seen = {}

    def reward(prompts, completion_ids, answer, trainer_state, numbers=None, **_):
        seen[trainer_state.global_step] = prompts, answer, numbers
        return [float(sum(it) % 5) for it in completion_ids]

    usual = {"num_generations": 3, "per_device_train_batch_size": 3, "max_completion_length": 3}
    usual |= {"gradient_accumulation_steps": 2, "num_train_epochs": 2, "shuffle_dataset": False}
    usual |= {"save_strategy": "steps", "save_steps": 1, "gradient_checkpointing": False}
    words = tokenizer()
    words.chat_template = TEMPLATE
    config = trl.GRPOConfig(folder, **ARGUMENTS | usual | arguments)
    trainer = kind(llama(), reward, config, data, processing_class=words, callbacks=callbacks)
    trainer.train(resume and str(folder / f"checkpoint-{resume}"))
    return seen, logged(trainer, "loss", "grad_norm")


class Seeded(transformers.TrainerCallback):
    """TRL's DataLoader draws a random number, after which other completions would be sampled."""

    def on_step_begin(self, args, state, control, **_):
        transformers.set_seed(state.global_step)


@pytest.mark.parametrize("as_messages", [False, True], ids=["text", "messages"])
def test_the_rewards_get_trls_own_rows_and_the_losses_are_its_own(tmp_path, as_messages):
    making.write(path := tmp_path / "a.parquet", rows(as_messages))
    names = ["prompt.role", "prompt.content"] if as_messages else ["prompt"]
    columns = dict.fromkeys([*names, "answer"], Column()) | {"numbers": Column(5)}
    arguments = {"num_iterations": 1 + as_messages, "num_train_epochs": 1, "callbacks": [Seeded]}
    found = train(ours.prompt_dataset(path, columns, PROMPTS, shuffle=False), tmp_path, **arguments)
    theirs = datasets.Dataset.from_dict(rows(as_messages))
    assert found == train(theirs, tmp_path, trl.GRPOTrainer, **arguments)
    assert len(found[0]) == 3
    assert all(found[1][1::2]), "each step has a gradient"


def test_a_list_of_structs_reaches_the_rewards_as_a_list_of_dicts(tmp_path):
    cases = [[{"given": str(n), "wanted": "x"}] * (1 + n % 2) for n in range(ROWS)]
    making.write(path := tmp_path / "a.parquet", rows() | {"answer": cases})
    columns = ["prompt", "answer.given", "answer.wanted"]
    seen, _ = train(
        ours.prompt_dataset(path, columns, PROMPTS, shuffle=False), tmp_path, max_steps=1
    )
    assert seen[0][1] == [cases[0]] * 3 + [cases[1]] * 3


def shuffled(folder, resume=None, arguments={}):  # noqa: B006
    data = ours.prompt_dataset(folder / "a.parquet", COLUMNS, PROMPTS)
    return train(data, folder, resume=resume, **arguments)


def test_a_resume_has_the_same_prompts_and_losses(tmp_path):
    making.write(tmp_path / "a.parquet", rows())
    seen, losses = shuffled(tmp_path)
    epochs = [{it for step in steps for it in seen[step][1]} for steps in (range(3), range(3, 6))]
    assert list(map(len, epochs)) == [6, 6]
    for step in (2, 3):
        assert shuffled(tmp_path, step) == ({n: seen[n] for n in range(step, 6)}, losses)


def test_a_resume_between_two_uses_of_a_generation_has_its_prompts_again(tmp_path):
    making.write(tmp_path / "a.parquet", rows())
    arguments = {"num_iterations": 2, "max_steps": 8}
    seen, _ = shuffled(tmp_path, None, arguments)
    assert shuffled(tmp_path, 3, arguments)[0] == {3: seen[2], 4: seen[4], 6: seen[6]}


@pytest.mark.full
def test_a_run_goes_on_with_the_same_prompts_on_ranks_that_share_a_group(tmp_path):
    making.write(tmp_path / "a.parquet", rows())
    seen, _ = shuffled(tmp_path)
    ranks = on_ranks(3, shuffled, tmp_path, 2, {"per_device_train_batch_size": 1})
    for step in range(2, 6):
        assert [it for own, _ in ranks for it in own[step][1]] == seen[step][1]


def test_what_does_not_fit_is_refused(tmp_path):
    making.write(path := tmp_path / "a.parquet", rows())
    for data, message in (
        (ours.prompt_dataset(path, COLUMNS, 3), "gives 3 prompts at a time.* take 2"),
        (ours.prompt_dataset(path, ["answer"], 2), 'give "prompt" too'),
        (tokenlane.torch.TableDataset(path, COLUMNS, 2), r"prompt_dataset\(\)"),
    ):
        with pytest.raises(tokenlane.ConfigError, match=message):
            train(data, tmp_path)
