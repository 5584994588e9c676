"""Documents gives any document of a Parquet token column."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import making
import needs
from tokenlane import ConfigError, DataError, Documents, StorageError


def write_large(path, largest=50_000, **options):
    """A row group of several blocks, with empty rows."""
    rng = np.random.default_rng(0)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(0, 40, 600) ** 2 * 3)])
    tokens = rng.integers(0, largest, offsets[-1])
    making.write(path, {"input_ids": pa.ListArray.from_arrays(offsets, tokens)}, **options)
    return [document for document in np.split(tokens, offsets[1:-1]) if len(document)]


def test_documents_come_in_storage_order(tmp_path):
    wanted = making.write_folder(tmp_path)
    documents = Documents(tmp_path)
    assert len(documents) == len(wanted)
    assert [document.tolist() for document in documents] == wanted
    assert documents[np.int64(-1)].tolist() == wanted[-1]
    assert documents[0].dtype == np.int32
    assert [it.tolist() for it in documents.__getitems__([5, -2, 5])] == [
        wanted[i] for i in (5, -2, 5)
    ]
    assert documents.__getitems__([]) == []


def test_empty_and_null_rows_are_no_documents(tmp_path):
    rows = [[], [7, 8], None, None, [], [], [9], []]
    documents = Documents(making.write(tmp_path / "t.parquet", rows, "ids", row_group_size=2))
    assert [document.tolist() for document in documents] == [[7, 8], [9]]
    assert documents.lengths().tolist() == [2, 1]


def test_lengths_keep_the_shape_of_the_indices(tmp_path):
    wanted = np.array(list(map(len, making.write_folder(tmp_path))))
    documents = Documents(tmp_path)
    for indices in ([[3, -1], [80, 3]], [], 4, range(10)):
        found = documents.lengths(indices)
        np.testing.assert_array_equal(found, wanted[np.array(indices, int)], strict=True)


@pytest.mark.parametrize("index", [92, -93, 2**63, 10**30])
def test_an_index_out_of_range_raises(tmp_path, index):
    making.write_folder(tmp_path)
    documents = Documents(tmp_path)
    for read in (documents.lengths, documents.__getitems__, lambda it: documents[it[0]]):
        with pytest.raises(IndexError, match="92 items"):
            read([index])
        with pytest.raises(TypeError):
            read([1.0])


@pytest.mark.parametrize(
    "layout",
    [{}, {"largest": 2**31, "write_page_index": True}, {"data_page_version": "2.0"}],
    ids=str,
)
def test_random_reads_are_right_within_a_capped_cache(tmp_path, layout):
    wanted = write_large(tmp_path / "t.parquet", data_page_size=50_000, **layout)
    documents = Documents(tmp_path, cache_bytes=1_500_000)

    def check(index):
        np.testing.assert_array_equal(documents[index], wanted[index])
        return documents.resident_bytes

    with ThreadPoolExecutor(3) as threads:
        sizes = list(threads.map(check, random.Random(0).sample(range(len(wanted)), 40)))
    assert 0 < max(sizes) <= 1_500_000
    assert documents.lengths().tolist() == list(map(len, wanted))


def test_a_cached_document_is_not_read_again_and_cannot_be_spoilt(tmp_path):
    path = making.write(tmp_path / "t.parquet", [[1, 70_000]])
    cached, uncached = Documents(path), Documents(path, cache_bytes=0)
    cached[0][:] = uncached[0][:] = 5
    making.write(path, [[2, 3, 4]])
    assert cached[0].tolist() == [1, 70_000]
    with pytest.raises(StorageError, match=r"t\.parquet"):
        uncached[0]


def test_a_pickle_is_small_and_refuses_other_data(tmp_path):
    wanted = write_large(tmp_path / "t.parquet")
    documents = Documents(tmp_path)
    documents[0]
    pickled = pickle.dumps(documents)
    assert len(pickled) < 2000
    np.testing.assert_array_equal(pickle.loads(pickled)[-1], wanted[-1])
    making.write(tmp_path / "a.parquet", [[1]])
    with pytest.raises(StorageError, match="added, removed or rewritten"):
        pickle.loads(pickled)[0]


def test_bad_sources_are_refused(tmp_path):
    with pytest.raises(DataError, match="holds no token"):
        Documents(making.write(tmp_path / "empty.parquet", [[], None]))
    with pytest.raises(DataError, match='"other" is missing'):
        Documents(making.write(tmp_path / "t.parquet", [[1]]), column="other")
    with pytest.raises(ConfigError, match="cache_bytes"):
        Documents(tmp_path / "t.parquet", cache_bytes="plenty")


def test_workers_read_from_s3_after_the_parent_has(tmp_path, minio):
    data = needs.module("torch.utils.data")
    wanted = making.write_folder(tmp_path)
    documents = Documents(minio.upload(tmp_path), storage_options=minio.storage_options)
    assert documents[3].tolist() == wanted[3]
    assert documents.lengths().tolist() == list(map(len, wanted))
    loader = data.DataLoader(documents, 16, num_workers=2, collate_fn=list)
    assert [document.tolist() for batch in loader for document in batch] == wanted
