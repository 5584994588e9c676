"""How flat files are named, and what their writers vary."""

import gzip
import shutil

import numpy as np
import pyarrow as pa
import pytest
from format_kit import (
    FORMATS,
    MEGATRON_CODES,
    ids,
    megatron_index,
    save,
    write_arrow,
    write_bare,
    write_datatrove,
    write_dolma,
    write_llm_c,
    write_megatron,
    write_npy,
)

from making import pieces_of, read_documents, take, ways_on, write
from tokenlane import (
    CheckpointError,
    DataError,
    Documents,
    Loader,
    Source,
)
from tokenlane._catalog.discovery import list_files
from tokenlane._catalog.formats import may_be_parquet
from tokenlane._storage.access import Access

ROWS = [[11, 12, 13], [21], [31, 32, 33, 34, 35]]
MORE = [[41, 42], [51, 52, 53, 54, 55, 56], [61]]


@pytest.mark.parametrize("named", ["", "a.b", "a.b.bin", "a.b.idx", "*.bin", "*.idx", "a.*"])
def test_megatron_as_a_folder_either_file_a_glob_or_its_prefix(tmp_path, named):
    write_megatron(tmp_path / "a.b", ROWS)
    assert read_documents(tmp_path / named) == ROWS


def test_a_list_that_a_shell_expanded_reads_each_file_once(tmp_path):
    write_megatron(tmp_path / "a", ROWS)
    write_datatrove(tmp_path / "b", MORE, metadata=False, loss=MORE)
    assert read_documents(sorted(tmp_path.iterdir())) == ROWS + MORE


def test_megatrons_own_caches_are_not_tokens(tmp_path):
    write_megatron(tmp_path / "a", ROWS)
    (cache := tmp_path / "a/cache/GPTDataset_indices").mkdir(parents=True)
    np.save(cache / "0f3a-GPTDataset-train-shuffle_index.npy", np.arange(9))
    np.save(tmp_path / "a_train_indexmap_9ns_8sl_1s_doc_idx.npy", np.arange(9))
    assert read_documents(tmp_path) == read_documents(tmp_path / "a") == ROWS


@pytest.mark.parametrize("dtype", MEGATRON_CODES)
def test_every_integer_type_of_megatron(tmp_path, dtype):
    assert read_documents(write_megatron(tmp_path / "a", ROWS, dtype)) == ROWS


def test_without_a_table_of_documents_each_sequence_is_one(tmp_path):
    path = write_megatron(tmp_path / "a", ROWS)
    save(tmp_path / "a", ".idx", megatron_index([3, 1, 5], [0], "int32"))
    assert read_documents(path) == ROWS


def test_a_multimodal_index_is_read_only_if_all_is_text(tmp_path):
    path, index = write_megatron(tmp_path / "a", ROWS), (tmp_path / "a.idx").read_bytes()
    save(tmp_path / "a", ".idx", index + bytes([0, 0, 0]))
    assert read_documents(path) == ROWS
    save(tmp_path / "a", ".idx", index + bytes([0, 1, 0]))
    with pytest.raises(DataError, match=r"a\.idx: is multimodal, and sequence 1"):
        read_documents(path)


def extra(source, name):
    with Loader(source, 9, 1, shuffle=False, packing="concat", extra_columns=[name]) as loader:
        return next(iter(loader)).extra[name]


def test_neox_labels_and_datatroves_loss_are_extra_columns(tmp_path):
    labels = [[-100, -100, 13], [21], [-100, 32, 33, 34, 35]]
    (tmp_path / "neox").mkdir()
    write_megatron(tmp_path / "neox/chat_text_document", ROWS, "uint16")
    write_megatron(tmp_path / "neox/chat_text_label_document", labels)
    assert read_documents(tmp_path / "neox") == ROWS
    assert extra(tmp_path / "neox", "labels").tolist() == [ids(labels, int).tolist()]

    mask = [[label >= 0 for label in row] for row in labels]
    path = write_datatrove(tmp_path / "a", ROWS, loss=mask)
    assert extra(path, "loss_mask").tolist() == [ids(mask, bool).tolist()]
    with pytest.raises(DataError, match=r'a\.ds: column "labels" is missing.*"loss_mask"'):
        extra(path, "labels")
    save(tmp_path / "a", ".ds.loss", bytes(8))
    with pytest.raises(DataError, match=r"a\.ds\.loss: has 8 bytes.*cut short"):
        extra(path, "loss_mask")


def test_datatrove_with_only_its_metadata_old_or_new(tmp_path):
    for dtype, first_line in [("uint16", "gpt2"), ("uint32", "a|b|4")]:
        save(tmp_path / "a", ".ds", ids(ROWS, dtype).tobytes())
        save(tmp_path / "a", ".ds.metadata", f"{first_line}\r\n9\r\n9.0 T".encode())
        save(tmp_path / "total", ".ds.metadata", b"gpt2|2\n9\n9.0 T")  # The merger's.
        assert read_documents(Source(tmp_path, ends_with=21)) == [[11, 12, 13, 21], ROWS[2]]


