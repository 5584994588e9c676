"""Finding a driver, and the process that it runs in."""

import contextlib
import errno
import ftplib
import gc
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from store_kit import STEPS, open_loader, rows_until_error

import needs
from formats.format_kit import write_megatron
from making import python, read_documents, take
from tokenlane import ConfigError, StorageError
from tokenlane._storage.access import Access
from tokenlane._storage.bridge.failures import Retry, explained

fsspec = needs.module("fsspec")
psutil = needs.module("psutil")


@pytest.mark.parametrize(
    ("scheme", "package", "line"),
    [
        ("s3", "s3fs", "pip install 's3fs>=2025.2'"),
        ("gs", "gcsfs", "conda install -c conda-forge gcsfs"),
        ("az", "adlfs", "pip install adlfs"),
        ("https", "aiohttp", "pip install fsspec 'aiohttp>=3.12' beautifulsoup4"),
        ("hf", "huggingface_hub", "pip install fsspec 'aiohttp>=3.12' huggingface_hub datasets"),
    ],
)
def test_a_missing_driver_gives_the_line_that_installs_it(monkeypatch, scheme, package, line):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigError, match=f"{scheme}:// needs {package}.*`{line}`"):
        open_loader(f"{scheme}://datasets/a/b")


def test_the_s3fs_that_solvers_fall_back_to_is_refused(tmp_path, monkeypatch):
    (tmp_path / "s3fs-0.4.2.dist-info").mkdir()
    (tmp_path / "s3fs-0.4.2.dist-info/METADATA").write_text("Name: s3fs\nVersion: 0.4.2\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError, match=r"newer s3fs than 0\.4\.2.*'s3fs>=2025\.2'"):
        open_loader("s3://corpus/web")


@pytest.fixture
def memory(folder):
    fs = fsspec.filesystem("memory")
    fs.put(f"{folder}/", "/corpus", recursive=True)
    yield fs
    fs.rm("/corpus", recursive=True)


def test_files_in_this_processs_memory_are_read_and_pinned(memory, reference):
    with open_loader("memory://corpus") as loader:
        assert take(loader, STEPS) == reference
    with open_loader("memory://corpus") as loader:
        memory.pipe("/corpus/part-0.parquet", memory.cat("/corpus/part-0.parquet"))
        rows_until_error(loader, "part-0.parquet: .*changed since it was listed")


def test_a_registered_driver_that_is_not_async_serves_one_call_at_a_time(memory, reference):
    class Fragile(type(memory)):
        def __init__(self, **options):
            super().__init__(**options)
            self.in_use = threading.Lock()

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("fragile://"))

        def cat_file(self, path, start, end):
            is_alone = self.in_use.acquire(blocking=False)
            time.sleep(0.002)
            self.in_use.release()
            return super().cat_file(path, start, end) if is_alone else b""

    fsspec.register_implementation("fragile", Fragile, clobber=True)
    with open_loader("fragile://corpus", {"retry_seconds": 0}) as loader:
        assert take(loader, STEPS) == reference


def test_exit_does_not_wait_for_a_stalled_driver_in_the_same_process():
    code = """
        import threading, fsspec, tokenlane
        stalled = threading.Event()
        class Stalling(fsspec.AbstractFileSystem):
            def info(self, path):
                stalled.set()
                threading.Event().wait()
        fsspec.register_implementation("stalling", Stalling)
        threading.Thread(target=tokenlane.Loader, args=["stalling://a", 8, 1], daemon=True).start()
        print(stalled.wait(60))
    """
    assert python(code) == "True\n"


@pytest.fixture
def drivers(monkeypatch, tmp_path):
    """Gives the processes that this test's loaders have started."""
    monkeypatch.setenv("STARTED_FOR", str(tmp_path))

    def running():
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("STARTED_FOR") == str(tmp_path):
                    yield process

    return lambda: [it for it in running() if it.pid != os.getpid()]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_loaders_share_a_process_that_outlives_slurms_signals_and_not_them(
    sites, folder, reference, request
):
    url, drivers = sites("http").upload(folder), request.getfixturevalue("drivers")
    loaders = [open_loader(url), open_loader(url)]
    [driver] = drivers()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        driver.send_signal(number)
    assert take(loaders[0], STEPS) == reference
    loaders.pop(0).close()
    loaders.clear()
    gc.collect()
    wait_until(lambda: not drivers())


