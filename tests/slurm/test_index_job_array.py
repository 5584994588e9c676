"""The example job array of `tokenlane index`, on a real Slurm."""

from pathlib import Path

import pytest

from making import take, write_folder
from tokenlane import Loader

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parents[2] / "examples/slurm/index.sbatch"
RECIPE = """
source: {path: data, where: _row % 2 = 0}
seq_len: 64
batch_size: 2
packing: best_fit
cache_dir: cache
index: run.index
"""


def test_an_array_and_a_last_job_write_the_runs_index(slurm, tmp_path):
    write_folder(tmp_path / "data", sizes=[40] * 8)
    (recipe := tmp_path / "run.yaml").write_text(RECIPE)
    for array in ("--array=0-2", "--array=0"):
        job = slurm.sbatch(array, EXAMPLE, "--recipe", recipe, cwd=tmp_path)
        assert set(slurm.wait(job)) == {"COMPLETED"}
    assert any("of 3 is done" in log.read_text() for log in tmp_path.glob("index-*.log"))
    saved = Loader.from_recipe(recipe, cache_dir=tmp_path / "empty")
    alone = Loader.from_recipe(recipe, cache_dir=tmp_path / "other", index=None)
    assert take(saved, 20) == take(alone, 20)
