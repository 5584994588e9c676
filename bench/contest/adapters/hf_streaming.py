"""Hugging Face `datasets`, streaming: a shard for each row group, under `StatefulDataLoader`."""

from collections.abc import Iterator
from typing import Any

import datasets
import pyarrow as pa
from datasets.distributed import split_dataset_by_node
from torchdata.stateful_dataloader import StatefulDataLoader

from contest.adapters.hf_packing import as_array, features, pack
from contest.job import Ids, Job, widened


class Stream:
    def __init__(self, job: Job, state: dict[str, Any] | None) -> None:
        rows = datasets.load_dataset(
            "parquet",
            data_files=list(map(str, job.dataset.files)),
            columns=[job.dataset.column],
            split="train",
            streaming=True,
        )
        rows = split_dataset_by_node(rows.reshard(), job.rank, job.world_size)
        sequences = rows.with_format("arrow").map(
            pack, fn_kwargs={"dataset": job.dataset}, batched=True, features=features(job.dataset)
        )
        # The shuffle's cost is by the row, so it comes after packing. By default it fills its
        # buffer from ten shards at once, at several times the CPU.
        self._loader = StatefulDataLoader(
            sequences.shuffle(seed=0, max_buffer_input_shards=1),
            job.batch_size,
            collate_fn=lambda rows: as_array(pa.concat_tables(rows)),
            drop_last=True,
            num_workers=job.workers,
        )
        if state is not None:
            self._loader.load_state_dict(state)

    def __iter__(self) -> Iterator[Ids]:
        return map(widened, self._loader)

    def state(self) -> dict[str, Any]:
        return self._loader.state_dict()
