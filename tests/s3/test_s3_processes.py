"""Ctrl-C, fork and exit, each in a process of its own, with the SDK and through fsspec."""

import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from s3_kit import SETTINGS, STEPS, open_loader

import making
import needs
from fault_proxy import Call, delayed, first, forward, halfway, on_reads, refuse

PRELUDE = f"""
import contextlib, itertools, json, os, sys, threading, time
import numpy

def open_loader(**options):
    import tokenlane._core
    tokenlane._core.HAS_S3 = sys.argv[2] == "sdk"
    return tokenlane.Loader(sys.argv[1], storage_options=options, **{SETTINGS})

def take(loader, steps):
    batches = itertools.islice(loader.stream(), steps)
    return [row for batch in batches for row in numpy.from_dlpack(batch.tokens).tolist()]

def say(value):
    print(json.dumps(value), flush=True)

def use_pyarrows_s3():
    import pyarrow.fs
    store = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["MINIO"], region="us-east-1")
    assert store.get_file_info(sys.argv[1][5:] + "/part-0.parquet").size
    return store
"""


@pytest.fixture(params=["sdk", pytest.param("s3fs", marks=pytest.mark.full)])
def start(request, minio, proxy, url, options, tmp_path):
    """Starts a script that reads `url` through the proxy, with a warm index."""
    open_loader(url, options).close()
    environment = {"AWS_ENDPOINT_URL": proxy.endpoint, "MINIO": minio.endpoint}
    started = []

    def start(script):
        program = PRELUDE + textwrap.dedent(script)
        started.append(
            subprocess.Popen(
                [sys.executable, "-W", "ignore", "-c", program, url, request.param],
                env=os.environ | minio.environment | environment,
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def said_by(process):
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("fault", [halfway(Call.hang), refuse(503)], ids=["stall", "back-off"])
def test_ctrl_c_ends_a_wait_without_end_and_the_checkpoint_is_right(
    start, proxy, folder, reference, fault
):
    stuck = threading.Event()

    def stick(call):
        stuck.set()
        fault(call)

    proxy.rule = on_reads(first(40, forward, stick))
    process = start("""
        loader = open_loader(read_timeout=3600, retry_seconds=3600)
        rows = take(loader, 1)
        try:
            with loader:
                say("ready")
                for batch in loader.stream():
                    rows += numpy.from_dlpack(batch.tokens).tolist()
        except KeyboardInterrupt:
            say([rows, loader.checkpoint().decode()])
    """)
    assert process.stdout.readline()
    assert stuck.wait(60)
    wait_until_asleep(process.pid)
    process.send_signal(signal.SIGINT)
    ((rows, state),) = said_by(process)
    with open_loader(folder) as loader:
        loader.resume(state)
        assert rows + making.take(loader, STEPS - loader.step) == reference


def wait_until_asleep(pid):
    """Until its main thread is seen asleep ten times in a row, and so holds no batch."""
    calm = 0
    while calm < 10:
        time.sleep(0.03)
        calm = calm + 1 if ") S " in Path(f"/proc/{pid}/stat").read_text() else 0


def test_ctrl_c_ends_a_stalled_listing(start, proxy):
    stuck = threading.Event()
    proxy.rule = lambda call: (stuck.set(), call.hang())
    process = start("""
        try:
            open_loader(read_timeout=3600)
        except KeyboardInterrupt:
            say("interrupted")
    """)
    assert stuck.wait(60)
    process.send_signal(signal.SIGINT)
    assert said_by(process) == ["interrupted"]


@pytest.mark.parametrize("first_line", ["", "store = use_pyarrows_s3()"], ids=["alone", "pyarrow"])
def test_children_forked_in_mid_read_get_right_data_or_ignore_it(start, reference, first_line):
    process = start(f"""
        {first_line}
        # pyarrow's S3 crashes at the exit of any forked child that has started a thread, with or
        # without tokenlane, unless our SDK keeps it from ending. multiprocessing skips that exit.
        leave = os._exit if {bool(first_line)} and sys.argv[2] == "s3fs" else sys.exit
        loader = open_loader()
        rows = take(loader, 5)
        children = []
        for child in range(4):
            if not (pid := os.fork()):
                if child % 2:
                    with open(f"child-{{child}}", "w") as out:
                        json.dump(rows + take(loader, 40 - loader.step), out)
                leave(0)
            children.append(pid)
            rows += take(loader, 5)
        say(rows + take(loader, 40 - loader.step))
        say([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children])
        for child in (1, 3):
            say(json.load(open(f"child-{{child}}")))
    """)
    parents, exit_codes, *childrens = said_by(process)
    assert exit_codes == [0] * 4
    assert [parents, *childrens] == [reference[:160]] * 3


@pytest.mark.full
def test_many_forks_under_load_never_hang(start):
    process = start("""
        expected = take(open_loader(), 1)
        def read_on(loader):
            with contextlib.suppress(Exception):
                while True:
                    take(loader, 1)
        threading.Thread(target=read_on, args=(open_loader(),), daemon=True).start()
        for _ in range(20):
            if not (pid := os.fork()):
                os._exit(take(open_loader(), 1) != expected)
            say(os.waitpid(pid, 0)[1])
    """)
    assert said_by(process) == [0] * 20


USES = {
    "torch": "import torch",
    "pyarrow": "store = use_pyarrows_s3()",
    "tokenlane": "loader = open_loader(); take(loader, 2)",
}
# The daemon thread has a loader of its own, and is opening or reading it at exit.
IN_FLIGHT = """
def read_on():
    with contextlib.suppress(Exception):
        while True:
            take(open_loader(), 3)
threading.Thread(target=read_on, daemon=True).start()
take(loader, 20)
"""


def test_exit_with_reads_in_flight(start, proxy):
    proxy.rule = delayed(0.02)
    assert said_by(start("\n".join([USES["tokenlane"], USES["pyarrow"], IN_FLIGHT]))) == []


def test_exit_does_not_wait_for_a_stalled_read_in_another_thread(start, proxy):
    proxy.rule = on_reads(Call.hang)
    process = start("""
        loader = open_loader(read_timeout=3600)
        listings = loader.stats.requests
        def read():
            with contextlib.suppress(Exception):
                loader.batch_at(0)
        threading.Thread(target=read, daemon=True).start()
        while loader.stats.requests == listings:
            time.sleep(0.01)
    """)
    assert said_by(process) == []


@pytest.mark.full
def test_exit_beside_torch_and_pyarrow_in_any_order(start, proxy):
    needs.module("torch")
    proxy.rule = delayed(0.02)
    scripts = ["\n".join([*order, IN_FLIGHT]) for order in itertools.permutations(USES.values())]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda script: said_by(start(script)), scripts)) == [[]] * 6
