"""Random small datasets and settings for the property tests."""

import itertools
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st

from making import documents

LONGEST = 40

lengths = st.one_of(st.integers(0, 5), st.integers(1, LONGEST))
row_groups = st.lists(st.lists(lengths, min_size=1, max_size=12), min_size=1, max_size=6)
writer_options = st.fixed_dictionaries(
    {
        "use_dictionary": st.booleans(),
        "data_page_version": st.sampled_from(["1.0", "2.0"]),
        "data_page_size": st.sampled_from([1, 64, 2**20]),
        "write_batch_size": st.sampled_from([3, 1024]),
        "write_page_index": st.booleans(),
        "write_statistics": st.booleans(),
    }
)
order_settings = st.fixed_dictionaries(
    {
        "seed": st.one_of(st.integers(0, 3), st.integers(0, 2**64 - 1)),
        "lanes": st.integers(1, 9),
        "shuffle": st.sampled_from([True, True, False]),
        "eos": st.sampled_from([None, 999]),
        "block_tokens": st.sampled_from([7, 50, 2**21]),
    }
)
orders = st.builds(
    lambda settings, visits, block_tokens: settings | {"visits": visits, **block_tokens},
    order_settings,
    st.sampled_from([4, 4, 1, 2, 7]),
    st.sampled_from([{}, {}, {"block_tokens": 3}, {"block_tokens": 20, "lanes": None}]),
)
packings = st.sampled_from(["concat", "concat", "best_fit", "rows"])
resources = st.fixed_dictionaries(
    {"threads": st.integers(1, 4), "memory_budget": st.sampled_from([10_000, 40_000, "1GiB"])}
)


def seq_lens(packing):
    return st.integers(LONGEST + 1, LONGEST + 5) if packing == "rows" else st.integers(1, 24)


@dataclass
class Dataset:
    lengths: list
    options: dict

    def write(self, folder, first=0):
        """Two row groups a file. Returns the row groups."""
        rows = iter(documents(itertools.chain(*self.lengths), first))
        groups = [list(itertools.islice(rows, len(group))) for group in self.lengths]
        # The footer tells the datasets apart, even where it has no statistics.
        schema = pa.schema({"input_ids": pa.list_(pa.int32())}, {"first": str(first)})
        for number in range(0, len(groups), 2):
            path = folder / f"{number // 2}.parquet"
            with pq.ParquetWriter(path, schema, **self.options) as writer:
                for group in groups[number : number + 2]:
                    writer.write_table(pa.table({"input_ids": group}, schema))
        return groups

    def write_files(self, folder, first=0):
        """Returns each file's row groups."""
        return list(itertools.batched(self.write(folder, first), 2))


datasets = st.builds(Dataset, row_groups.filter(lambda it: sum(map(sum, it))), writer_options)
