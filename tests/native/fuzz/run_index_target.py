"""The fuzz target for a run's index: it is refused, or it gives the batches of the files."""

import itertools
import os
from pathlib import Path

from checkpoint_sample import chosen_loader
from python_target import fuzz

from tokenlane import ConfigError, DataError, StorageError

FOLDER = Path(os.environ["FUZZ_SEEDS"], "checkpoint_data")


def batches(**settings):
    with chosen_loader(FOLDER, threads=1, **settings) as loader:
        return [it.tokens.tolist() for it in itertools.islice(loader.stream(), 3)]


EXPECTED = batches()


def check(data):
    (FOLDER / "input.index").write_bytes(data)
    try:
        found = batches(index=FOLDER / "input.index")
    except (ConfigError, DataError, StorageError):
        return
    assert found == EXPECTED


if __name__ == "__main__":
    fuzz(check)
