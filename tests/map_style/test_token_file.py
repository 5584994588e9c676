"""TokenFile gives fixed windows of flat token files."""

import gzip
import os
import pickle

import numpy as np
import pytest

import making
import needs
import tokenlane
from formats import format_kit
from tokenlane import ConfigError, DataError, StorageError, TokenFile

TOKENS = np.arange(65_500, 65_523)


def save(path, tokens=TOKENS, dtype="uint16"):
    if path.suffix == ".npy":
        np.save(path, np.asarray(tokens, dtype))
    else:
        np.asarray(tokens, dtype).tofile(path)
    return path


def assert_windows(dataset, tokens, seq_len):
    count = len(tokens) // seq_len
    assert (len(dataset), dataset.num_tokens) == (count, len(tokens))
    wanted = np.array(tokens[: count * seq_len], np.int64).reshape(count, seq_len)
    np.testing.assert_array_equal(list(dataset), wanted, strict=True)
    np.testing.assert_array_equal(dataset[-1], wanted[-1])
    for index in (count, -count - 1):
        with pytest.raises(IndexError):
            dataset[index]


@pytest.mark.parametrize("dtype", ["uint16", "int32", "uint32", "int64"])
def test_a_bin_and_an_npy_give_the_same_windows(tmp_path, dtype):
    assert_windows(TokenFile(save(tmp_path / "t.bin", dtype=dtype), 5, dtype), TOKENS, 5)
    assert_windows(TokenFile(save(tmp_path / "t.npy", dtype=dtype), 5), TOKENS, 5)


def test_an_npy_may_have_rows_or_lack_its_header(tmp_path):
    assert_windows(
        TokenFile(save(tmp_path / "a.npy", TOKENS[:20].reshape(4, 5)), 4), TOKENS[:20], 4
    )
    bare = save(tmp_path / "b.bin").rename(tmp_path / "b.npy")
    assert_windows(TokenFile(bare, 4, np.uint16), TOKENS, 4)


@pytest.mark.parametrize(("start", "dtype"), [((20240520, 1), "uint16"), ((20240801, 7), "uint32")])
def test_the_header_of_llm_c_is_not_taken_for_tokens(tmp_path, start, dtype):
    header = np.array([*start, len(TOKENS)] + [0] * 253, np.int32)
    (tmp_path / "t.bin").write_bytes(header.tobytes() + TOKENS.astype(dtype).tobytes())
    for given in (None, dtype):
        assert_windows(TokenFile(tmp_path / "t.bin", 4, given), TOKENS, 4)


@pytest.mark.parametrize("name", [it for it in format_kit.FORMATS if "arrow" not in it])
def test_every_flat_format_gives_its_tokens_end_to_end(tmp_path, name):
    kind, rows = format_kit.FORMATS[name], making.documents([5, 1, 8, 3, 9, 4])
    stored = kind.write(tmp_path, [rows[:2], rows[2:]])
    tokens = [token for file in stored for row in file for token in row]
    assert_windows(TokenFile(tmp_path, 4, kind.source.get("dtype")), tokens, 4)


def test_a_list_is_read_in_its_order(tmp_path):
    paths = [save(tmp_path / "b.npy", [1, 2, 3]), save(tmp_path / "a.bin", [4, 5, 6])]
    assert_windows(TokenFile(paths, 2, "uint16"), range(1, 7), 2)


def test_an_id_that_cannot_be_is_refused_where_it_lies(tmp_path):
    for wrong, cause in [(-1, "negative"), (2**40, "too wide")]:
        dataset = TokenFile(save(tmp_path / f"{cause}.npy", [*range(99_999), wrong], "int64"), 10)
        with pytest.raises(DataError, match=f"item -1 has the id {wrong}.*{cause}"):
            dataset[-1]


def test_windows_run_across_many_files_with_few_open(tmp_path):
    paths = [save(tmp_path / f"{i}.npy", range(3 * i, 3 * i + 3)) for i in range(200)]
    before = len(os.listdir("/proc/self/fd"))
    dataset = TokenFile(paths, 7)
    assert_windows(dataset, range(600), 7)
    assert len(os.listdir("/proc/self/fd")) < before + 40


