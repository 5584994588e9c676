"""Flat files that are damaged, or are not what they seem."""

import functools
import gzip
import json
import re
import shutil
import struct

import numpy as np
import pytest
from format_kit import (
    FORMATS,
    ids,
    megatron_index,
    save,
    write_bare,
    write_datatrove,
    write_dolma,
    write_megatron,
    write_npy,
    write_npy_shard,
)

from making import command, read_documents, take
from tokenlane import (
    ConfigError,
    DataError,
    Documents,
    Loader,
    Source,
    TableLoader,
)

ROWS = [[11, 12, 13], [21], [31, 32, 33, 34, 35]]
MORE = [[41, 42], [51, 52, 53, 54, 55, 56], [61]]


PARTNERED = [write_megatron, write_datatrove, write_dolma, write_npy_shard]


@pytest.mark.parametrize("writer", PARTNERED)
def test_any_missing_file_of_a_pair_is_named(tmp_path, writer):
    (folder := tmp_path / "whole").mkdir()
    writer(folder / "x", ROWS)
    writer(folder / "y", MORE)
    for lost in sorted(set(folder.glob("y.*")) - {folder / "y.ds.metadata"}):
        copy = shutil.copytree(folder, tmp_path / lost.name)
        assert read_documents(copy) == ROWS + MORE
        (copy / lost.name).unlink()
        with pytest.raises(DataError, match=re.escape(f"{copy / lost.name}: is missing")):
            Loader(copy, 4, 1)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_short_anywhere_is_refused_by_name(tmp_path, name):
    FORMATS[name].write(tmp_path, [ROWS])
    for path in sorted(set(tmp_path.iterdir()) - set(tmp_path.glob("*.metadata"))):
        whole = path.read_bytes()
        sizes = range(0, len(whole), 1 if len(whole) < 200 else 8)
        if name == "bare_ends_with":  # Nothing says how long it should be.
            sizes = [size for size in sizes if size % 4 or not size]
        elif name in ("dolma", "datatrove_without_metadata") and path.suffix in (".npy", ".ds"):
            sizes = [size for size in sizes if size != len(whole) // 2]  # That is 16-bit ids.
        for size in sizes:
            path.write_bytes(whole[:size])
            with pytest.raises(DataError, match="part-0"):
                Loader(Source(tmp_path, **FORMATS[name].source), 4, 1)
        path.write_bytes(whole)


def floats_in_megatron(stem):
    write_megatron(stem, ROWS)
    save(stem, ".idx", megatron_index([3, 1, 5], [0, 1, 2, 3], "int32", code=6))


def older_megatron(stem):
    write_megatron(stem, ROWS)
    save(stem, ".idx", b"TNTIDX\0\0" + bytes(80))


def index_of_a_fork(change):
    def make(stem):
        write_megatron(stem, ROWS)
        save(stem, ".idx", change(megatron_index([3, 1, 5], [0, 1, 2, 3], "int32")))

    return make


def three_bytes_an_id(stem):
    write_dolma(stem, ROWS)
    save(stem, ".npy", bytes(27))


def gap_between_dolmas_documents(stem):
    write_dolma(stem, ROWS)
    save(stem, ".csv.gz", gzip.compress(b"0,3,a,b,1\n4,9,a,b,2\n"))


def litdata(stem):
    save(stem.with_name("chunk-0-0"), ".bin", bytes(64))
    stem.with_name("index.json").write_text(json.dumps({"chunks": [], "config": {}}))


def levanter(stem):
    stem.with_name("shard_ledger.json").write_text("{}")
    (chunks := stem.with_name("input_ids") / "data/c").mkdir(parents=True)
    (chunks / "0").write_bytes(bytes(64))


def npy(array):
    return lambda stem: np.save(stem.with_name("a.npy"), array)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (floats_in_megatron, r"a\.idx: .*floats"),
        (older_megatron, r"a\.idx: .*TNTIDX"),
        (index_of_a_fork(lambda it: it[:9] + b"\2" + it[10:]), "version is 2. If another tool"),
        (index_of_a_fork(lambda it: it[:17] + b"\v" + it[18:]), "type 11. If another tool"),
        (index_of_a_fork(lambda it: it + bytes(12)), "longer than its header says. If another"),
        (lambda stem: save(stem, ".bin", b"\x89HDF\r\n\x1a\n"), r"a\.bin: is an HDF5 file"),
        (npy(np.ones(4, bool)), r"a\.npy: holds booleans"),
        (three_bytes_an_id, r"a\.npy: .*width of an id is unknown"),
        (gap_between_dolmas_documents, r"a\.csv\.gz: .*document 1 runs from token 4"),
        (lambda stem: write_bare(stem, ROWS), r"a\.bin: .*dtype="),
        (lambda stem: save(stem, ".ds", bytes(8)), r"a\.ds: .*width of an id is unknown"),
        (lambda stem: save(stem, ".idx", bytes(8)), r"a\.bin: is missing, and .*a\.idx.*`cat`"),
        (lambda it: save(it, ".bin", struct.pack("<256i", 20240522, 1, *[0] * 254)), "llm.c.*glob"),
        (lambda stem: save(stem, ".bin", b"PK\x03\x04 torch.save"), r"a\.bin: is a zip"),
        (lambda stem: write_megatron(stem, [[1], [2, -7]]), "row 1 .*position 1: the id -7"),
        (npy(np.ones(4, "float32")), r"a\.npy: holds floats"),
        (npy(np.ones(4, ">u2")), r"a\.npy: holds big-endian"),
        (npy(np.array([[1], [2, 3]], object)), r"a\.npy: .*not integers"),
        (npy(np.ones((2, 2, 2), int)), r"a\.npy: has 3 dimensions"),
        (npy(np.asfortranarray(np.eye(3, dtype=int))), r"a\.npy: is stored by columns"),
        (npy(np.array([1, 2**31])), "position 1: the id 2147483648"),
        (lambda stem: write_npy(stem.with_name("labels_mask_0"), ROWS), "holds no token ids"),
        (lambda it: save(it.with_name("shard.00000"), ".mds.zstd", b"x"), "MDS.*StreamingDataset"),
        (litdata, "litdata.*Parquet"),
        (levanter, "Levanter.*Parquet"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, make, said):
    make(tmp_path / "a")
    with pytest.raises(DataError, match=said):
        Loader(tmp_path, 4, 1)


def test_litdata_does_not_pass_for_a_bare_array(tmp_path):
    litdata(tmp_path / "a")
    for path in (tmp_path, tmp_path / "*.bin", tmp_path / "chunk-0-0.bin"):
        with pytest.raises(DataError, match=r"litdata\.StreamingDataset"):
            Loader(Source(path, dtype="uint16"), 4, 1)


def test_damage_that_only_reading_shows_names_its_place(tmp_path):
    rows = [[7, 9] * 20_000, [8, 9, -3]]
    for source, said in [
        (write_megatron(tmp_path / "a", rows), "row 1 of the file, position 2: the id -3"),
        (
            Source(write_npy(tmp_path / "b", rows), ends_with=9),
            "token 40002 of the file: the id -3",
        ),
    ]:
        loader = Loader(source, 1000, 50)
        with pytest.raises(DataError, match=said):
            list(loader)
    path, index = write_megatron(tmp_path / "c", ROWS), bytearray((tmp_path / "c.idx").read_bytes())
    index[34 + 4 * 3 + 8] += 4  # Where the second sequence starts.
    save(tmp_path / "c", ".idx", index)
    with pytest.raises(DataError, match=r"c\.idx: .*sequence 1 does not follow"):
        read_documents(path)


def test_settings_that_do_not_suit_the_files(tmp_path):
    megatron = write_megatron(tmp_path / "a", ROWS)
    wide, narrow, widest = (
        write_bare(tmp_path / it, [range(100, 400)], it) for it in ("uint32", "uint16", "int64")
    )
    for path, settings, error, said in [
        (megatron, {"dtype": "uint16"}, ConfigError, "holds int32, and dtype is uint16"),
        (megatron, {"ends_with": 13}, ConfigError, "store no boundaries"),
        (wide, {"dtype": "uint16"}, DataError, 'wider. Give dtype="uint32"'),
        (wide, {"dtype": "uint64"}, DataError, 'narrower. Give dtype="uint32"'),
        (narrow, {"dtype": "uint32"}, DataError, 'narrower. Give dtype="uint16"'),
        (widest, {"dtype": "uint32"}, DataError, 'wider. Give dtype="uint64"'),
        (wide, {"dtype": "uint8", "starts_with": 50256}, ConfigError, "cannot occur"),
        (wide, {"dtype": "float32"}, ConfigError, "integer type"),
        (wide, {"ends_with": 1, "starts_with": 2}, ConfigError, "either"),
    ]:
        with pytest.raises(error, match=said):
            Loader(Source(path, **settings), 4, 1)
    with pytest.raises(DataError, match="only Parquet"):
        TableLoader(megatron, ["input_ids"], 1)


EVEN_ROWS = [list(range(300 + row, 400 + row)) for row in range(8)]
WITHOUT_A_WIDTH = [write_dolma, functools.partial(write_datatrove, metadata=False)]


@pytest.mark.parametrize("writer", WITHOUT_A_WIDTH)
@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_half_of_a_file_does_not_pass_for_narrower_ids(tmp_path, writer, dtype):
    path = writer(tmp_path / "a", EVEN_ROWS, dtype)
    assert read_documents(tmp_path) == EVEN_ROWS
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match="cut in half"):
        Loader(tmp_path, 4, 1)
    with pytest.raises(DataError, match="cut short"):
        Loader(Source(tmp_path, dtype=dtype), 4, 1)


