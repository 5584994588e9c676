"""A local file that shows a sign of change is read on only if it is still the same data."""

import os
import shutil

import numpy as np
import pytest

from making import command, take, write
from tokenlane import Documents, Loader, StorageError

SETTINGS = {"seq_len": 50, "batch_size": 2, "lanes": 1, "block_tokens": 100, "shuffle": False}


def parquet(folder, value):
    write(folder / "a.parquet", [[value, value + 1] * 50] * 100, row_group_size=10)


def npy_shard(folder, value):
    folder.mkdir()
    np.save(folder / "a.npy", np.tile([value, value + 1], 5000))
    np.save(folder / "a.offsets.npy", np.arange(0, 10_001, 100))


def touch(path):
    os.utime(path, (1, path.stat().st_mtime + 5))


def restore_from_a_copy(path):
    shutil.copy(path, path.with_name(".copy")).replace(path)


@pytest.mark.parametrize("make", [parquet, npy_shard])
@pytest.mark.parametrize("change", [touch, restore_from_a_copy, lambda path: path.chmod(0o600)])
def test_the_same_data_is_read_on(tmp_path, make, change):
    make(folder := tmp_path / "data", 7)
    assert command("index", folder, "--output", tmp_path / "saved").returncode == 0
    expected = take(Loader(folder, **SETTINGS), 100)
    loader, documents = Loader(folder, **SETTINGS), Documents(folder)
    for _ in range(2):
        for path in list(folder.iterdir()):
            change(path)
        loader.seek(1)
        loader.seek(0)
        assert take(loader, 100) == expected
    assert documents[99].tolist() == [7, 8] * 50
    for packing in ("concat", "best_fit"):
        assert take(Loader(tmp_path / "saved", **SETTINGS, packing=packing), 100) == expected
    assert command("verify", tmp_path / "saved").returncode == 0


@pytest.mark.parametrize("make", [parquet, npy_shard])
@pytest.mark.parametrize("replace", [os.replace, shutil.copy2])
def test_other_data_of_the_same_size_and_time_is_refused(tmp_path, make, replace):
    make(tmp_path / "data", 7)
    make(tmp_path / "other", 9)
    path, other = (min((tmp_path / name).iterdir()) for name in ("data", "other"))
    assert path.stat().st_size == other.stat().st_size
    os.utime(other, ns=(0, path.stat().st_mtime_ns))
    assert command("index", path.parent, "--output", tmp_path / "saved").returncode == 0
    loaders = [Loader(source, **SETTINGS) for source in (path.parent, tmp_path / "saved")]
    replace(other, path)
    for loader in loaders:
        with pytest.raises(StorageError, match=rf"{path.name}: changed"):
            take(loader, 1)
