"""Arrow's files, as pyarrow, pandas, polars and Hugging Face datasets write them."""

import pickle
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from format_kit import write_arrow, write_state

import needs
from making import documents, random_lengths, read_documents, take
from tokenlane import ConfigError, DataError, Documents, Loader, TokenlaneWarning

ROWS = documents(random_lengths(40))
COLUMNS = {
    "text": [f"document {i}" for i in range(40)],
    "input_ids": ROWS,
    "labels": [[-100, *row[1:]] for row in ROWS],
    "attention_mask": [[1] * len(row) for row in ROWS],
    "is_odd": [[token % 2 == 1 for token in row] for row in ROWS],
}


def assert_all_columns(source):
    names = ["labels", "attention_mask", "is_odd"]
    options = {"extra_columns": names, "repeat": False, "lanes": 3, "block_tokens": 100}
    with Loader(source, 60, 8, packing="rows", **options) as loader:
        found = [
            [array[row, :length].tolist() for array in (np.asarray(it.tokens), *it.extra.values())]
            for it in loader
            for row, length in enumerate(it.lengths)
        ]
    assert sorted(found) == [list(it) for it in zip(ROWS, *map(COLUMNS.get, names), strict=True)]


def by_polars(path, **options):
    needs.module("polars").DataFrame(COLUMNS).write_ipc(path, **options)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: needs.module("pandas").DataFrame(COLUMNS).to_feather(path),
        lambda path: needs.module("polars").DataFrame(COLUMNS).write_ipc_stream(path),
        by_polars,
        lambda path: by_polars(path, compression="zstd"),
    ],
    ids=["pandas", "polars_stream", "polars", "polars_zstd"],
)
def test_other_writers(tmp_path, write):
    write(tmp_path / "a.feather")
    assert_all_columns(tmp_path)


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("unmarked", [False, True])
def test_arrow_as_it_was_before_version_1(tmp_path, new, unmarked):
    choice = pa.UnionArray.from_sparse(pa.array([0] * 40, pa.int8()), [pa.array(range(40))])
    table = pa.table({"union": choice, **COLUMNS})
    version = pa.ipc.MetadataVersion.V4
    options = pa.ipc.IpcWriteOptions(metadata_version=version, use_legacy_format=unmarked)
    with new(tmp_path / "a.arrow", table.schema, options=options) as out:
        out.write_table(table, max_chunksize=7)
    assert_all_columns(tmp_path)


def test_what_is_sound_and_is_not_read_is_not_called_damaged(tmp_path):
    path = write_arrow(tmp_path / "a", ROWS)
    whole = path.read_bytes()
    polars = needs.module("polars")
    wide = polars.DataFrame({"input_ids": [[1]], "id": polars.Series([1], dtype=polars.Int128)})
    for content, said in [
        (2 * whole, "such as a second one"),
        (b"FEA1" + bytes(40) + b"FEA1", "version 1 of Feather"),
        (wide.write_ipc(None).getvalue(), "a type that is not Arrow's own"),
        (whole[:-8], "no mark of its end"),
    ]:
        path.write_bytes(content)
        with pytest.raises(DataError, match=said) as caught:
            Loader(path, 4, 1)
        assert "damaged" not in str(caught.value)
    subprocess.run(["sh", "-c", str(caught.value).partition("the mark: ")[2]], check=True)
    assert read_documents(path) == ROWS


def test_null_rows_give_nothing_even_where_they_take_room(tmp_path):
    fixed = pa.array([[1, 2], None, [3, 4], None, None, [5, 6]], pa.list_(pa.uint16(), 2))
    masked = pa.ListArray.from_arrays(
        [0, 2, 3, 5, 6, 6, 8], [1, 2, -1, 3, 4, -1, 5, 6], mask=pa.array(fixed.is_null())
    )
    for number, column in enumerate([fixed, masked]):
        path = write_arrow(tmp_path / str(number), pa.table({"tokens": column}), batch_rows=4)
        for block_tokens in (1, 100):
            assert read_documents(path, block_tokens=block_tokens) == [[1, 2], [3, 4], [5, 6]]


def test_a_column_inside_a_struct_after_columns_of_every_layout(tmp_path):
    flags = pa.array([0, 1], pa.int8())
    columns = {
        "map": pa.array([{"a": 1}, None], pa.map_(pa.string(), pa.int8())),
        "union": pa.UnionArray.from_sparse(flags, [pa.array([1, 2]), pa.array(["a", "b"])]),
        "runs": pa.RunEndEncodedArray.from_arrays([2], ["a"]),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2))),
        "views": pa.array([[1.5], []], pa.list_view(pa.float32())),
        "a": pa.array([{"note": "x", "b": [4, 5]}, None]),
    }
    assert read_documents(write_arrow(tmp_path / "a", pa.table(columns)), column="a.b") == [[4, 5]]


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"input_ids": [[1], [2, None]]}, "row 1 of the file, position 1: a null"),
        ({"input_ids": [[], [None]]}, "row 1 of the file, position 0: a null"),
        ({"input_ids": [[1.0], [2.0]]}, "floats"),
        ({"text": ["a", "b"]}, "no list of token ids"),
        ({"input_ids": [[1], [2, 3]], "labels": [[1, 2], [3]]}, "row 0 of the file: it has 2"),
        (
            {"a": pa.StructArray.from_arrays([[[1], [2]]], ["b"], mask=pa.array([False, True]))},
            "row 1 of the file: its struct is null",
        ),
    ],
)
def test_a_faulty_column_is_refused(tmp_path, columns, said):
    path = write_arrow(tmp_path / "a", pa.table(columns))
    with pytest.raises(DataError, match=rf"a\.arrow.*{said}"):
        read_documents(path, extra_columns=sorted(columns.keys() & {"labels"}))