def test_the_npy_output_of_tokenize_is_read(tmp_path):
    tokenizers = needs.module("tokenizers")
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({str(number): number for number in range(900)}, "0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    lines = [" ".join(map(str, range(first, first + 9))) for first in range(0, 900, 9)]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    out = tmp_path / "out"
    settings = {"format": "npy", "shuffle_buffer": 0, "shard_size": 1000, "progress": False}
    summary = tokenlane.tokenize(
        tmp_path / "text.txt", out, tokenizer=tmp_path / "tokenizer.json", workers=1, **settings
    )
    assert summary.shards > 1
    assert_windows(TokenFile(out, 64), range(900), 64)

    save(out / "shard-00001.npy", [1, 2])
    with pytest.raises(DataError, match=r"shard-00001\.npy: index\.json lists it with"):
        TokenFile(out, 64)
    (out / "shard-00001.npy").unlink()
    with pytest.raises(DataError, match=r"shard-00001\.npy.* is missing"):
        TokenFile(out, 64)
    (out / "_unfinished").mkdir()
    with pytest.raises(DataError, match="has not finished"):
        TokenFile(out, 64)


def test_a_pickle_holds_no_tokens_and_refuses_a_changed_file(tmp_path):
    dataset = TokenFile(save(tmp_path / "t.npy", range(60_000)), 10)
    dataset[0]
    pickled = pickle.dumps(dataset)
    assert len(pickled) < 2000
    assert pickle.loads(pickled)[1].tolist() == list(range(10, 20))
    save(tmp_path / "t.npy", range(50_000))
    with pytest.raises(StorageError, match="has changed"):
        pickle.loads(pickled)[0]
    (tmp_path / "t.npy").unlink()
    with pytest.raises(StorageError, match="cannot be mapped"):
        pickle.loads(pickled)[0]


def test_what_is_not_flat_tokens_is_refused_with_its_cause(tmp_path):
    def written(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    whole = save(tmp_path / "t.npy").read_bytes()
    np.savez(tmp_path / "t.npz", TOKENS)
    np.save(tmp_path / "columns.npy", np.asfortranarray(np.ones((3, 4), "uint16")))
    for path, cause in [
        (written("odd.bin", bytes(41)), "cut short"),
        (written("short.npy", whole[:-2]), "cut short"),
        (written("headless.npy", whole[:20]), "cut short inside its header"),
        (written("empty.bin", b""), "is empty"),
        (written("t.bin.gz", gzip.compress(whole)), "is compressed"),
        (tmp_path / "t.npz", "zip archive"),
        (tmp_path / "columns.npy", "by columns"),
        (making.write(tmp_path / "t.parquet", [[1]]), "is Parquet"),
        (save(tmp_path / "floats.npy", dtype="float32"), "not integers"),
        (save(tmp_path / "few.bin", [1, 2]), "fewer than seq_len"),
        (format_kit.write_arrow(tmp_path / "t", [[1]]), "is Arrow"),
    ]:
        with pytest.raises(DataError, match=cause):
            TokenFile(path, 4, "uint16")
    with pytest.raises(DataError, match='give dtype="uint16"'):
        TokenFile(save(tmp_path / "t.bin"), 4)
    with pytest.raises(DataError, match="negative"):
        TokenFile(save(tmp_path / "t.bin"), 4, "int16")[0]


def test_bad_arguments_are_refused(tmp_path):
    bare, stated = save(tmp_path / "t.bin"), save(tmp_path / "t.npy")
    for arguments, message in [
        ((bare, 4, ">u2"), "little-endian"),
        ((bare, 0, "uint16"), "seq_len"),
        ((bare, 4, "float32"), "integer type"),
        ((bare, 4, "words"), "integer type"),
        ((stated, 4, "uint32"), "holds uint16"),
        (("s3://bucket/t.bin", 4), "only a local file"),
    ]:
        with pytest.raises(ConfigError, match=message):
            TokenFile(*arguments)
