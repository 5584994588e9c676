"""A batch's arrays."""

import gc
import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import needs
from making import documents, pieces_of, rows_of, take, write
from tokenlane import Loader


def first_batch(path, rows, seq_len, batch_size, **settings):
    write(path / "a.parquet", rows)
    return next(iter(Loader(path, seq_len, batch_size, shuffle=False, **settings)))


def test_every_export_shares_the_batchs_memory(small):
    tokens = next(iter(Loader(small.folder, 16, 4))).tokens
    array = np.from_dlpack(tokens)
    assert (array.shape, array.dtype, tokens.shape) == ((4, 16), np.int32, (4, 16))
    arrow = pa.array(tokens)
    assert arrow.type == pa.list_(pa.int32(), 16)
    for view in (np.asarray(tokens), np.asarray(memoryview(tokens)), arrow.values.to_numpy()):
        assert view.ctypes.data == array.ctypes.data
    assert '"dltensor"' in repr(tokens.__dlpack__())
    assert '"dltensor_versioned"' in repr(tokens.__dlpack__(max_version=(1, 0)))
    copy = np.from_dlpack(tokens, copy=True)
    assert np.array_equal(copy, array)
    assert not np.shares_memory(copy, array)


def test_torch_gets_the_tokens_by_every_door(tmp_path):
    torch = needs.module("torch")
    tokens = first_batch(tmp_path, [[1, 2, 3, 4]], 2, 2).tokens
    for convert in (torch.asarray, torch.as_tensor, torch.tensor):
        assert convert(tokens).dtype == torch.int32
        assert convert(tokens, dtype=torch.long).tolist() == [[1, 2], [3, 4]]
    assert torch.from_dlpack(tokens).data_ptr() == torch.asarray(tokens).data_ptr()
    assert torch.frombuffer(tokens, dtype=torch.int32).tolist() == [1, 2, 3, 4]


def test_tokens_can_be_indexed_and_written_as_bytes(tmp_path):
    tokens = first_batch(tmp_path, [[1, 2, 3, 4]], 2, 2).tokens
    assert (tokens[0].tolist(), tokens[-1, 0], tokens[:, 1].tolist()) == ([1, 2], 3, [2, 4])
    assert [row.tolist() for row in tokens] == [[1, 2], [3, 4]]
    assert pa.array(tokens[1]).to_pylist() == [3, 4]
    assert (type(tokens + 1), type(tokens.max())) == (np.ndarray, np.int32)
    file = io.BytesIO()
    file.write(tokens)
    assert np.frombuffer(file.getvalue(), np.int32).tolist() == [1, 2, 3, 4]


def test_dlpack_refuses_another_device(tmp_path):
    tokens = first_batch(tmp_path, [[1, 2, 3, 4]], 2, 2).tokens
    assert '"dltensor"' in repr(tokens.__dlpack__(dl_device=tokens.__dlpack_device__()))
    with pytest.raises(BufferError, match="device"):
        tokens.__dlpack__(dl_device=(2, 0))  # CUDA


@pytest.mark.parametrize("export", [np.from_dlpack, memoryview, lambda it: pa.array(it).values])
def test_a_kept_batch_is_never_overwritten(small, export):
    with Loader(small.folder, 4096, 4, lanes=1, memory_budget="1MiB") as loader:
        batch = next(loader.stream())
        kept, expected = export(batch.tokens), np.from_dlpack(batch.tokens).copy()
        del batch
        take(loader, 30)
    del loader
    gc.collect()
    assert np.array_equal(np.asarray(kept).ravel(), expected.ravel())


def test_boundaries_follow_documents_and_rows(tmp_path):
    batch = first_batch(tmp_path, documents([3, 15, 6]), 8, 3)
    assert batch.cu_seqlens.tolist() == [0, 3, 8, 16, 18, 24]
    assert batch.position_ids.tolist() == [
        [0, 1, 2, 0, 1, 2, 3, 4],
        [0, 1, 2, 3, 4, 5, 6, 7],
        [0, 1, 0, 1, 2, 3, 4, 5],
    ]
    assert batch.cu_seqlens.dtype == batch.position_ids.dtype == np.int32
    assert (batch.max_seqlen, type(batch.max_seqlen)) == (8, int)
    assert batch.lengths.tolist() == [8, 8, 8]


def test_an_eos_inside_a_document_is_no_boundary(tmp_path):
    batch = first_batch(tmp_path, [[1, 9, 2], None, [], [9, 3, 4]], 8, 1, eos=9)
    assert pieces_of(batch) == [[1, 9, 2, 9], [9, 3, 4, 9]]


@pytest.mark.parametrize("item", [pa.int32(), pa.uint32(), pa.int64()])
@pytest.mark.parametrize("largest", [32_768, 65_535, 65_536, 128_255, 2**31 - 1])
def test_large_ids_are_not_narrowed(tmp_path, item, largest):
    write(tmp_path / "a.parquet", [[largest, 0] * 20], item=item)
    batch = next(iter(Loader(tmp_path, 41, 1, shuffle=False, eos=2**31 - 2)))
    assert rows_of(batch) == [[largest, 0] * 20 + [2**31 - 2]]


def test_threads_that_share_a_loader_get_each_batch_once(small):
    loader = Loader(small.folder, 8, 2, lanes=4, block_tokens=300)
    expected = take(Loader(small.folder, 8, 2, lanes=4, block_tokens=300), 600)
    with ThreadPoolExecutor(3) as pool:
        shares = pool.map(lambda _: list(itertools.islice(loader.stream(), 200)), range(3))
    batches = sorted(itertools.chain(*shares), key=lambda batch: batch.step)
    assert [row for batch in batches for row in rows_of(batch)] == expected
