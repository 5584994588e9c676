"""Hugging Face `datasets`, map-style: packed ahead with `map`, then read a batch at a time."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import datasets
from torch.utils.data import DataLoader

from contest.adapters.hf_packing import as_array, features, pack
from contest.job import CountedOrder, Dataset, Ids, Job, widened


def convert(dataset: Dataset, out: Path) -> None:
    """Only the packed copy is kept. `load_dataset` first makes another, of the rows as they are."""
    processes = min(len(os.sched_getaffinity(0)), len(dataset.files))
    with tempfile.TemporaryDirectory(dir=out) as cache:
        rows = datasets.load_dataset(
            "parquet",
            data_files=list(map(str, dataset.files)),
            columns=[dataset.column],
            split="train",
            cache_dir=cache,
            num_proc=processes,
        )
        rows.with_format("arrow").map(
            pack,
            fn_kwargs={"dataset": dataset},
            batched=True,
            remove_columns=rows.column_names,
            features=features(dataset),
            num_proc=processes,
        ).save_to_disk(out)


class Stream(CountedOrder):
    def __init__(self, job: Job, state: int | None) -> None:
        super().__init__(job, state)
        self._rows = datasets.load_from_disk(job.folder).with_format("arrow")
        self._workers = job.workers

    def __iter__(self) -> Iterator[Ids]:
        steps = self.steps(self.permutation(len(self._rows)))
        loader = DataLoader(
            self._rows,
            batch_size=None,
            sampler=(step.tolist() for step in steps),
            collate_fn=as_array,
            num_workers=self._workers,
        )
        return self.counted(map(widened, loader))
