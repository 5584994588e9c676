"""Megatron-Core's `GPTDataset`, with attention masks off and its sampler's way of resuming."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
from torch.utils.data import DataLoader

from contest.job import SEQ_LEN, CountedOrder, Dataset, Ids, Job


def convert(dataset: Dataset, out: Path) -> None:
    builder = IndexedDatasetBuilder(str(out / "tokens.bin"), np.dtype(dataset.dtype).type)
    for file in dataset.files:
        for ids, lengths in dataset.documents(file):
            builder.add_document(ids, lengths.tolist())  # GPTDataset shuffles each of the lengths.
    builder.finalize(str(out / "tokens.idx"))


class Stream(CountedOrder):
    def __init__(self, job: Job, state: int | None) -> None:
        super().__init__(job, state)
        # All that the dataset asks of one. Megatron's own would import transformers.
        tokenizer = SimpleNamespace(
            vocab_size=np.iinfo(job.dataset.dtype).max, eod=0, unique_identifiers={}
        )
        config = GPTDatasetConfig(
            random_seed=0,
            sequence_length=SEQ_LEN,
            blend=([str(job.folder / "tokens")], None),
            split="1,0,0",
            path_to_cache=str(job.cache),
            tokenizer=tokenizer,
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
            create_attention_mask=False,
        )
        builder = BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config)
        self._samples = builder.build()[0]
        self._workers = job.workers

    def __iter__(self) -> Iterator[Ids]:
        loader = DataLoader(
            self._samples,
            batch_sampler=self.steps(np.arange(len(self._samples))),  # They come shuffled.
            collate_fn=lambda samples: np.array([it["tokens"].numpy() for it in samples], np.int32),
            num_workers=self._workers,
        )
        return self.counted(iter(loader))
