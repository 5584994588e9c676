"""`without` leaves out what a list names, and loses none of its rows silently."""

import datetime
import decimal
import itertools
import math
import shutil
import uuid

import numpy as np
import pyarrow as pa
import pytest
from scored_rows import numbers_in, scored  # noqa: F401

import needs
from making import documents, python, write
from tokenlane import ConfigError, Documents, Source
from tokenlane._selection import key_list, without
from tokenlane.errors import TokenlaneWarning

# ruff: noqa: F811


@pytest.mark.parametrize(
    "content",
    [
        b"id\n00007\n00310\n",
        b'\xef\xbb\xbf"id"\r\n"00007"\r\n00310\r\n\r\n',
        b"score,year\n7,2023\n110,2024\n7,1999",
        b"_file,_row\nyear=2023/part.parquet,7\nyear=2024/part.parquet,10",
    ],
)
def test_without_takes_a_csv_as_people_save_it(scored, tmp_path, content):
    (tmp_path / "bad.csv").write_bytes(content)
    gone = set(range(600)) - set(numbers_in(Source(scored, without=tmp_path / "bad.csv")))
    assert gone == ({7, 207, 310, 510} if content.startswith(b"score") else {7, 310})


@pytest.mark.parametrize("part", [24, 25, 31, 1000])
def test_no_line_of_a_csv_is_lost_between_its_parts(tmp_path, monkeypatch, part):
    monkeypatch.setattr(key_list, "_BYTES_AT_ONCE", part)
    texts = [f"{it}{end}" for it in range(8) for end in ('" disk', ',\n"x"', "")]
    data = write(tmp_path / "a.parquet", {"input_ids": documents([1] * 25), "text": [*texts, "z"]})
    lines = "".join(f'{it}" disk\r\n"{it},\n""x"""\r\n{it}\n' for it in range(8))
    (tmp_path / "bad.csv").write_bytes(f"text\r\n{lines}".encode())
    assert numbers_in(Source(data, without=tmp_path / "bad.csv")) == [24]
    (tmp_path / "bad.csv").write_text('text\n1\n"2\n3\n4\n')
    with pytest.raises(ConfigError, match="a quotation has no end"):
        Documents(Source(data, without=tmp_path / "bad.csv"))


def test_a_key_with_stray_spaces_is_refused(scored, tmp_path):
    (tmp_path / "bad.csv").write_text("id\n00007\n00008 \n")
    with pytest.raises(ConfigError, match=r"bad\.csv, row 3: '00008 ' has white space"):
        Documents(Source(scored, without=tmp_path / "bad.csv"))


def test_without_is_read_again_when_it_changes(scored, tmp_path):
    for ids in (["00001"], ["00002", "00003"]):
        keys = write(tmp_path / "bad.parquet", {"id": ids})
        assert len(Documents(Source(scored, without=keys))) == 600 - len(ids)


def test_keys_that_cannot_match_are_named(scored):
    with pytest.raises(ConfigError, match=r"has the column 'url'.*Its columns are"):
        Documents(Source(scored, without=pa.table({"url": ["a"]})))
    with pytest.raises(ConfigError, match="'score' does not fit int64"):
        Documents(Source(scored, without=pa.table({"score": ["high"]})))
    with pytest.raises(ConfigError, match=r"_file 'part.parquet' names both .*2023.* and .*2024"):
        Documents(Source(scored, without=pa.table({"_file": ["part.parquet"], "_row": [1]})))
    with pytest.raises(ConfigError, match="Give each name once"):
        Documents(Source(scored, without=pa.table([["1"], ["2"]], names=["id", "id"])))
    for _ in range(2):  # The second finds the selection in the cache.
        with pytest.warns(TokenlaneWarning, match="no row matches without="):
            Documents(Source(scored, without=pa.table({"id": [7]})))


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet"])
def test_the_index_that_pandas_saves_is_no_key(scored, tmp_path, writer):
    frame = needs.module("pandas").DataFrame({"id": ["00001", "00002", "00004"]}, index=[9, 2, 3])
    getattr(frame, writer)(tmp_path / "bad")
    assert numbers_in(Source(scored, without=tmp_path / "bad"))[:3] == [0, 3, 5]


@pytest.mark.parametrize(
    "keys",
    [
        {"id": ["c", None]},
        {"weight": [-0.0, math.nan]},
        "_file,id\na.parquet,c\na.parquet,\n",
        '_file,_row\na.parquet,2\na.parquet,""\n',
    ],
)
def test_a_null_key_matches_nothing_and_is_told_of(tmp_path, keys):
    columns = {"id": ["", None, "c", None], "weight": [math.nan, None, 0.0, 1.0]}
    data = write(tmp_path / "a.parquet", {"input_ids": documents([3] * 4), **columns})
    (tmp_path / "bad.csv").write_text(str(keys))
    source = Source(data, without=tmp_path / "bad.csv" if isinstance(keys, str) else pa.table(keys))
    with pytest.warns(TokenlaneWarning, match="a null or an empty cell in 1 of its 2 rows"):
        assert numbers_in(source) == [0, 1, 3]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([2**64 - 1, 2**64 - 2, 0], pa.uint64()),
        pa.array([-1, -2, None]),
        pa.array([False, True, None]),
        pa.array([b"a", b"b", b""], pa.binary_view()),
        pa.array(["a", "b", "a"]).dictionary_encode(),
        pa.array([uuid.UUID(int=it).bytes for it in range(3)], pa.uuid()),
        pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
        pa.array([datetime.date(2020, 1, it) for it in (1, 2, 3)]),
        pa.array([decimal.Decimal(it) / 10 for it in range(3)]),
        pa.array(np.array([0.1, 0.2, 0.3], np.float16)),
    ],
    ids=lambda it: str(it.type),
)
def test_a_key_may_be_of_any_plain_type(tmp_path, values):
    write(tmp_path / "a.parquet", {"input_ids": documents([3] * 3), "key": values})
    write(tmp_path / "b.parquet", {"input_ids": [[9000]], "key": pa.nulls(1)})
    assert numbers_in(Source(tmp_path, without=pa.table({"key": values[1:2]}))) == [0, 2, 9]


