"""Rows with columns to choose them by."""

import datetime

import pytest

from making import documents, random_lengths, write
from tokenlane import Documents


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Two hive partitions of 300 rows each."""
    folder, rows = tmp_path_factory.mktemp("scored"), documents(random_lengths(600))
    start = datetime.datetime(2020, 1, 1, 23, 30, tzinfo=datetime.UTC)
    for first, year in [(0, 2023), (300, 2024)]:
        numbers = range(first, first + 300)
        columns = {
            "input_ids": rows[first : first + 300],
            "score": [it % 200 for it in numbers],
            "id": [f"{it:05}" for it in numbers],
            "meta": [{"lang": "en" if it % 2 else "it's"} for it in numbers],
            "seen": [start + datetime.timedelta(days=it) for it in numbers],
        }
        write(folder / f"year={year}" / "part.parquet", columns, row_group_size=50)
    return folder


def numbers_in(source, **settings):
    return [int(it[0]) // 1000 for it in Documents(source, **settings)]
