"""A stored run that has changed course goes on with the same tokens."""

import json
from pathlib import Path

import pytest

from making import take
from tokenlane import Loader, Source

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.filterwarnings("ignore:.*has moved")
def test_a_run_with_versions_goes_on_from_its_checkpoint_and_its_index(tmp_path):
    """It has had another `where`, one file more, and then `best_fit`, `times` and `set_weights`."""
    sources = {
        "web": Source(FIXTURES / "tokens/web", 3, times="1.5 + 4 * (_row = 3)::int", fraction=0.8),
        "code": Source(FIXTURES / "tokens/code", 1),
    }
    stored = json.loads((FIXTURES / "versions/batches.json").read_text())
    loader = Loader(
        sources, 20, 2, eos=1000, index=FIXTURES / "versions/run.index", cache_dir=tmp_path
    )
    loader.resume(state := (FIXTURES / "versions/checkpoint.json").read_bytes())
    assert loader.checkpoint() == state
    assert loader.seen("web").read_all()["tokens_seen"].to_pylist() == stored["seen"]
    assert take(loader, 60) == stored["rows"]
