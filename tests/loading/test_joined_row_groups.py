"""Best fit joins small row groups into one block. Users still name them as they are stored."""

import os

import pytest

from making import PADDED_DAMAGE, documents, pieces_of, spoil, write
from tokenlane import DataError, Loader, StorageError, TokenlaneWarning

JOINED = {"packing": "best_fit"}


def test_small_row_groups_leave_no_padding_and_rows_keep_their_numbers(tmp_path):
    rows = documents([30] * 400)
    write(tmp_path / "a.parquet", rows, row_group_size=2)
    loader = Loader(tmp_path, 300, 4, **JOINED)
    assert len(loader) == 10
    for batch in loader:
        assert pieces_of(batch) == [rows[it.row] for it in loader.documents(batch.step)]
    assert loader.find("a.parquet", loader.documents(7)[3].row, before=10) == [7]


def test_exclusions_name_row_groups_as_they_are_stored(tmp_path):
    rows = documents([30] * 40)
    write(tmp_path / "a.parquet", rows, row_group_size=2)
    loader = Loader(tmp_path, 300, 1, **JOINED)
    loader.exclude([("a.parquet", 9)], row_groups=[("a.parquet", 7)])
    left = [row for number, row in enumerate(rows) if number not in (9, 14, 15)]
    assert sorted(piece for batch in loader for piece in pieces_of(batch)) == left
    assert loader.stats.excluded_tokens == {"default": 90}


@pytest.mark.filterwarnings(PADDED_DAMAGE)
def test_damage_loses_its_joined_block_and_is_counted(tmp_path):
    path, rows = tmp_path / "a.parquet", documents([30] * 40)
    write(path, rows, row_group_size=2)
    job = {"block_tokens": 300, "on_damage": "pad", **JOINED}
    Loader(path, 300, 1, **job).save_index(tmp_path / "run.index")
    stamp = path.stat()
    spoil(path, 7)
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    loader = Loader(path, 300, 1, index=tmp_path / "run.index", **job)
    with pytest.warns(TokenlaneWarning, match="row group 7"):
        assert sorted(it for batch in loader for it in pieces_of(batch)) == rows[:10] + rows[20:]
    assert loader.stats.damaged_tokens == {"default": 300}

    def read_without(groups):
        loader = Loader(path, 300, 1, index=tmp_path / "run.index", block_tokens=300, **JOINED)
        loader.exclude(row_groups=[("a.parquet", it) for it in groups])
        return sorted(it for batch in loader for it in pieces_of(batch))

    for group in (6, 7):  # Neither may hide the loss of the others.
        with pytest.raises(DataError, match=r"row group 7.*Row groups 5 to 9 are packed together"):
            read_without([group])
    assert read_without(range(5, 10)) == rows[:10] + rows[20:]


def test_a_lost_file_needs_the_blocks_that_the_index_knows(tmp_path):
    rows, index = documents([30] * 80), tmp_path / "run.index"
    write(tmp_path / "data" / "a.parquet", rows[:40], row_group_size=2)
    lost = write(tmp_path / "data" / "b.parquet", rows[40:], row_group_size=2)
    Loader(lost.parent, 300, 1, **JOINED).save_index(index)
    lost.unlink()
    with pytest.raises(StorageError, match=r"b.parquet.*the index has no bins for these settings"):
        Loader(lost.parent, 300, 1, block_tokens=300, index=index, **JOINED)
    loader = Loader(lost.parent, 300, 1, index=index, **JOINED)
    loader.exclude(files=["b.parquet"])
    assert sorted(it for batch in loader for it in pieces_of(batch)) == rows[:40]
