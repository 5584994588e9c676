"""Every supported type, list depth and way of storing gives the values that were written."""

import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_kit import as_arrow, assert_column, open_table, random_cells, read_all, write

import needs
from tokenlane import Column

DTYPES = [
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]
LENGTHS = [None, 5, (3, 4)]


def check(path, cells, column, dtype, **settings):
    found = read_all(path, {"id": Column(), "x": column}, **settings)
    assert sorted(found["id"]) == list(range(len(cells)))
    assert_column(found, "x", [cells[row] for row in found["id"]], column, dtype)


def write_cells(path, cells, dtype, depth, **options):
    return write(path, {"id": range(len(cells)), "x": as_arrow(cells, dtype, depth)}, **options)


def test_lists_are_padded_on_the_left_and_keep_their_last_items(tmp_path):
    path = write(tmp_path / "t.parquet", {"x": [[1, 2, 3, 4], [5], [], None, [6, None]]})
    found = read_all(path, {"x": Column(3, padding=-1)}, shuffle=False)
    assert found["x"].tolist() == [[2, 3, 4], [-1, -1, 5], [-1] * 3, [-1] * 3, [-1, 6, -1]]
    assert (found["x_mask"] == (found["x"] != -1)).all()


def test_the_right_side_keeps_the_first_items(tmp_path):
    path = write(tmp_path / "t.parquet", {"x": [[[1, 2, 3], [4], [5]], [None, [0]], [[]]]})
    found = read_all(path, {"x": Column((2, 2), side="right")}, shuffle=False)
    assert found["x"].tolist() == [[[1, 2], [4, 0]], [[0, 0], [0, 0]], [[0, 0], [0, 0]]]
    assert found["x_mask"].sum(axis=2).tolist() == [[2, 1], [0, 1], [0, 0]]


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_type_keeps_its_type_and_values(tmp_path, dtype, dictionary):
    for depth, length in enumerate(LENGTHS):
        cells = random_cells(70, dtype, depth, seed=depth)
        path = write_cells(tmp_path / f"{depth}.pq", cells, dtype, depth, use_dictionary=dictionary)
        check(path, cells, Column(length, padding=1), dtype)


@pytest.mark.parametrize(
    ("dtype", "encoding"),
    [
        ("bool", "RLE"),
        ("float16", "DELTA_BYTE_ARRAY"),
        *((it, "DELTA_BINARY_PACKED") for it in ("int8", "uint32", "int64", "uint64")),
        *((it, "BYTE_STREAM_SPLIT") for it in ("float16", "float32", "float64", "int64")),
    ],
)
def test_rare_encodings_are_read(tmp_path, dtype, encoding):
    cells = random_cells(200, dtype, 1, seed=1)
    options = {"use_dictionary": False, "column_encoding": {"x.list.element": encoding}}
    path = write_cells(tmp_path / "t.parquet", cells, dtype, 1, **options)
    assert encoding in pq.read_metadata(path).row_group(0).column(1).encodings
    check(path, cells, Column(6), dtype)


@settings(max_examples=60)
@given(
    data=st.data(),
    depth=st.integers(0, 2),
    dtype=st.sampled_from(["bool", "int16", "int32", "int64", "uint64", "float32"]),
    spread=st.sampled_from([None, (0, 3), (0, 65_535), (-5, 2**31 - 1)]),
    nulls=st.sampled_from([0, 0.02, 0.6, 1]),
    side=st.sampled_from(["left", "right"]),
    version=st.sampled_from(["1.0", "2.0"]),
    codec=st.sampled_from(["none", "snappy", "zstd"]),
)
def test_how_a_file_is_laid_out_and_cut_never_shows(
    tmp_path_factory, data, depth, dtype, spread, nulls, side, version, codec
):
    cells = random_cells(150, dtype, depth, data.draw(st.integers(0, 99)), nulls, spread=spread)
    path = write_cells(
        tmp_path_factory.mktemp("layout") / "t.parquet",
        *(cells, dtype, depth),
        row_group_size=data.draw(st.sampled_from([9, 150])),
        write_batch_size=7,
        data_page_size=data.draw(st.sampled_from([1, 200, 2**20])),
        dictionary_pagesize_limit=data.draw(st.sampled_from([64, 2**20])),
        write_statistics=data.draw(st.booleans()),
        data_page_version=version,
        compression=codec,
    )
    check(
        *(path, cells, Column(LENGTHS[depth], side=side), dtype),
        shuffle=data.draw(st.booleans()),
        block_values=data.draw(st.sampled_from([50, None])),
    )


