"""MosaicML Streaming, as LLM Foundry uses it: uncompressed MDS shards of packed sequences."""

import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

# Its image datasets import torchvision, which PyPI has only for CUDA builds of torch.
sys.modules["streaming.vision"] = types.ModuleType("streaming.vision")

import streaming  # noqa: E402

from contest.job import SEQ_LEN, Dataset, Ids, Job, widened  # noqa: E402

# Ranks run one after another here, each as a node of its own, so there are none to wait for.
streaming.base.dataset.maybe_init_dist = lambda: False


def convert(dataset: Dataset, out: Path) -> None:
    columns = {"tokens": f"ndarray:{dataset.dtype}:{SEQ_LEN}"}
    with streaming.MDSWriter(out=str(out), columns=columns) as writer:
        for sequences in dataset.sequences():
            for sequence in sequences:
                writer.write({"tokens": sequence})


class Stream:
    def __init__(self, job: Job, state: dict[str, Any] | None) -> None:
        os.environ.update(RANK=str(job.rank), WORLD_SIZE=str(job.world_size))
        samples = streaming.StreamingDataset(
            local=str(job.folder), batch_size=job.batch_size, shuffle=True
        )
        self._loader = streaming.StreamingDataLoader(
            samples,
            batch_size=job.batch_size,
            collate_fn=lambda samples: {"tokens": np.array([it["tokens"] for it in samples])},
            drop_last=True,
            num_workers=job.workers,
        )
        if state is not None:
            self._loader.load_state_dict(state)

    def __iter__(self) -> Iterator[Ids]:
        return (widened(batch["tokens"]) for batch in self._loader)

    def state(self) -> dict[str, Any]:
        return self._loader.state_dict()