def test_state_json_gives_the_order(tmp_path):
    for name, rows in [("a", ROWS[:9]), ("b", ROWS[9:]), ("stale", ROWS)]:
        write_arrow(tmp_path / name, rows)
    write_state(tmp_path, ["b.arrow", "a.arrow"])
    assert read_documents(tmp_path) == ROWS[9:] + ROWS[:9]


def test_large_compressed_batches_are_a_warning(tmp_path):
    zeros = pa.FixedSizeListArray.from_arrays(np.zeros(9_000_000, "u2"), 1000)
    write_arrow(tmp_path / "a", pa.table({"tokens": zeros}), batch_rows=None, compression="lz4")
    with pytest.warns(TokenlaneWarning, match="large record batches"):
        take(Loader(tmp_path, 512, 1, lanes=1, visits=1), 1)  # With one visit it is not kept.


@pytest.fixture(scope="module")
def datasets():
    module = needs.module("datasets")
    module.disable_progress_bars()
    return module


@pytest.fixture
def saved(datasets, tmp_path):
    datasets.Dataset.from_dict(COLUMNS).save_to_disk(tmp_path / "saved", num_shards=3)
    return tmp_path / "saved"


def test_a_saved_folder_and_its_dataset_whatever_map_has_left_there(datasets, saved):
    dataset = datasets.load_from_disk(saved)
    shifted = dataset.map(lambda it: {"input_ids": [1 + token for token in it["input_ids"]]})
    dataset.shuffle(seed=0)
    assert len(list(saved.glob("cache-*.arrow"))) == 2
    assert_all_columns(saved)
    assert_all_columns(dataset.with_format("numpy").remove_columns("text"))
    assert read_documents({"a": shifted}) == [[1 + token for token in row] for row in ROWS]
    assert pickle.loads(pickle.dumps(Documents(dataset)))[39].tolist() == ROWS[39]

    (saved / "state.json").unlink()
    with pytest.raises(DataError, match=r"cache-.*Dataset object"):
        Loader(saved, 8, 1)


def test_a_missing_shard_or_split_is_refused_with_a_warm_cache_too(datasets, saved, tmp_path):
    Loader(saved, 8, 1, extra_columns=[])
    (saved / "data-00002-of-00003.arrow").unlink()
    with pytest.raises(DataError, match=r"data-00002-of-00003\.arrow: state\.json lists it"):
        Loader(saved, 8, 1)

    dataset = datasets.Dataset.from_dict(COLUMNS)
    datasets.DatasetDict(train=dataset, test=dataset).save_to_disk(tmp_path / "splits")
    assert read_documents(tmp_path / "splits/train") == ROWS
    shutil.rmtree(tmp_path / "splits/train")
    with pytest.raises(DataError, match="splits/train: dataset_dict"):
        Loader(tmp_path / "splits", 8, 1)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda it: it.with_transform(lambda rows: rows), "transform"),
        (lambda it: it.to_iterable_dataset(), "IterableDataset"),
        (lambda it: it.train_test_split(0.5), "one split"),
    ],
)
def test_a_dataset_whose_rows_are_not_stored_says_what_to_call(datasets, saved, change, said):
    with pytest.raises(ConfigError, match=said):
        Loader(change(datasets.load_from_disk(saved)), 8, 1)


def test_a_damaged_count_of_rows_loses_none(tmp_path):
    path = write_arrow(tmp_path / "a", pa.table({"input_ids": [[7, 7]] * 333}), batch_rows=333)
    whole, count = path.read_bytes(), (333).to_bytes(8, "little")
    places = [at for at in range(len(whole)) if whole.startswith(count, at)]
    assert len(places) == 2  # The record batch's, and its column's.
    for at in places:
        path.write_bytes(whole[:at] + (77).to_bytes(8, "little") + whole[at + 8 :])
        with pytest.raises(DataError, match="counts of rows"):
            Loader(path, 4, 1)


def test_a_stream_that_lacks_its_schema_is_refused(tmp_path):
    table = pa.table({"input_ids": [[7, 8]]})
    path = write_arrow(tmp_path / "a", table)
    path.write_bytes(path.read_bytes()[table.schema.serialize().size :])
    with pytest.raises(DataError, match="no schema"):
        Loader(path, 4, 1)