@pytest.mark.parametrize("page_index", [False, True])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(("depth", "rows"), [(0, 20_000), (1, 5_000), (2, 1_200)])
def test_a_row_group_is_read_in_parts(tmp_path, depth, rows, version, page_index):
    cells = random_cells(rows, "int64", depth, seed=2)
    path = write_cells(
        *(tmp_path / "t.parquet", cells, "int64", depth),
        data_page_size=3000,
        write_batch_size=100,
        dictionary_pagesize_limit=30_000,
        data_page_version=version,
        write_page_index=page_index,
    )
    assert pq.read_metadata(path).row_group(0).column(1).total_compressed_size > 100_000
    check(path, cells, Column(LENGTHS[depth]), "int64", block_values=3000)


@pytest.mark.parametrize("depth", [1, 2])
def test_columns_that_cannot_be_null_are_read(tmp_path, depth):
    cells, kind = random_cells(50, "int32", depth, seed=3, nulls=0), pa.int32()
    for _ in range(depth):
        kind = pa.list_(pa.field("item", kind, nullable=False))
    schema = pa.schema([pa.field("id", pa.int64(), False), pa.field("x", kind, False)])
    pq.write_table(pa.table([range(50), cells], schema=schema), tmp_path / "t.parquet")
    check(tmp_path, cells, Column(LENGTHS[depth]), "int32")


def test_fields_of_structs_and_other_kinds_of_list_are_read(tmp_path):
    columns = {
        "user": [{"age": 7, "seen": [[1], []]}, None, {"age": None, "seen": [None, [2, 3]]}],
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "long": pa.array([[1], [], [2]], pa.large_list(pa.uint8())),
        "category": pa.array([30, 20, 30]).dictionary_encode(),
    }
    wanted = {"user.age": Column(), "user.seen": Column((2, 1)), "category": Column()}
    wanted |= {"vector": Column(2), "long": Column(1)}
    found = read_all(write(tmp_path / "t.parquet", columns), wanted, shuffle=False)
    assert found["user.age_mask"].tolist() == [True, False, False]
    assert found["user.seen"].tolist() == [[[1], [0]], [[0], [0]], [[0], [3]]]
    assert found["vector"].tolist() == [[1, 2], [3, 4], [5, 6]]
    assert found["long"].tolist() == [[1], [0], [2]]
    assert found["category"].tolist() == [30, 20, 30]


@pytest.mark.parametrize("writer", ["polars", "duckdb"])
def test_other_writers_files_are_read(tmp_path, writer):
    cells = random_cells(1500, "int64", 2, seed=4)
    rows = pa.table({"id": range(1500), "x": as_arrow(cells, "int64", 2)})
    path = str(tmp_path / "t.parquet")
    if writer == "polars":
        needs.module("polars").from_arrow(rows).write_parquet(path, data_page_size=5000)
    else:
        needs.module("duckdb").from_arrow(rows).write_parquet(path)
    check(path, cells, Column((3, 4)), "int64", block_values=4000)


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("claimed", [60_000, 2**30])
def test_statistics_that_understate_a_value_narrow_nothing(tmp_path, claimed, dictionary):
    large = 2**40 + 12_345
    path = write(tmp_path / "t.parquet", {"x": [1, large]}, use_dictionary=dictionary)
    stored = path.read_bytes()
    footer = len(stored) - 8 - struct.unpack("<i", stored[-8:-4])[0]
    lie = stored[footer:].replace(struct.pack("<q", large), struct.pack("<q", claimed))
    path.write_bytes(stored[:footer] + lie)
    assert pq.read_metadata(path).row_group(0).column(0).statistics.max == claimed
    assert read_all(path, ["x"], shuffle=False)["x"].tolist() == [1, large]


def test_nan_is_a_value_and_may_be_the_padding(tmp_path):
    path = write(tmp_path / "t.parquet", {"x": pa.array([np.nan, None, -0.0], from_pandas=False)})
    found = read_all(path, {"x": Column(padding=np.nan)}, shuffle=False)
    assert np.isnan(found["x"]).tolist() == [True, True, False]
    assert np.signbit(found["x"][2])
    assert found["x_mask"].tolist() == [True, False, True]


def test_arrays_speak_dlpack_and_outlive_the_loader(table):
    with open_table(table, batch_size=8) as loader:
        batch = next(iter(loader))
        copies = {key: array.copy() for key, array in batch.items()}
        for _ in range(3):
            list(loader)
    assert list(batch) == ["id", "id_mask", "items", "items_mask", "row_mask"]
    for key, array in batch.items():
        assert np.shares_memory(np.from_dlpack(array), array)
        assert array.flags.writeable
        np.testing.assert_array_equal(array, copies[key])


@pytest.mark.parametrize("mask_name", ["has_{}", lambda name: f"has_{name}"])
def test_masks_can_be_named(table, mask_name):
    with open_table(table, batch_size=2, mask_name=mask_name, row_mask="fresh") as loader:
        assert list(next(iter(loader))) == ["id", "has_id", "items", "has_items", "fresh"]
