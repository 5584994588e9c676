"""The code of docs/large-runs.md runs, but for the lines that go into a trainer's own script."""

import re
from pathlib import Path

import needs
from tokenlane._synthetic import write_web_like

PAGE = Path(__file__).parents[2] / "docs" / "large-runs.md"


def test_the_page_runs(tmp_path, monkeypatch):
    needs.module("torch")
    for seed, name in enumerate(["web", "code"]):
        (tmp_path / "data" / name).mkdir(parents=True)
        write_web_like(tmp_path / "data" / name / "a.parquet", 200, seed)
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.M), {}
    exec("".join(it for it in blocks if "torch.titan" not in it), names)
    assert names["item"]["tokens"].shape == (2, 64)
