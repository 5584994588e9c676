"""The code of docs/trl.md runs."""

import re
from pathlib import Path

import pytest
from trl_kit import llama, tokenizer

import making

PAGE = Path(__file__).parents[2] / "docs" / "trl.md"


@pytest.mark.full
def test_the_page_runs_from_top_to_bottom(tmp_path):
    for part in (llama(), tokenizer()):
        part.save_pretrained(tmp_path / "my-model")
    rows = [list(range(1, length)) for length in range(3, 40)]
    chats = dict.fromkeys(["input_ids", "labels"], rows)
    pairs = {"prompt_ids": rows, "chosen_ids": rows, "rejected_ids": rows[::-1]}
    for name in ("chats", "held-out", "pairs", "held-out-pairs", "safety-pairs"):
        making.write(tmp_path / "data" / name / "a.parquet", pairs if "pairs" in name else chats)
    making.write(tmp_path / "data/prompts/a.parquet", {"prompt": [*"12345"], "answer": [*"23456"]})
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    making.python("".join(blocks), cwd=tmp_path)
    for name in ("sft", "dpo", "reward", "grpo"):
        assert '"tokenlane"' in (tmp_path / name / "checkpoint-4/trainer_state.json").read_text()
