"""The cache saves time, and a bad one costs nothing but time."""

import os
import subprocess
import sys

import pytest

from making import command, read_documents, take, write, write_folder
from tokenlane import ConfigError, DataError, Loader, StorageError


@pytest.fixture
def data(tmp_path):
    write_folder(tmp_path / "data")
    return tmp_path / "data"


def footers_read(data, cache):
    return Loader(data, 8, 1, cache_dir=cache).stats.requests


def test_only_a_changed_files_footer_is_read_again(data, tmp_path):
    cache = tmp_path / "cache"
    assert [footers_read(data, cache) for _ in range(2)] == [3, 0]
    write(data / "part-1.parquet", [[7, 8, 9]])
    assert [footers_read(data, cache) for _ in range(2)] == [1, 0]
    assert [7, 8, 9] in read_documents(data, cache_dir=cache)
    assert sorted(it.suffix for it in cache.iterdir() if it.suffix != ".key") == [".index", ".kept"]


def test_a_rewrite_that_keeps_size_and_time_is_seen(tmp_path):
    path = write(tmp_path / "a.parquet", [[1], [2, 3]])
    before = path.stat()
    state = Loader(path, 8, 1).checkpoint()
    write(path, [[1], [2, 4]])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert Loader(path, 8, 1).checkpoint() != state


def test_a_damaged_cache_is_built_again(data, tmp_path):
    cache = tmp_path / "cache"
    footers_read(data, cache)
    (file,) = cache.glob("*.index")
    good = file.read_bytes()
    for at in range(0, len(good), 37):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]):
            file.write_bytes(bad)
            assert footers_read(data, cache) == 3
            assert file.read_bytes() == good


def test_an_unwritable_cache_and_a_read_only_dataset_work(data, tmp_path):
    (tmp_path / "file").touch()
    before = {path: path.stat().st_ctime_ns for path in [data, *data.iterdir()]}
    assert read_documents(data, cache_dir=tmp_path / "file/cache") == read_documents(data)
    assert before == {path: path.stat().st_ctime_ns for path in [data, *data.iterdir()]}


@pytest.mark.full
def test_many_processes_build_one_cache_while_one_dies_writing(data, tmp_path):
    code = """if True:
        import resource, signal, sys, tokenlane
        if sys.argv[3] == "0":
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        loaders = [tokenlane.Loader(sys.argv[1], 8, 1, cache_dir=sys.argv[2]) for _ in range(2)]
        print([memoryview(next(iter(it)).tokens).tolist() for it in loaders])
    """
    cache = tmp_path / "cache"

    def start(number):
        line = [sys.executable, "-B", "-c", code, data, cache, str(number)]
        return subprocess.Popen(line, stdout=subprocess.PIPE, text=True)

    with start(0) as victim:
        assert victim.wait() < 0
    assert [path.stat().st_size for path in cache.iterdir()] == [100]
    others = [start(number) for number in range(1, 16)]
    printed = {process.communicate(timeout=120)[0] for process in others}
    assert printed == {f"{[take(Loader(data, 8, 1), 1)] * 2}\n"}
    assert footers_read(data, cache) == 0


def test_a_saved_index_pins_a_run_to_its_files(data, tmp_path):
    index = tmp_path / "web.index"
    assert command("index", data, "--output", index).returncode == 0
    direct = Loader(data, 8, 2)
    write(data / "part-9.parquet", [[1]])
    pinned = Loader(index, 8, 2)
    assert pinned.stats.bytes_read < 2 * index.stat().st_size
    assert take(pinned, 20) == take(direct, 20)
    assert pinned.checkpoint() == direct.checkpoint()

    with pytest.raises(ConfigError, match="alone"):
        Loader([index, data], 8, 2)
    write(data / "part-0.parquet", [[2]])
    with pytest.raises(StorageError, match=r"part-0.*changed"):
        list(Loader(index, 8, 2))
    index.write_bytes(index.read_bytes()[:-1])
    with pytest.raises(DataError, match="tokenlane index"):
        Loader(index, 8, 2)