def test_the_process_ends_when_its_trainer_is_killed(sites, folder, request):
    url, drivers = sites("http").upload(folder), request.getfixturevalue("drivers")
    code = """
        import os, sys, tokenlane
        if not os.fork():
            loader = tokenlane.Loader(sys.argv[1], 8, 1)
            print(next(iter(loader)).step, flush=True)
            os.kill(os.getpid(), 9)
        os.wait()
    """
    assert python(code, url) == "0\n"
    wait_until(lambda: not drivers())


def test_a_driver_that_is_killed_is_an_error_and_a_new_loader_goes_on(
    sites, folder, reference, request
):
    url, drivers = sites("http").upload(folder), request.getfixturevalue("drivers")
    with open_loader(url) as loader:
        [driver] = drivers()
        driver.kill()
        rows = rows_until_error(loader, "its fsspec driver has ended.*Make the loader again")
        with open_loader(url) as again:
            again.resume(loader.checkpoint())
            assert rows + take(again, STEPS - again.step) == reference


def test_the_process_ends_in_silence(site, folder):
    loader = f"tokenlane.Loader({site.upload(folder)!r}, 8, 1, storage_options={site.options!r})"
    # The process inherits stderr, so this waits for its end too.
    done = subprocess.run(
        [sys.executable, "-c", f"import tokenlane; print(next(iter({loader})).step)"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.stdout, done.stderr) == ("0\n", "")


class SMBOSError(OSError):
    """As smbprotocol's, which is neither a PermissionError nor a FileNotFoundError."""


NO_ACCESS = SMBOSError(0, "Unknown NtStatus error returned 'STATUS_ACCESS_DENIED'")


@pytest.mark.parametrize("absent", [SMBOSError(errno.ENOENT, "No such file"), NO_ACCESS], ids=str)
def test_a_share_need_not_have_the_optional_partners(memory, tmp_path, absent):
    """Samba denies the names that it lacks, if their folder may not be listed."""

    class Share(type(memory)):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("share://"))

        def info(self, path):
            if path not in self.store:
                raise absent
            return super().info(path)

    write_megatron(tmp_path / "web_text_document", [[1, 2], [3]])
    for path in tmp_path.glob("web*"):
        memory.pipe(f"/corpus/{path.name}", path.read_bytes())
    fsspec.register_implementation("share", Share, clobber=True)
    assert read_documents("share://corpus/web_text_document") == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("error", "is_denial"),
    [
        (ftplib.error_perm("530 Login incorrect."), True),
        (type("AuthenticationException", (Exception,), {})("Authentication failed."), True),
        (Exception("No authentication methods available"), True),
        (Exception("Server '[127.0.0.1]:22' not found in known_hosts"), True),
        (SMBOSError(errno.EACCES, "No."), True),
        (NO_ACCESS, True),
        (ftplib.error_temp("421 Too many connections."), False),
        (OSError("Cannot connect to forbidden-books.example"), False),
    ],
    ids=str,
)
def test_only_a_denial_is_not_retried(memory, error, is_denial):
    class Failing(type(memory)):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("failing://"))

        def cat_file(self, path, start, end):
            raise error

    fsspec.register_implementation("failing", Failing, clobber=True)
    access = Access(None, {"retry_seconds": 0.2})
    access.reach(url := "failing://corpus/part-0.parquet")
    with pytest.raises(StorageError, match="credentials" if is_denial else "still after"):
        access.storage.read(access.storage.find(url).info, 0, 4)
    assert (access.storage.retries == 0) == is_denial


@pytest.mark.parametrize("is_revoked", [False, True])
def test_a_token_that_is_revoked_is_told_from_one_that_cannot_be_fetched(is_revoked):
    """gcsfs calls both a 401."""
    google, gcsfs = needs.module("google.auth.exceptions"), needs.module("gcsfs.retry")
    error = gcsfs.HttpError({"code": 401, "message": "Invalid Credentials"})
    error.__cause__ = google.RefreshError("invalid_grant")
    error.__cause__.__cause__ = None if is_revoked else google.TransportError("no route")
    assert explained(error, []).retry == (Retry.NEVER if is_revoked else Retry.IF_IT_HAS_WORKED)
