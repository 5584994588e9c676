"""The code of docs/trainers.md runs."""

import re
from pathlib import Path

import pytest
import trainer_kit  # noqa: F401  It skips this where there is no torch.

import making
import needs

PAGE = Path(__file__).parents[2] / "docs" / "trainers.md"


@pytest.mark.full
def test_the_page_runs_from_top_to_bottom(tmp_path):
    for package in ("torchdata", "lightning", "accelerate", "transformers"):
        needs.module(package)
    rows = [[1 + token % 999 for token in row] for row in making.documents(range(1, 200))]
    making.write(tmp_path / "data/web/a.parquet", rows)
    making.write(tmp_path / "data/code/a.parquet", rows[:50])
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    making.python("".join(blocks), cwd=tmp_path)
    assert (tmp_path / "out" / "checkpoint-4" / "trainer_state.json").exists()
