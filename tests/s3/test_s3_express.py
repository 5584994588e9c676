"""Directory buckets, whose requests are signed with the keys of a short session."""

import datetime
import re

import pytest
from s3_kit import BLOB, open_store, reads_blob

from fault_proxy import Call, Reply, first, refuse, when
from tokenlane import StorageError

BUCKET = "corpus--use1-az4--x-s3"


class Express:
    """A mock of the service, with one object. It serves only the latest session."""

    def __init__(self):
        self.sessions = 0
        self.lifetime = datetime.timedelta(minutes=5)
        self.refusal = refuse(403, "AccessDenied")

    def __call__(self, call):
        keys = call.access_key, call.headers.get("x-amz-s3session-token")
        if asks_for_session(call):
            self._open_session(call)
        elif keys != (f"session-key-{self.sessions}", f"session-token-{self.sessions}"):
            self.refusal(call)
        elif call.is_listing:
            item = f"<Contents><Key>blob</Key><Size>{len(BLOB)}</Size></Contents>"
            page = f"<ListBucketResult><Name>{BUCKET}</Name>{item}</ListBucketResult>"
            call.send(Reply(200, body=page.encode()))
        else:
            start, last = map(int, re.findall(r"\d+", call.headers["range"]))
            headers = {"content-range": f"bytes {start}-{last}/{len(BLOB)}"}
            call.send(Reply(206, headers, BLOB[start : last + 1]))

    def _open_session(self, call):
        self.sessions += 1
        expiry = datetime.datetime.now(datetime.UTC) + self.lifetime
        body = (
            "<CreateSessionResult><Credentials>"
            f"<AccessKeyId>session-key-{self.sessions}</AccessKeyId>"
            "<SecretAccessKey>session-secret</SecretAccessKey>"
            f"<SessionToken>session-token-{self.sessions}</SessionToken>"
            f"<Expiration>{expiry:%Y-%m-%dT%H:%M:%SZ}</Expiration>"
            "</Credentials></CreateSessionResult>"
        )
        call.send(Reply(200, body=body.encode()))


def asks_for_session(call):
    return re.search(r"\?session\b", call.target)


@pytest.fixture
def express(proxy):
    proxy.rule = Express()
    return proxy.rule


def only_file(store):
    (entry,) = store.list(f"s3://{BUCKET}", True)
    return entry.info


def test_a_session_is_kept_until_it_nears_its_end(express, options):
    store = open_store(options)
    blob = only_file(store)
    assert all(reads_blob(store, blob) for _ in range(3))
    assert (express.sessions, store.requests, store.retries) == (1, 5, 0)


@pytest.mark.parametrize(
    "fault", [refuse(503, "SlowDown"), refuse(500), refuse(200), Call.reset, Call.hang]
)
def test_a_failed_renewal_is_retried(express, proxy, options, fault):
    express.lifetime = datetime.timedelta(seconds=30)
    store = open_store(options, read_timeout=0.3)
    blob = only_file(store)
    proxy.rule = when(asks_for_session, first(2, fault, express), express)
    assert reads_blob(store, blob)
    assert store.retries > 0
    assert all(call.access_key for call in proxy.calls)


@pytest.mark.parametrize("refusal", [refuse(400, "ExpiredToken"), refuse(403, "AccessDenied")])
def test_a_session_that_ends_early_is_replaced(express, options, refusal):
    store = open_store(options)
    blob = only_file(store)
    express.sessions += 1
    express.refusal = refusal
    assert reads_blob(store, blob)


def test_a_refused_session_names_the_missing_right(proxy, options):
    proxy.rule = refuse(403, "AccessDenied")
    with pytest.raises(StorageError, match=r"403 AccessDenied.*s3express:CreateSession"):
        only_file(open_store(options))
    assert len(proxy.calls) == 1


def test_a_refusal_of_a_new_session_lasts_and_shows_no_key(express, proxy, options):
    proxy.rule = when(asks_for_session, express, refuse(403, "AccessDenied", "session-token-1"))
    with pytest.raises(StorageError, match=r"403 AccessDenied \(\*\*\*\)"):
        only_file(open_store(options))
