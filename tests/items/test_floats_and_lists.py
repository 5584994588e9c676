"""`extra_columns` of floats, and of lists for each token, as a teacher's top-k."""

import itertools

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import making
import tokenlane
from tokenlane import Source

K, EOS = 3, 999
NAMES = ["top_ids", "top_logprobs", "weight"]
DOCUMENTS = [[], *making.documents(making.random_lengths(90, 30), first=1), []]


def teacher(ids):
    """Values that follow from each token, and that 16 bits hold exactly."""
    top = np.asarray(ids, np.int64)[..., None] + np.arange(K)
    return {"top_ids": top, "top_logprobs": -(top % 512) / 8, "weight": top[..., 0] % 7 / 4}


def table(floats="float32", inner=pa.list_, outer=pa.list_):
    kinds = [inner(pa.int64()), inner(pa.type_for_alias(floats)), pa.type_for_alias(floats)]
    columns = {"input_ids": pa.array(DOCUMENTS), "n": range(len(DOCUMENTS))}
    for name, kind in zip(NAMES, kinds, strict=True):
        columns[name] = pa.array([teacher(it)[name].tolist() for it in DOCUMENTS]).cast(outer(kind))
    return pa.table(columns)


def fixed(kind):
    return pa.list_(kind, K)


def write_arrow(rows, path, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(path, rows.schema, options=options) as writer:
        writer.write_table(rows, max_chunksize=20)


def by_duckdb(path):
    duckdb.from_arrow(table()).write_parquet(str(path))


SMALL_PAGES = {"row_group_size": 25, "data_page_size": 200, "write_batch_size": 7}
WRITERS = {
    "doubles.parquet": lambda it: pq.write_table(table("float64"), it),
    "halves.parquet": lambda it: pq.write_table(table("float16", fixed), it, row_group_size=9),
    "pages.parquet": lambda it: pq.write_table(table(), it, use_dictionary=False, **SMALL_PAGES),
    "indexed.parquet": lambda it: pq.write_table(
        table(), it, data_page_version="2.0", write_page_index=True, **SMALL_PAGES
    ),
    "split.parquet": lambda it: pq.write_table(
        table(), it, use_dictionary=False, use_byte_stream_split=True
    ),
    "polars.parquet": lambda it: polars.from_arrow(table(inner=fixed)).write_parquet(it),
    "duckdb.parquet": by_duckdb,
    "lists.arrow": lambda it: write_arrow(table("float64"), it, "lz4"),
    "fixed.arrow": lambda it: write_arrow(table("float16", fixed, pa.large_list), it),
    "large.arrow": lambda it: write_arrow(table(inner=pa.large_list), it),
}
PACKINGS = [
    {},
    {"eos": EOS, "block_tokens": 50, "lookahead": True},
    {"packing": "best_fit", "piece_multiple": 4, "block_tokens": 400},
    {"packing": "rows", "truncate": True, "eos": EOS},
]


def check(tokens, extra, fills=(0, 0, 0)):
    is_stored = np.asarray(tokens) >= 1000
    for (name, expected), fill in zip(teacher(tokens).items(), fills, strict=True):
        values = np.asarray(extra[name])
        assert values.dtype == (np.int32 if name == "top_ids" else np.float32)
        expected[~is_stored] = fill
        np.testing.assert_array_equal(values, expected)
    return is_stored.sum()


@pytest.mark.parametrize("settings", PACKINGS)
@pytest.mark.parametrize("name", WRITERS)
def test_each_token_keeps_its_values(tmp_path, name, settings):
    WRITERS[name](tmp_path / name)
    for source in (tmp_path, Source(tmp_path, where="n % 3 > 0")):
        with making.quiet_loader(
            source, seq_len=16, batch_size=4, extra_columns=NAMES, repeat=False, **settings
        ) as loader:
            assert sum(check(it.tokens, it.extra) for it in loader) > 500


def test_they_survive_a_mixture_and_a_resume_with_another_packing(tmp_path):
    sources = {name: tmp_path / name for name in ("halves.parquet", "lists.arrow")}
    for name, path in sources.items():
        WRITERS[name](path)
    fills = dict(zip(NAMES, (-1, float("-inf"), 0.5), strict=True))
    before = tokenlane.Loader(sources, 16, 4, extra_columns=fills, eos=EOS)
    for batch in itertools.islice(before, 10):
        check(batch.tokens, batch.extra, fills.values())
    after = tokenlane.Loader(sources, 12, 3, extra_columns=fills, eos=EOS, packing="best_fit")
    after.resume(before.checkpoint(), allow_changes=True, partly_read="rest")
    for batch in itertools.islice(after.stream(), 200):
        check(batch.tokens, batch.extra, fills.values())


@pytest.mark.parametrize("format", ["plain", "transformers", "shifted", "megatron"])
def test_items_have_them_at_their_inputs(tmp_path, format):
    WRITERS["pages.parquet"](tmp_path / "a.parquet")
    more = {"flatten": format == "transformers", "micro_batch_size": 3}
    for item in tokenlane.torch.Dataset(
        tmp_path, 16, 4, format=format, extra_columns=NAMES, **more
    ):
        check(item["tokens" if format == "megatron" else "input_ids"].numpy(), item)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(
    "rows",
    [
        [[[1, 2, 3], [4]], [[5, 6], [7, 8]]],
        [[[1, 2], [3, 4], [5, 6]], [[7, 8]]],
        [[[1, 2], None], [[5, 6], [7, 8]]],
        [[[1, 2], []], [[5, 6], [7, 8]]],
        [[[1, 2], [3, None]], [[5, 6], [7, 8]]],
        [[[1, 2]], [[3, 4]]],
        [[1, 2, 3, 4], [5, 6, 7, 8]],
    ],
)
def test_lists_that_do_not_go_with_their_tokens_are_refused(tmp_path, rows, suffix):
    write = pq.write_table if suffix == "parquet" else write_arrow
    write(pa.table({"input_ids": [[1, 2], [3, 4]], "top": rows}), tmp_path / f"a.{suffix}")
    with pytest.raises(tokenlane.DataError, match=rf'a.{suffix}: column "top".*(one width|null)'):
        next(iter(tokenlane.Loader(tmp_path, 4, 1, extra_columns=["top"])))


@pytest.mark.parametrize("other", [[[[1, 2, 3]]], [[[0.5, 0.5]]], [[1]]])
def test_files_of_two_types_are_refused(tmp_path, other):
    making.write(tmp_path / "a.parquet", {"input_ids": [[1]], "top": [[[1, 2]]]})
    making.write(tmp_path / "b.parquet", {"input_ids": [[2]], "top": other})
    with pytest.raises(
        tokenlane.DataError, match=r"lists of 2 integers in .*a.parquet, and .*b.par"
    ):
        tokenlane.Loader(tmp_path, 4, 1, extra_columns=["top"])


@pytest.mark.parametrize("name", ["labels", "loss_mask", "position_ids"])
def test_targets_and_positions_are_no_lists(tmp_path, name):
    making.write(tmp_path / "a.parquet", {"input_ids": [[1, 2]], name: [[[1, 1], [0, 1]]]})
    with pytest.raises(tokenlane.DataError, match=f'"{name}" has lists of 2 integers'):
        tokenlane.Loader(tmp_path, 4, 1)


def test_a_fill_that_is_no_integer_needs_floats(tmp_path):
    WRITERS["doubles.parquet"](tmp_path / "a.parquet")
    with pytest.raises(tokenlane.ConfigError, match=r"the fill of 'top_ids' is 0\.5"):
        tokenlane.Loader(tmp_path, 4, 1, extra_columns={"top_ids": 0.5})
