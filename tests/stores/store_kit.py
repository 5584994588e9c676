"""What the tests of the stores share."""

import pytest

from making import rows_of
from tokenlane import Loader, StorageError

SETTINGS = {"seq_len": 64, "batch_size": 4, "lanes": 4, "block_tokens": 2000, "threads": 2}
STEPS = 120  # A little over an epoch of the `folder` fixture.


def open_loader(source, options=None, **settings):
    """This reads little ahead, so that faults set later are met."""
    options = {"requests_in_flight": 4, **(options or {})}
    return Loader(source, storage_options=options, **SETTINGS | settings)


def rows_until_error(loader, match):
    rows = []
    with pytest.raises(StorageError, match=match):
        for _ in range(20 * STEPS):
            rows += rows_of(next(loader.stream()))
    return rows
