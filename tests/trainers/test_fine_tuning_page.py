"""The code of docs/fine-tuning.md runs, with a tiny model in place of SmolLM2."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from trl_kit import llama, tokenizer

import making
from tokenlane.cli import main

PAGE = Path(__file__).parents[2] / "docs" / "fine-tuning.md"
TEMPLATE = (
    "{% for it in messages %}{{ 1 if it.role == 'user' else 2 }} {{ it.content }} 0 {% endfor %}"
    "{% if add_generation_prompt %}2 {% endif %}"
)


def code(language):
    text = PAGE.read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", "./tiny")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore:.*pin_memory", "error::tokenlane.TokenlaneWarning")
def test_conversations_become_a_trained_evaluated_and_resumed_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = tokenizer()
    words.chat_template = TEMPLATE
    for part in (llama(), words):
        part.save_pretrained("tiny")
    with open("chats.jsonl", "w") as file:
        for n in [it for it in range(3, 199) if "0" not in str(it)]:  # 0 is the EOS.
            turns = {"user": f"{n} " * 9 + "3", "assistant": f"{n} 4"}
            messages = [{"role": role, "content": text} for role, text in turns.items()]
            print(json.dumps({"messages": messages}), file=file)
    assert main([*shlex.split(code("sh")[0])[1:], "--workers=1"]) == 0

    def run():
        exec(code("python")[0], names := {})
        return names["trainer"], float(capsys.readouterr().out.splitlines()[-1])

    first, loss = run()
    assert first.state.epoch == 2
    assert sum(int((it["labels"] != -100).sum()) for it in first.train_dataset) < 168 * 3
    shutil.rmtree(f"tuned/checkpoint-{first.state.global_step}")
    second, again = run()
    assert (again, second.state.global_step) == (loss, first.state.global_step)
    second.train_dataset.batch_at(0).show(second.processing_class)


def test_the_rest_of_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("web", "code"):
        making.write(tmp_path / "data" / name / "a.parquet", making.documents(range(1, 200)))
    exec("".join(code("python")[1:]), names := {})
    assert names["inputs"].shape == names["labels"].shape == (8, 512)
