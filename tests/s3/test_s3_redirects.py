"""A server that sends a request on to another. MinIO checks each signature."""

import pytest
from s3_kit import STEPS, open_loader, open_store, put_blob, reads_blob

from fault_proxy import Call, FaultProxy, Reply, first, halfway, refuse
from making import take
from tokenlane import StorageError


@pytest.fixture(scope="module")
def blob(minio):
    return put_blob(minio, "an odd/a+b%20é=c")


def redirect(endpoint, status=307):
    return lambda call: call.send(Reply(status, {"location": endpoint + call.target}))


@pytest.mark.parametrize("status", [307, 308])
def test_every_kind_of_request_is_followed(minio, blob, proxy, options, status):
    proxy.rule = redirect(minio.endpoint, status)
    store = open_store(options)
    (listed,) = store.list(blob.path.rpartition("/")[0], True)
    assert reads_blob(store, listed.info)
    assert reads_blob(store, store.find(blob.path).info)
    assert (store.requests, store.retries) == (2 * len(proxy.calls), 0)


def test_a_loader_reads_through_a_gateway(minio, proxy, options, url, reference):
    proxy.rule = redirect(minio.endpoint)
    with open_loader(url, options) as loader:
        assert take(loader, STEPS) == reference


def test_a_location_may_be_relative(blob, proxy, options):
    proxy.rule = first(2, redirect(""))
    assert reads_blob(open_store(options, retry_seconds=0), blob)


def test_a_signed_location_gets_no_second_signature(minio, blob, proxy, options):
    bucket, _, key = blob.path.removeprefix("s3://").partition("/")
    signed = minio.client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})
    proxy.rule = refuse(307, headers={"location": signed})
    assert reads_blob(open_store(options, retry_seconds=0), blob)


def test_after_a_fault_the_endpoint_is_asked_again(minio, blob, proxy, options):
    with FaultProxy(minio.port) as node:
        node.rule = first(4, halfway(Call.hang_up))
        proxy.rule = redirect(node.endpoint)
        assert reads_blob(open_store(options), blob)
        assert len(proxy.calls) == len(node.calls) == 5


@pytest.mark.parametrize(
    "rule", [redirect(""), refuse(307), refuse(307, headers={"location": "file:///dev/null"})]
)
def test_a_redirect_that_leads_nowhere_is_an_error(blob, proxy, options, rule):
    proxy.rule = rule
    with pytest.raises(StorageError, match=r"HTTP 307.*redirects in a circle, to no URL"):
        reads_blob(open_store(options, retry_seconds=0), blob)
