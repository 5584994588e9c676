"""Hugging Face `datasets`, streaming: a shard for each row group, under `StatefulDataLoader`."""

from collections.abc import Iterator
from typing import Any

import datasets
import pyarrow as pa
from datasets.distributed import split_dataset_by_node
from torchdata.stateful_dataloader import StatefulDataLoader

from contest.adapters.hf_packing import as_tensor, features, pack
from contest.job import Ids, Job


class Stream:
    def __init__(self, job: Job, state: dict[str, Any] | None) -> None:
        rows = datasets.load_dataset(
            "parquet",
            data_files=list(map(str, job.dataset.files)),
            columns=[job.dataset.column],
            split="train",
            streaming=True,
        )
        # The default fills the buffer from ten shards at once, at several times the CPU.
        rows = rows.reshard().shuffle(seed=0, max_buffer_input_shards=1)
        rows = split_dataset_by_node(rows, job.rank, job.world_size)
        sequences = rows.with_format("arrow").map(
            pack, fn_kwargs={"dataset": job.dataset}, batched=True, features=features(job.dataset)
        )
        self._loader = StatefulDataLoader(
            sequences,
            job.batch_size,
            collate_fn=lambda rows: as_tensor(pa.concat_tables(rows)),
            drop_last=True,
            num_workers=job.workers,
        )
        if state is not None:
            self._loader.load_state_dict(state)

    def __iter__(self) -> Iterator[Ids]:
        return (batch.numpy() for batch in self._loader)

    def state(self) -> dict[str, Any]:
        return self._loader.state_dict()