def test_keys_whose_hashes_collide_are_told_apart(scored, monkeypatch):
    monkeypatch.setattr(without, "_ROW_MASK", 2**63 - 1)
    keys = pa.table({"id": ["00007", "00008", "00007", "x"], "score": [7, 9, 7, 7]})
    assert set(range(600)) - set(numbers_in(Source(scored, without=keys))) == {7}


@pytest.fixture
def corpus(tmp_path):
    """Two sources, whose files have the same names."""
    for number, name in enumerate(["web/a", "web/b", "code/a", "code/b"]):
        rows = [[1000 * (2 * number + it)] for it in range(2)]
        write(tmp_path / "corpus" / f"{name}.parquet", rows)
    return tmp_path / "corpus"


def left_of(source, *names, row=1):
    return numbers_in(
        Source(source, without=pa.table({"_file": names, "_row": [row] * len(names)}))
    )


@pytest.mark.parametrize(
    "name",
    [
        "./b.parquet",
        "../corpus/web//b.parquet",
        "{}/code/../web/b.parquet",
        "file://{}/web/b.parquet",
    ],
)
def test_a_file_may_be_spelt_in_any_way(corpus, name):
    assert left_of(corpus / "web", "web/a.parquet", name.format(corpus)) == [0, 2]


def test_one_list_serves_several_sources_and_a_part_of_one(corpus):
    names = "web/a.parquet", "web/b.parquet", f"{corpus}/code/b.parquet"
    assert left_of(corpus / "web", *names) == [0, 2]
    assert left_of(corpus / "code", *names) == [4, 5, 6]
    assert left_of(corpus / "web/a*", *names) == [0]
    assert left_of(corpus / "code", *names[:2]) == [4, 5, 6, 7]


def test_rows_that_cannot_match_are_told_of(corpus):
    with pytest.warns(TokenlaneWarning, match="_file 'web/c.parquet' names no file"):
        assert left_of(corpus / "web", "web/a.parquet", "web/c.parquet") == [0, 2, 3]


def test_a_list_that_counts_rows_from_1_is_refused(corpus):
    keys = pa.table({"_file": ["a.parquet"] * 2, "_row": [1, 2]})
    with pytest.raises(ConfigError, match=r"_row 2 of a\.parquet, whose rows are 0 to 1"):
        numbers_in(Source(corpus / "web", without=keys))
    assert numbers_in(Source(corpus / "web", without=keys[:1])) == [0, 2, 3]


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_list_for_the_files_in_another_place_is_refused(corpus, tmp_path, carry):
    carry(corpus / "web", tmp_path / "scratch")
    with pytest.raises(ConfigError, match=r"looks like .*scratch/b.parquet.*only the end"):
        left_of(tmp_path / "scratch", f"{corpus}/web/b.parquet")
    assert left_of(tmp_path / "scratch", "b.parquet") == [0, 1, 2]


def test_a_list_that_is_too_long_is_refused_before_it_is_read(scored, tmp_path, monkeypatch):
    monkeypatch.setattr(key_list, "MAX_KEYS", 1000)
    monkeypatch.setattr("tokenlane.source.MAX_KEYS", 1000)
    table = pa.table({"_row": range(1001)})
    damaged = write(tmp_path / "bad.parquet", table.to_pydict())
    damaged.write_bytes(b"PAR1" + bytes(500) + damaged.read_bytes()[504:])
    (tmp_path / "bad.csv").write_text("_row\n" + "1\n" * 2**21 + "not,reached\n")
    endless = pa.RecordBatchReader.from_batches(table.schema, itertools.cycle(table.to_batches()))
    for keys in (table, endless, damaged, tmp_path / "bad.csv"):
        with pytest.raises(ConfigError, match="has more than 1,000 rows"):
            Documents(Source(scored, without=keys))


@pytest.mark.full
@pytest.mark.parametrize("columns", [["_file", "_row"], ["id"]])
def test_a_key_takes_tens_of_bytes(tmp_path, columns):
    count = 3_000_000
    ids = pa.array(np.arange(count)).cast(pa.string())
    keys = {"_file": pa.repeat("a.parquet", count), "_row": np.arange(count) % 2, "id": ids}
    write(tmp_path / "a.parquet", {"input_ids": [[1], [2], [3]], "id": ["0", "1", "x"]})
    write(tmp_path / "few", {name: keys[name][:1] for name in columns})
    write(tmp_path / "many", {name: keys[name] for name in columns})
    code = """
        import sys, tokenlane
        for name in ("few", "many"):
            source = tokenlane.Source(f"{sys.argv[1]}/a.parquet", without=f"{sys.argv[1]}/{name}")
            rows = len(tokenlane.Documents(source))
            print(rows, open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
    """
    _, before, left, after = map(int, python(code, tmp_path).split())
    assert left == 1
    assert (after - before) * 1024 / count < 60