@pytest.mark.parametrize("writer", WITHOUT_A_WIDTH)
def test_half_of_the_boundaries_do_not_pass_for_wider_ids(tmp_path, writer):
    path = writer(tmp_path / "a", EVEN_ROWS[:4], "uint16")
    path.write_bytes(ids(EVEN_ROWS, "uint16").tobytes())
    with pytest.raises(DataError, match="list of documents seems cut in half"):
        Loader(tmp_path, 4, 1)


@pytest.mark.parametrize("name", ["ends_with", "starts_with"])
def test_a_delimiter_that_never_occurs_is_refused_in_a_new_run(tmp_path, name):
    path = write_bare(tmp_path / "a", [[5, 6, 7, 9]] * 30)
    source = Source(path, dtype="uint32", **{name: 8})
    for read in Documents, read_documents:
        with pytest.raises(ConfigError, match=f"{name} is 8, which does not occur"):
            read(source)
    flags = "--dtype=uint32", f"--{name.replace('_', '-')}=8"
    assert "does not occur" in command("verify", path, *flags).stdout
    stored = Loader(source, 4, 1, order=1)
    take(stored, 3)
    again = Loader(source, 4, 1)
    again.resume(stored.checkpoint())
    assert take(again, 2) == take(stored, 2)


def test_a_delimiter_may_be_rare_but_no_long_file_may_lack_it(tmp_path):
    book, source = [5] * 300_000 + [8], Source(tmp_path, dtype="uint32", ends_with=8)
    write_bare(tmp_path / "a-0", [book, book])
    write_bare(tmp_path / "a-1", [[6, 7]])
    assert Documents(source).lengths().tolist() == [len(book), len(book), 2]
    np.full(2**22, 5, np.uint32).tofile(tmp_path / "a-2.bin")
    with pytest.raises(ConfigError, match=r"a-2\.bin: ends_with is 8"):
        Documents(source)
