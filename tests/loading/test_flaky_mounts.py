"""The passing faults of network file systems. A preloaded library stands in for the mount."""

import errno
import json
import os
import subprocess
import textwrap
from pathlib import Path

import pytest

import needs
from making import python, take, write
from tokenlane import Loader

FOR_EVER = 2**30
PRELUDE = """
import json, os, signal, sys, threading, time, tokenlane
def fail(call, code, times):
    os.symlink(f"{code} {times}", f"{os.environ['FAULTS']}/{call}")
def open_loader():
    return tokenlane.Loader(os.environ["MOUNT"], 8, 2, lanes=2)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("mount") / "flaky_mount.so"
    compiler = needs.program(os.environ.get("CC", "cc"))
    source = Path(__file__).with_name("flaky_mount.c")
    subprocess.run([compiler, "-shared", "-fPIC", source, "-o", built, "-ldl"], check=True)
    return built


@pytest.fixture
def on_mount(library, tmp_path):
    """Runs a script, after PRELUDE, for which tmp_path/"mount" is flaky."""
    for number in range(5):
        write(tmp_path / f"mount/{number}.parquet", [[number] * 32])
    (tmp_path / "faults").mkdir()
    variables = {"MOUNT": tmp_path / "mount", "FAULTS": tmp_path / "faults"}
    # A space in the folder's name would part LD_PRELOAD's list.
    folders = filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")])
    variables |= {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": os.pathsep.join(folders)}
    return lambda code, *arguments: python(
        PRELUDE + textwrap.dedent(code), *arguments, env=os.environ | variables
    )


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("open", errno.ESTALE),
        ("pread", errno.ESTALE),
        ("pread", errno.EIO),
        ("fstat", errno.ESHUTDOWN),
        ("stat", errno.ETIMEDOUT),
        ("readdir", errno.ENOTCONN),
    ],
)
def test_a_passing_fault_does_not_show(on_mount, tmp_path, call, code):
    script = """
        fail(*sys.argv[1:], times=3)
        loader = open_loader()
        rows = [row for batch in loader for row in batch.tokens.tolist()]
        print(json.dumps([rows, loader.stats.retries]))
    """
    rows, retries = json.loads(on_mount(script, call, code))
    assert rows == take(Loader(tmp_path / "mount", 8, 2, lanes=2), 10)
    assert retries >= 3


def test_ctrl_c_ends_the_retries_and_loses_nothing(on_mount):
    script = """
        loader = open_loader()
        fail("pread", *sys.argv[1:])
        def interrupt():
            while loader.stats.retries == 0:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        try:
            threading.Thread(target=interrupt).start()
            next(iter(loader))
        except KeyboardInterrupt:
            os.unlink(os.environ["FAULTS"] + "/pread")
            print(next(iter(loader)).step)
    """
    assert on_mount(script, errno.ESTALE, FOR_EVER) == "0\n"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (errno.EACCES, "Permission denied. Check that it is there"),
        pytest.param(errno.EIO, "error, still after 30 s of retries", marks=pytest.mark.full),
    ],
)
def test_a_fault_that_lasts_is_an_error(on_mount, code, said):
    script = """
        loader = open_loader()
        fail("open", *sys.argv[1:])
        try:
            next(iter(loader))
        except tokenlane.StorageError as error:
            print(loader.stats.retries > 0, error)
    """
    output = on_mount(script, code, FOR_EVER)
    assert output.startswith(f"{code == errno.EIO} /")
    assert ".parquet: cannot open it" in output
    assert said in output
