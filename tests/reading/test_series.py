"""Names that show missing or doubled data get a warning, and ordinary layouts get none."""

import re
import warnings

import pytest

from making import command, write
from tokenlane import Loader, TokenlaneWarning
from tokenlane._checks.files import check_series

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def of(total, numbers, name="train-{:05}-of-{:05}.parquet"):
    return [name.format(number, total) for number in numbers]


def plain(numbers, name="shard-{:05}.parquet"):
    return [name.format(number) for number in numbers]


def said(names, where="/data"):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        check_series(where, [f"/data/{name}" for name in names])
    return [str(it.message) for it in seen]


MISSING = {
    "in the middle": (of(4, [0, 1, 3]), "3 of its 4, and lacks train-00002-of-00004.parquet"),
    "the last": (of(4, [0, 1, 2]), "lacks train-00003-of"),
    "either end": (of(4, [1, 2, 3]), "lacks train-00000-of.* or train-00004-of"),
    "all but one": (of(1024, [0], "c4.{:05}-of-{:05}.json.gz"), "1 of its 1,024"),
    "counted from 1": (of(3, [1, 3], "p{}of{}.txt"), "lacks p2of3.txt"),
    "with hashes": (of(3, [0, 2], "t-{0}-of-{1}-{0}a1b2c3d4e5f6a7b.parquet"), "lacks t-1-of-3"),
    "in one split": (of(2, [0, 1]) + of(2, [0], "test-{}-of-{}.parquet"), "lacks test-1-of-2"),
    "in one folder": (of(2, [0, 1], "a/{}-of-{}") + of(2, [0], "b/{}-of-{}"), "b/0-of-2 has 1"),
    "a folder": (of(3, [1, 3], "shard_{:02}_of_{:02}/a.jsonl"), "lacks shard_02_of_03"),
    "a plain number": (plain([0, 1, 3]), "skip shard-00002.parquet"),
    "one of three": (plain([0, 2]), "skip shard-00001.parquet"),
    "unpadded": (plain([*range(1, 7), *range(8, 12)], "c_{}.jsonl.bz2"), "skip c_7.jsonl.bz2"),
    "the last of two numbers": (plain([0, 2, 3], "000_{:05}.parquet"), "skip 000_00001"),
    "in many folders": ([f"{n}/0-of-2" for n in range(50)], r"\(and 49 more like it\)"),
}


@pytest.mark.parametrize("case", MISSING)
def test_a_missing_shard_is_named(case):
    names, finding = MISSING[case]
    [message] = said(names)
    assert re.search(f"^/data: .*{finding}.*Finish the copy", message)


DOUBLED = {
    "two totals": (of(3, range(3)) + of(4, range(4)), "00003.parquet and .*00004.* two series"),
    "two uploads": (["t-0-of-1-0123456789ab.pq", "t-0-of-1-ba9876543210.pq"], "same number"),
    "whole and parts": (["train.parquet", *of(2, [0, 1])], "train.parquet looks like the whole"),
    "a shard's copy": ([*of(2, [0, 1]), "train-00001-of-00002 (1).parquet"], "a copy of"),
    "a folder's copy": (["en/x.parquet", "en (1)/x.parquet"], "a copy of /data/en/x.parquet"),
    "two compressions": (["x.jsonl.gz", "x.jsonl.zst"], "a copy of"),
    "a shard unpacked": ([*of(2, [0, 1], "{}-of-{}.txt.gz"), "0-of-2.txt"], "a copy of"),
    **{
        copy: (["x.parquet", copy], f"{re.escape(copy)} looks like a copy of /data/x.parquet")
        for copy in [
            "x (1).parquet",
            "x(2).parquet",
            "x copy.parquet",
            "x copy 2.parquet",
            "x - Copy.parquet",
            "x - Copy (2).parquet",
            "x (another copy).parquet",
            "x (Ann's conflicted copy 2024-01-02).parquet",
            "Copy of x.parquet",
            "x_old.parquet",
            "x.bak.parquet",
            "x.parquet.1",
            "x.parquet.gz",
            "x.snappy.parquet",
        ]
    },
}