def test_dolma_with_a_header_a_long_document_and_an_unused_writer(tmp_path):
    rows = [[5] * 65_535, [6], [7] * 70_000]
    write_dolma(tmp_path / "part-0", rows)
    write_npy(tmp_path / "part-0", rows, "uint16")
    save(tmp_path / "part-1", ".csv.gz", gzip.compress(b""))
    save(tmp_path / "part-1", ".npy", bytes(4096))
    assert read_documents(tmp_path) == rows


def test_the_rows_of_a_matrix_are_documents_unless_an_id_parts_them(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 2, 9], [3, 9, 4]], "uint8"))
    assert read_documents(tmp_path) == [[1, 2, 9], [3, 9, 4]]
    assert read_documents(Source(tmp_path, ends_with=9)) == [[1, 2, 9], [3, 9], [4]]


def test_a_file_named_by_itself_needs_no_usual_ending(tmp_path):
    write_bare(tmp_path / "a", ROWS, "uint16").rename(tmp_path / "tokens")
    write_arrow(tmp_path / "b", MORE).rename(tmp_path / "table")
    assert read_documents(Source(tmp_path / "tokens", dtype=np.uint16)) == [ids(ROWS, int).tolist()]
    assert read_documents(tmp_path / "table") == MORE


def test_training_and_validation_shards_together_are_refused(tmp_path):
    write_llm_c(tmp_path / "web_val_000000", ROWS, "uint16")
    write_llm_c(tmp_path / "web_train_000001", MORE, "uint16")
    with pytest.raises(DataError, match="several splits") as caught:
        Loader(tmp_path, 4, 1)
    assert read_documents(ways_on(caught.value)[0]) == [ids(MORE, int).tolist()]


@pytest.mark.parametrize("name", ["megatron", "datatrove", "dolma", "llm_c", "bare_ends_with"])
def test_concat_opens_without_a_pass_and_reads_each_byte_about_once(tmp_path, name):
    rows = np.random.default_rng(0).integers(1000, 70_000, (2000, 1000)).tolist()
    FORMATS[name].write(tmp_path, [rows])
    size, source = 4 * 2_000_000, Source(tmp_path, **FORMATS[name].source)
    loader = Loader(source, 999, 50, shuffle=False, block_tokens=500_000, repeat=False)
    assert loader.stats.bytes_read < 0.06 * size
    assert sum(batch.lengths.sum() for batch in loader) == loader.num_tokens
    assert loader.stats.bytes_read < 1.15 * size
    assert Loader(source, 999, 50).stats.requests == 0


def test_a_checkpoint_follows_a_copy_and_tells_equal_sized_shards_apart(tmp_path):
    rows = np.random.default_rng(0).integers(1000, 60_000, (2, 100, 2000)).tolist()
    for folder, files in [("a", rows), ("swapped", rows[::-1])]:
        FORMATS["megatron"].write(tmp_path / folder, files)
    first = Loader(tmp_path / "a", 64, 2)
    take(first, 3)
    copy = Loader(shutil.copytree(tmp_path / "a", tmp_path / "copy"), 64, 2)
    copy.resume(first.checkpoint())
    assert take(copy, 3) == take(first, 3)
    with pytest.raises(CheckpointError, match="part-0"):
        Loader(tmp_path / "swapped", 64, 2).resume(first.checkpoint())


def test_a_checkpoint_holds_the_delimiter_but_not_whether_documents_were_counted(tmp_path):
    path = write_npy(tmp_path / "a", ROWS * 50)
    source = Source(path, ends_with=13)
    state = Loader(source, 4, 1).checkpoint()
    assert len(Documents(source)) == 51
    assert Loader(source, 4, 1).checkpoint() == state
    for other in (Source(path, starts_with=13), Source(path, ends_with=21), path):
        with pytest.raises(CheckpointError):
            Loader(other, 4, 1).resume(state)


def test_a_named_column_serves_a_mixture_with_flat_files(tmp_path):
    sources = {"a": write_megatron(tmp_path / "a", ROWS), "b": write(tmp_path / "b.pq", MORE, "x")}
    with Loader(sources, 9, 2, column="x", shuffle=False, repeat=False) as loader:
        assert pieces_of(next(iter(loader))) == ROWS + MORE


def test_a_long_series_is_told_from_parquet_by_its_ends(tmp_path):
    for number in range(20):
        write_megatron(tmp_path / f"part-{number:02}", ROWS)
        write(tmp_path / f"_parquet/part-{number:02}.bin", MORE)
    assert read_documents(tmp_path) == 20 * ROWS
    assert read_documents(tmp_path / "_parquet") == 20 * MORE
    [found] = list_files(Access(None, {}), [str(tmp_path)])
    assert may_be_parquet(found) == []


def test_a_list_takes_its_column_from_a_format_that_names_them(tmp_path):
    arrow = write_arrow(tmp_path / "b", pa.table({"tokens": MORE}))
    assert read_documents([write_megatron(tmp_path / "a", ROWS), arrow]) == ROWS + MORE
