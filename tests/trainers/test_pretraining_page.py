"""docs/pretraining.md, from top to bottom. tests/slurm submits the job that it ends with."""

import math
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from trainer_kit import torch

from doc_blocks import ROOT, code_blocks
from formats.format_kit import write_megatron
from making import write
from tokenlane._synthetic import web_like_rows
from tokenlane.cli import main


def code(language):
    return code_blocks("pretraining.md", language)


@pytest.fixture(autouse=True)
def indexed_run(tmp_path, monkeypatch):
    """Its ids are small, for a small model."""
    monkeypatch.chdir(tmp_path)
    web, books = (
        [[it % 90 for it in row] for row in web_like_rows(400, n).to_pylist()] for n in (0, 1)
    )
    write("data/web/a.parquet", {"input_ids": web, "score": [it % 5 for it in range(400)]})
    Path("data/books").mkdir()
    write_megatron(Path("data/books/a"), [[*row, 99] for row in books])
    Path("run.yaml").write_text(code("yaml")[0].replace("50256", "99"))
    for line in "".join(code("sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0


def test_the_loop_trains_resumes_and_validates(capsys):
    for step in (3, 6):
        model = torch.nn.Sequential(torch.nn.Embedding(100, 4), torch.nn.Linear(4, 100))
        names = {
            "model": model,
            "optimizer": torch.optim.AdamW(model.parameters()),
            "device": "cpu",
        }
        exec("".join(code("python")), names)
        assert names["dataset"].step == step
        losses = dict(line.split() for line in capsys.readouterr().out.splitlines()[-2:])
        assert losses.keys() == {"web", "books"}
        assert all(0 < float(it) < 2 * math.log(100) for it in losses.values())


@pytest.mark.full
def test_the_example_takes_the_recipe():
    _, script, *arguments = shlex.split(code("bash")[0])
    subprocess.run([sys.executable, ROOT / script, *arguments, "--vocab-size=100"], check=True)
    assert Path("trial/done").exists()
