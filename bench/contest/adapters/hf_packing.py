"""What both ways of using Hugging Face `datasets` share. Arrow is by far its fastest format."""

import datasets
import pyarrow as pa

from contest.job import SEQ_LEN, Dataset, Ids, cut


def features(dataset: Dataset) -> datasets.Features:
    return datasets.Features(input_ids=datasets.List(datasets.Value(dataset.dtype), SEQ_LEN))


def pack(rows: pa.Table, dataset: Dataset) -> pa.Table:
    """`group_texts` of the transformers examples, which drops what is left of each 1,000 rows."""
    ids = rows[dataset.column].combine_chunks().flatten().to_numpy().astype(dataset.dtype)
    sequences, _ = cut(ids, SEQ_LEN)
    return pa.table({"input_ids": pa.FixedSizeListArray.from_arrays(sequences.ravel(), SEQ_LEN)})


def as_array(sequences: pa.Table) -> Ids:
    return sequences["input_ids"].combine_chunks().flatten().to_numpy().reshape(-1, SEQ_LEN)
