"""Signals, forks, exits and the limits of a machine."""

import os
import re
import subprocess
import sys

import pytest

from making import python, take, write
from tokenlane import Loader, TokenlaneError, _core
from tokenlane._synthetic import write_web_like


def test_importing_tokenlane_imports_no_heavy_library(small):
    code = """
        import sys, tokenlane
        next(iter(tokenlane.Loader(sys.argv[1], 8, 2)))
        print([name for name in ("torch", "pyarrow", "tokenizers") if name in sys.modules])
    """
    assert python(code, small.folder) in ("[]\n", "['pyarrow']\n")  # A wheel's libraries need it.


def test_a_killed_job_leaves_nothing_behind(small, tmp_path):
    code = """if True:
        import sys, tokenlane
        for batch in tokenlane.Loader(sys.argv[1], 8, 2, cache_dir=sys.argv[2]).stream():
            if batch.step == 5:
                print(flush=True)
    """
    line = [sys.executable, "-c", code, small.folder, tmp_path]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with open(f"/proc/{job.pid}/maps") as maps, open("/proc/locks") as locks:
            # The checkout and its environment may lie there themselves.
            mapped = [it for it in maps if not re.search(r"\.so\b", it) and sys.prefix not in it]
            assert "/dev/shm" not in "".join(mapped)
            assert f" {job.pid} " not in locks.read()
        job.kill()
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".index", ".key"]
    assert take(Loader(small.folder, 8, 2, cache_dir=tmp_path), 3)


def test_a_forked_child_goes_on_with_threads_of_its_own(small):
    code = """
        import os, sys, tokenlane
        loader = tokenlane.Loader(sys.argv[1], 8, 2, threads=3)
        batches = loader.stream()
        for round in range(30):
            expected = memoryview(loader.batch_at(round + 1).tokens).tolist()
            kept = next(batches)
            if (child := os.fork()) == 0:
                del kept
                sys.exit(round % 2 and memoryview(next(batches).tokens).tolist() != expected)
            assert os.waitpid(child, 0)[1] == 0
        print(loader.step)
    """
    assert python(code, small.folder) == "30\n"


def test_exit_is_clean_while_daemon_threads_wait_for_batches(small):
    code = """
        import sys, threading, time, tokenlane
        def consume():
            for _ in tokenlane.Loader(sys.argv[1], 4096, 64).stream():
                pass
        threading.excepthook = lambda it: it.exc_type is SystemExit or print(it.exc_value)
        for _ in range(3):
            threading.Thread(target=consume, daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert python(code, small.folder) == "done\n"


def test_exit_is_clean_while_a_daemon_thread_imports_the_extension():
    code = """
        import sys, threading, time, tokenlane
        entered = threading.Event()
        class Slow:
            def find_spec(self, name, *_):
                while name == "numpy":
                    entered.set()
                    time.sleep(0.001)
        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=lambda: tokenlane._core, daemon=True).start()
        sys.modules["lingers"] = Lingers()
        print(entered.wait(60))
    """
    assert python(code) == "True\n"


def test_ctrl_c_gets_through_a_slow_batch_and_loses_nothing(tmp_path):
    write(tmp_path / "a.parquet", [[1, 2, 3]])
    code = """
        import os, signal, sys, threading, tokenlane
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader = tokenlane.Loader(sys.argv[1], 2**14, 512, block_tokens=1)  # A block a token.
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            next(iter(loader))
        except KeyboardInterrupt:
            print(loader.step)
    """
    assert python(code, tmp_path) == "0\n"


def test_thousands_of_files_under_a_low_limit_of_descriptors(tmp_path):
    content = write(tmp_path / "0.parquet", [[1, 2, 3]]).read_bytes()
    for number in range(1, 5000):
        (tmp_path / f"{number}.parquet").write_bytes(content)
    code = """
        import resource, sys, tokenlane
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        loader = tokenlane.Loader(sys.argv[1], 10, 5)
        print(sum(sum(memoryview(b.tokens).cast("B")) for _ in range(2) for b in loader))
    """
    assert python(code, tmp_path) == f"{2 * 5000 * 6}\n"


def test_a_dropped_loader_stops_its_threads(small):
    before = len(os.listdir("/proc/self/task"))
    for _ in range(20):
        next(iter(Loader(small.folder, 8, 2, threads=4)))
    assert len(os.listdir("/proc/self/task")) < before + 8


def test_a_close_while_the_threads_start_stops_them(small, monkeypatch):
    loader, start = Loader(small.folder, 8, 2, threads=2), _core.Prefetcher

    def start_as_another_thread_closes(*arguments):
        loader.close()
        return start(*arguments)

    monkeypatch.setattr(_core, "Prefetcher", start_as_another_thread_closes)
    with pytest.raises(TokenlaneError, match="closed"):
        next(iter(loader))
    assert (loader.step, loader.stats.resident_bytes) == (0, 0)


def test_a_close_while_another_thread_starts_reading_holds(small, monkeypatch):
    loader = Loader(small.folder, 8, 2)
    prefetch = loader._run.prefetch

    def start_as_another_thread_closes(*arguments):
        loader.close()
        return prefetch(*arguments)

    monkeypatch.setattr(loader._run, "prefetch", start_as_another_thread_closes)
    with pytest.raises(TokenlaneError, match="closed"):
        next(iter(loader))
    assert loader.stats.resident_bytes == 0


@pytest.mark.parametrize(
    ("limit", "threads", "rows", "said"),
    [
        ("RLIMIT_AS", 64, 1, "ResourceError: the process cannot start another thread. Lower"),
        ("RLIMIT_AS", 1, 2**12, "OutOfMemoryError: the process is out of memory. Lower"),
        ("RLIMIT_NOFILE", 1, 1, "no file descriptor left. Raise `ulimit -n`"),
    ],
)
def test_a_limit_of_the_process_is_named_and_loses_nothing(tmp_path, limit, threads, rows, said):
    write(tmp_path / "a.parquet", [[7] * 2**16])
    code = """
        import resource, sys, tokenlane
        limit, threads, rows = getattr(resource, sys.argv[2]), *map(int, sys.argv[3:])
        loader = tokenlane.Loader(sys.argv[1], 2**13, rows, threads=threads)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        old = resource.getrlimit(limit)
        resource.setrlimit(limit, (mapped + 2**26 if limit == resource.RLIMIT_AS else 3, old[1]))
        try:
            next(iter(loader))
        except tokenlane.TokenlaneError as error:
            print(f"{type(error).__name__}: {error}")
        resource.setrlimit(limit, old)
        assert next(iter(loader)).step == 0
    """
    assert said in python(code, tmp_path, limit, threads, rows)


def test_a_fault_of_the_extension_is_a_tokenlane_error_too(small):
    packed = next(iter(Loader(small.folder, 8, 2)))._packed
    with pytest.raises(TokenlaneError, match="This is a bug"):
        packed.aligned(7)  # There is no such column.


def test_memory_levels_off_with_data_far_beyond_the_budget(tmp_path):
    write_web_like(tmp_path / "0.parquet", rows=4000, seed=0, row_group_size=100)
    for number in range(1, 25):
        (tmp_path / f"{number}.parquet").symlink_to("0.parquet")
    code = """
        import sys, time, tokenlane
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        loader = tokenlane.Loader(sys.argv[1], 2048, 16, lanes=8, memory_budget="8MiB", threads=2)
        before, peak = resident(), 0
        for batch in loader:
            if batch.step % 200 == 0:
                time.sleep(0.02)
                peak = max(peak, resident())
        print(peak - before)
    """
    assert int(python(code, tmp_path)) < (8 + 12) * 2**20
