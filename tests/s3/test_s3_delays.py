"""Requests go side by side, and one that hangs is sent again. No test here looks at a clock."""

import itertools
import threading
import warnings

import pytest
from s3_kit import open_loader, open_store, put_blob, reads_blob

import making
from fault_proxy import Call, first, forward, when
from tokenlane import ResourceError, StorageError, TokenlaneWarning
from tokenlane._support.side_by_side import side_by_side
from tokenlane._support.warn import warn


def in_company(rule=forward):
    """A rule that holds the first request until three more have come."""
    arrived, enough, held = itertools.count(1), threading.Event(), []

    def hold(call):
        number = next(arrived)
        if number == 4:
            enough.set()
        if number == 1:
            held.append(enough.wait(10))
        rule(call)

    return hold, held


@pytest.fixture(scope="module")
def parts(minio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number in range(12):
        making.write(folder / f"{number:02}/a.parquet", making.documents([40] * 5, 5 * number))
    return folder, minio.upload(folder)


@pytest.mark.parametrize("as_sources", [False, True])
def test_lists_and_sources_are_looked_up_side_by_side(parts, proxy, options, as_sources):
    def named(root):
        paths = {f"s{number}": f"{root}/{number:02}/a.parquet" for number in range(12)}
        return paths if as_sources else list(reversed(paths.values()))

    proxy.rule, held = in_company()
    with open_loader(named(parts[1]), options) as remote, open_loader(named(parts[0])) as local:
        assert held == [True]
        assert making.take(remote, 20) == making.take(local, 20)


def test_a_process_that_can_start_no_thread_says_so(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(ResourceError, match="ulimit -u"):
        side_by_side(str, [1, 2], worth_it=True)


def test_the_first_fault_in_the_list_is_the_one_that_is_raised(parts, options):
    paths = [f"{parts[1]}/{name}/a.parquet" for name in ("00", "gone", "01", "lost")]
    with pytest.raises(StorageError, match="gone"):
        open_loader(paths, options)


def test_warnings_of_sources_point_at_the_users_line_in_order():
    messages = [f"of source {it}" for it in range(5)]
    with warnings.catch_warnings(record=True, action="always", category=TokenlaneWarning) as found:
        side_by_side(warn, messages, True)
    assert [(str(it.message), it.filename) for it in found] == [(it, __file__) for it in messages]


def test_a_read_that_hangs_is_overtaken_by_a_second(minio, proxy, options):
    blob, store = put_blob(minio), open_store(options)
    assert all(reads_blob(store, blob) for _ in range(10))
    proxy.rule, proxy.calls = first(1, Call.hang), []
    assert reads_blob(store, blob)
    assert (len(proxy.calls), store.retries) == (2, 0)


def test_a_store_that_is_slow_for_all_gets_few_second_requests(minio, proxy, options):
    blob, store, gate = put_blob(minio), open_store(options), threading.Event()
    assert all(reads_blob(store, blob) for _ in range(20))
    proxy.rule, proxy.calls = when(lambda _: gate.wait(), forward), []
    threading.Timer(1.5, gate.set).start()
    readers = [threading.Thread(target=reads_blob, args=(store, blob)) for _ in range(8)]
    for act in (threading.Thread.start, threading.Thread.join):
        for it in readers:
            act(it)
    assert len(proxy.calls) <= 10
