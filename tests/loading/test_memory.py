"""The budget holds whatever the documents' lengths. Each case is a process of its own."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from making import python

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
    with tokenlane.Loader(sys.argv[1], **settings) as loader:
        Path("/proc/self/clear_refs").write_text("5")
        before, batches = mib("VmRSS"), loader.stream()
        for _ in range(int(sys.argv[3])):
            next(batches)
        print(mib("VmHWM") - before)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("length", "settings", "steps"),
    [
        (2**21, '{"packing": "rows", "truncate": true, "batch_size": 64}', 2),
        (1, '{"batch_size": 8, "lanes": 8}', 40),
        (4, '{"batch_size": 8, "lanes": 8, "packing": "best_fit", "eos": 0}', 40),
    ],
)
def test_the_peak_stays_near_the_budget(tmp_path, length, settings, steps):
    ids = np.random.default_rng(0).integers(1, 50_000, 2**21, dtype=np.int32)
    rows = pa.ListArray.from_arrays(np.arange(0, 2**21 + 1, length, dtype=np.int32), ids)
    pq.write_table(pa.table({"input_ids": rows}), tmp_path / ".stored", row_group_size=2**21)
    for number in range(64 if length > 4 else 16):
        (tmp_path / f"{number}.parquet").symlink_to(".stored")
    assert int(python(MEASURE, tmp_path, settings, steps)) < 80
