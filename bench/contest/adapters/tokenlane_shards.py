"""tokenlane on the same tokens, as the shard writer of `tokenlane tokenize` writes them."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from contest.adapters import tokenlane_in_place
from contest.job import Dataset, Job
from tokenlane.pretokenize._settings import IDS_COLUMN, OutputFormat
from tokenlane.pretokenize._write.shards import write_shard


def convert(dataset: Dataset, out: Path, format: OutputFormat = "parquet") -> None:
    for file in dataset.files:
        tables = (
            pa.table({IDS_COLUMN: pa.LargeListArray.from_arrays(np.r_[0, lengths.cumsum()], ids)})
            for ids, lengths in dataset.documents(file)
        )
        write_shard(tables, format, None, out / file.stem, scratch=out)


class Stream(tokenlane_in_place.Stream):
    def column(self, job: Job) -> str | None:
        return IDS_COLUMN