@pytest.mark.parametrize("case", DOUBLED)
def test_doubled_data_is_named(case):
    names, finding = DOUBLED[case]
    [message] = said(names)
    assert re.search(f"^/data: .*{finding}.*may repeat", message)


ORDINARY = {
    "from 0": of(4, range(4)),
    "from 1": of(4, range(1, 5)),
    "up to the total": of(4, range(5)),
    "splits": of(3, range(3)) + of(1, [0], "test-{:05}-of-{:05}.parquet"),
    "configs": of(3, range(3), "en/{}-of-{}.parquet") + of(2, range(2), "de/{}-of-{}.parquet"),
    "languages last": of(2, range(2), "{}-of-{}.en.txt") + of(1, [0], "{}-of-{}.de.txt"),
    "dealt among folders": of(4, [0, 1], "a/{}-of-{}.pq") + of(4, [2, 3], "b/{}-of-{}.pq"),
    "hashes": of(2, [0, 1], "t-{0}-of-{1}-{0}a1b2c3d4e5f6a7b.parquet"),
    "hive": plain([0, 1, 3], "day=1/part.{}.parquet") + plain([0, 1, 3], "day={}/part-0.parquet"),
    "spark": plain([0, 1, 3], f"part-{{:05}}-{UUID}-c000.snappy.parquet"),
    "spark's appends": [f"part-00000-{it}-c000.parquet" for it in (UUID, UUID.replace("f", "e"))],
    "duckdb": plain([0, 1, 3], "data_{}.parquet"),
    "days": plain([1, 2, 3, 5], "2024-01-{:02}.jsonl"),
    "years": plain([2019, 2020, 2022], "{}.jsonl"),
    "ids": plain([1, 7, 42, 1000], "book{}.txt"),
    "a later range": plain([10, 11, 13]),
    "shards with an index": [*plain([0, 1, 3]), "index.json"],
    "numbered in brackets": plain([1, 2, 3], "scan ({}).txt"),
    "words": ["copy.txt", "old.txt", "photocopy.txt", "photo.txt", "10-of-3.txt"],
    "one name in two folders": ["a/x.parquet", "b/x.parquet"],
    "pairs": ["x.bin", "x.idx", "x.npy", "x.offsets.npy"],
    "nothing": [],
}


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_layout_gets_no_warning(case):
    assert said(ORDINARY[case]) == []


@pytest.mark.parametrize(
    ("where", "names"),
    [
        ("train-0000[0-2]-of-*", of(8, range(3))),
        ("train-0000[1-3]-of-*", of(4, [1, 2, 3])),
        ("**/*0-of-*.parquet", of(30, [0, 10, 20])),
        ("train-00001-of-00008.parquet", of(8, [1])),
        ("shard-0000[013].parquet", plain([0, 1, 3])),
        ("shard_1_of_3", ["shard_1_of_3/a.jsonl"]),
    ],
)
def test_what_a_glob_leaves_out_is_not_missing(where, names):
    assert said(names, f"/data/{where}") == []


@pytest.mark.parametrize("where", ["*.parquet", "train-*", "train-0000[0-2]-of-*"])
def test_what_a_glob_would_have_found_is_missing(where):
    [message] = said(of(8, [0, 2]), f"/data/{where}")
    assert "lacks train-00001-of-00008" in message


def test_the_loader_warns_with_a_cold_cache_and_a_warm_one(tmp_path):
    for name in of(4, [0, 1, 3]):
        write(tmp_path / name, [[1, 2, 3]])
    for _ in range(2):
        with pytest.warns(TokenlaneWarning, match="lacks train-00002-of-00004"):
            Loader(tmp_path, 2, 1)
    assert "lacks train-00002-of-00004" in command("verify", tmp_path).stderr
