"""One read, and each way that it can go wrong."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from s3_kit import BLOB, open_store, put_blob, reads_blob

from fault_proxy import (
    Call,
    FaultProxy,
    Reply,
    altered,
    first,
    forward,
    halfway,
    refuse,
    when,
)
from tokenlane import StorageError


@pytest.fixture(scope="module")
def blob(minio):
    return put_blob(minio)


def other_range(reply):
    reply.headers["content-range"] = f"bytes 0-{len(reply.body) - 1}/{len(BLOB)}"
    reply.body = BLOB[: len(reply.body)]


def range_ignored(reply):
    del reply.headers["content-range"]
    reply.status, reply.body = 200, BLOB


def trickle(call):
    reply = call.fetch()
    call.send(reply, share=0)
    for byte in reply.body:
        call.write(bytes([byte]))
        time.sleep(0.02)


PASSING = {
    "503 with no body": refuse(503),
    "500": refuse(500, "InternalError"),
    "502 from a gateway": lambda call: call.send(Reply(502, body=b"<html><hr>" * 20_000)),
    "429": refuse(429),
    "request timeout": refuse(400, "RequestTimeout"),
    "clock skew": refuse(403, "RequestTimeTooSkewed"),
    "hang-up before the reply": Call.hang_up,
    "reset before the reply": Call.reset,
    "stall before the reply": Call.hang,
    "hang-up halfway": halfway(Call.hang_up),
    "reset halfway": halfway(Call.reset),
    "stall halfway": halfway(Call.hang),
    "trickle": trickle,
    "short body that says so": altered(lambda reply: setattr(reply, "body", reply.body[:99])),
    "no body": altered(lambda reply: setattr(reply, "body", b"")),
    "long body": altered(lambda reply: setattr(reply, "body", b"?" + reply.body)),
    "another range": altered(other_range),
    "range ignored": altered(range_ignored),
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_does_not_show(blob, proxy, options, fault):
    proxy.rule = first(2, PASSING[fault])
    store = open_store(options, read_timeout=0.2)
    assert reads_blob(store, blob)
    assert store.retries >= 2
    assert store.requests == store.retries + 1


def test_a_read_is_one_pinned_request(blob, proxy, options):
    store = open_store(options)
    assert reads_blob(store, blob)
    (call,) = proxy.calls
    assert call.headers["range"] == "bytes=1000-80999"
    assert re.fullmatch('"[0-9a-f]{32}"', call.headers["if-match"])
    assert (store.requests, store.retries, store.bytes_read) == (1, 0, 80_000)


def test_a_broken_read_goes_on_from_where_it_broke(blob, proxy, options):
    proxy.rule = first(1, halfway(Call.hang_up))
    store = open_store(options)
    assert reads_blob(store, blob)
    assert proxy.calls[1].headers["range"] == "bytes=41000-80999"
    assert store.bytes_read == 80_000


def test_a_whole_object_may_come_as_a_plain_200(blob, proxy, options):
    proxy.rule = altered(range_ignored)
    assert open_store(options, retry_seconds=0).read(blob, 0, len(BLOB)) == BLOB


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (refuse(403, "AccessDenied"), "403 AccessDenied .*s3:GetObject"),
        (refuse(403), "403.*s3:GetObject"),
        (refuse(403, "InvalidObjectState"), "archived"),
        (refuse(404, "NoSuchKey"), "404.*deleted"),
        (refuse(412), "changed since it was listed"),
        (refuse(400, "Novel", "The server's words."), r"400 Novel \(The server's words.\)"),
        (refuse(302, headers={"location": "/elsewhere"}), "302.*endpoint"),
    ],
)
def test_a_lasting_fault_is_not_retried(blob, proxy, options, rule, cause):
    proxy.rule = rule
    with pytest.raises(StorageError, match=f"^{re.escape(blob.path)}: cannot read it: .*{cause}"):
        reads_blob(open_store(options), blob)
    assert len(proxy.calls) == 1


def test_retries_end_at_the_stated_time_and_slow_down_on_the_way(blob, proxy, options):
    proxy.rule = refuse(503, "SlowDown")
    started = time.monotonic()
    with pytest.raises(StorageError, match=r"503 SlowDown.*after 0\.8 s of retries"):
        reads_blob(open_store(options, retry_seconds=0.8), blob)
    assert time.monotonic() - started >= 0.8
    assert 2 <= len(proxy.calls) <= 9


def test_an_overwritten_object_is_refused_even_by_a_server_that_ignores_if_match(
    minio, proxy, options
):
    blob = put_blob(minio)
    minio.put(blob.path, BLOB[::-1])
    with pytest.raises(StorageError, match=r"changed since it was listed: HTTP 412"):
        reads_blob(open_store(options), blob)

    headers = {"etag": '"new"', "content-range": f"bytes 1000-80999/{len(BLOB)}"}
    proxy.rule = lambda call: call.send(Reply(206, headers, BLOB[::-1][1000:81_000]))
    with pytest.raises(StorageError, match="changed since it was listed: its version differs"):
        reads_blob(open_store(options), blob)


def test_a_weak_etag_is_kept_out_of_if_match_and_still_pins_the_object(minio, proxy, options):
    def weaken(reply):
        if "etag" in reply.headers:
            reply.headers["etag"] = "W/" + reply.headers["etag"]

    proxy.rule = altered(weaken)
    store = open_store(options)
    blob = store.find(put_blob(minio).path).info
    assert reads_blob(store, blob)
    assert "if-match" not in proxy.calls[-1].headers
    minio.put(blob.path, BLOB[::-1])
    with pytest.raises(StorageError, match="changed since it was listed"):
        reads_blob(store, blob)


@pytest.mark.full
def test_a_server_that_goes_away_in_mid_run_is_waited_for(minio, blob):
    with FaultProxy(minio.port) as before:
        store = open_store(minio.storage_options, endpoint_url=before.endpoint)
        assert reads_blob(store, blob)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(reads_blob, store, blob)
        time.sleep(2.3)  # Longer than a bad endpoint is given at the start.
        with FaultProxy(minio.port, port=before.port):
            assert read.result()


def test_requests_in_flight_is_a_limit_and_connections_are_kept(blob, proxy, options):
    full = threading.Barrier(3)

    def in_threes(call):
        full.wait(timeout=60)
        forward(call)

    proxy.rule = in_threes
    store = open_store(options, requests_in_flight=3)
    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(lambda _: reads_blob(store, blob), range(12)))
    assert len(proxy.links) == 3


@pytest.mark.parametrize(
    "redirect",
    [
        refuse(301, "PermanentRedirect", headers={"x-amz-bucket-region": "eu-north-1"}),
        refuse(
            400, "AuthorizationHeaderMalformed", "</Message><Region>eu-north-1</Region><Message>"
        ),
    ],
)
def test_a_bucket_in_another_region_is_found_there_once(blob, proxy, options, redirect):
    proxy.rule = when(lambda call: call.region != "eu-north-1", redirect)
    store = open_store(options)
    assert reads_blob(store, blob)
    assert reads_blob(store, blob)
    assert [call.region for call in proxy.calls] == ["us-east-1", "eu-north-1", "eu-north-1"]


def test_a_redirect_that_names_no_region_is_followed_too(blob, proxy, options):
    named = refuse(403, headers={"x-amz-bucket-region": "eu-north-1"})
    redirect = when(lambda call: call.is_read, refuse(301, "PermanentRedirect"), named)
    proxy.rule = when(lambda call: call.region != "eu-north-1", redirect)
    assert reads_blob(open_store(options), blob)
    assert [call.method for call in proxy.calls] == ["GET", "HEAD", "GET"]
