"""The budget holds whatever the documents' lengths. Each case is a process of its own."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from making import python
from tokenlane import ConfigError, Loader

MEASURE = """
    import json, sys, warnings
    from pathlib import Path
    import tokenlane.loader

    def mib(key):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key)) // 1024

    warnings.simplefilter("error", tokenlane.TokenlaneWarning)
    warnings.filterwarnings("ignore", "memory_budget has room for only")
    settings = {"seq_len": 2048, "memory_budget": "64MiB", "threads": 4, **json.loads(sys.argv[2])}
    source = tokenlane.Source(sys.argv[1], where=settings.pop("where", None))
    with tokenlane.Loader(source, **settings) as loader:
        Path("/proc/self/clear_refs").write_text("5")
        before, batches = mib("VmRSS"), loader.stream()
        for _ in range(int(sys.argv[3])):
            next(batches)
        print(mib("VmHWM") - before)
"""


def with_rows_of(length, folder):
    ids = np.random.default_rng(0).integers(1, 50_000, 2**21, dtype=np.int32)
    rows = pa.ListArray.from_arrays(np.arange(0, 2**21 + 1, length, dtype=np.int32), ids)
    pq.write_table(pa.table({"input_ids": rows}), folder / ".stored", row_group_size=2**21)
    for number in range(64 if length > 4 else 16):
        (folder / f"{number}.parquet").symlink_to(".stored")
    return folder


@pytest.mark.full
@pytest.mark.parametrize(
    ("length", "settings", "steps"),
    [
        (2**21, '{"packing": "rows", "truncate": true, "batch_size": 64}', 2),
        (1, '{"batch_size": 8, "lanes": 8}', 40),
        (4, '{"batch_size": 8, "lanes": 8, "packing": "best_fit", "eos": 0}', 40),
        (1, '{"batch_size": 8, "threads": 8, "where": "_row % 2 = 0"}', 40),
        (4, '{"batch_size": 8, "threads": 8, "where": "_row % 2 = 0", "packing": "best_fit"}', 40),
    ],
)
def test_the_peak_stays_near_the_budget(tmp_path, length, settings, steps):
    most = 96 if "where" in settings else 80  # Those have twice the threads.
    assert int(python(MEASURE, with_rows_of(length, tmp_path), settings, steps)) < most


@pytest.mark.full
@pytest.mark.parametrize("order", [1, 2])
def test_a_million_rows_in_a_batch_count_against_the_budget(tmp_path, order):
    settings = {"seq_len": 1, "packing": "rows", "batch_size": 2**20, "order": order}
    with pytest.raises(ConfigError, match="one step needs"):
        Loader(with_rows_of(1, tmp_path), memory_budget="64MiB", **settings)
    for budget, most in [(256, 400), (512, 550)]:
        given = json.dumps(settings | {"memory_budget": f"{budget}MiB"})
        assert int(python(MEASURE, tmp_path, given, 3)) < most
