"""The code of docs/fine-tuning.md runs, with a tiny model in place of SmolLM2."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from trl_kit import TEMPLATE, llama, tokenizer

from doc_blocks import code_blocks
from tokenlane.cli import main


def code(language):
    """Of the numbered steps."""
    blocks = code_blocks("fine-tuning.md", language)[:2]
    return [it.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "./tiny") for it in blocks]


@pytest.mark.filterwarnings("ignore:.*pin_memory")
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
    tokenize, inspect = (shlex.split(it)[1:] for it in code("sh"))
    assert [main([*tokenize, "--workers=1"]), main(inspect)] == [0, 0]

    def run():
        exec("".join(code("python")), names := {})
        printed = capsys.readouterr().out
        assert re.search(r"target +' ?\d+ 4 ", printed)
        return names["trainer"], float(printed.splitlines()[-1])

    first, loss = run()
    assert first.state.epoch == 2
    assert Path("tuned/final/config.json").exists()
    assert sum(int((it["labels"] != -100).sum()) for it in first.train_dataset) < 168 * 3
    shutil.rmtree(f"tuned/checkpoint-{first.state.global_step}")
    second, again = run()
    assert (again, second.state.global_step) == (loss, first.state.global_step)
