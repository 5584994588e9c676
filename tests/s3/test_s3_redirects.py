"""A server that sends a request on to another. MinIO checks each signature."""

import pytest
from s3_kit import STEPS, open_loader, open_store, put_blob, reads_blob, temporary_keys

import needs
from fault_proxy import Call, FaultProxy, Reply, first, halfway, refuse, when
from making import take
from tokenlane import StorageError, _core
from tokenlane._storage.access import Access


@pytest.fixture(scope="module")
def blob(minio):
    return put_blob(minio, "an odd/a+b%20é=c")


def redirect(endpoint, status=307):
    return lambda call: call.send(Reply(status, {"location": endpoint + call.target}))


@pytest.mark.parametrize("status", [307, 308])
def test_every_kind_of_request_is_followed(minio, blob, proxy, options, status):
    proxy.rule = redirect(minio.endpoint, status)
    store = open_store(options, origins=[minio.endpoint])
    (listed,) = store.list(blob.path.rpartition("/")[0], True)
    assert reads_blob(store, listed.info)
    assert reads_blob(store, store.find(blob.path).info)
    assert (store.requests, store.retries) == (2 * len(proxy.calls), 0)


def test_a_loader_reads_through_a_gateway(minio, proxy, options, url, reference):
    proxy.rule = redirect(minio.endpoint)
    with open_loader(url, options | {"origins": minio.endpoint}) as loader:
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
        assert reads_blob(open_store(options, origins=node.endpoint), blob)
        assert len(proxy.calls) == len(node.calls) == 5


@pytest.mark.parametrize(
    "rule", [redirect(""), refuse(307), refuse(307, headers={"location": "file:///dev/null"})]
)
def test_a_redirect_that_leads_nowhere_is_an_error(blob, proxy, options, rule):
    proxy.rule = rule
    with pytest.raises(StorageError, match=r"HTTP 307.*redirects in a circle, to no URL"):
        reads_blob(open_store(options, retry_seconds=0), blob)


@pytest.fixture(params=["sdk", "s3fs"])
def store_with_token(request, minio, options, monkeypatch):
    """Through either driver, with temporary credentials."""
    if request.param == "s3fs":
        needs.module("s3fs")
        monkeypatch.setattr(_core, "HAS_S3", False)
    names = ["access_key_id", "secret_access_key", "session_token"]
    keys = dict(zip(names, temporary_keys(minio).values(), strict=True))
    access = Access(None, options | keys | {"retry_seconds": 0})
    access.reach("s3://")
    return access.storage


def credentials_in(calls):
    return {"authorization", "x-amz-security-token"} & {name for it in calls for name in it.headers}


def test_another_server_gets_no_signature_and_no_token(minio, blob, proxy, store_with_token):
    with FaultProxy(minio.port) as other:
        proxy.rule = redirect(other.endpoint)
        with pytest.raises(StorageError, match="403"):
            reads_blob(store_with_token, blob)
        assert other.calls and not credentials_in(other.calls)
        assert len(credentials_in(proxy.calls)) == 2


def test_a_server_that_is_not_listed_is_named_as_the_cause(minio, blob, proxy, options):
    proxy.rule = redirect(minio.endpoint)
    with pytest.raises(StorageError, match=r'403.*redirected.*\["origins"\]'):
        reads_blob(open_store(options, origins=minio.endpoint.replace("http", "https")), blob)


def test_a_signed_location_works_with_either_driver(minio, proxy, store_with_token):
    blob = put_blob(minio)
    bucket, _, key = blob.path.removeprefix("s3://").partition("/")
    signed = minio.client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})
    proxy.rule = refuse(307, headers={"location": signed})
    assert reads_blob(store_with_token, blob)


def test_either_driver_follows_a_bucket_to_its_region(blob, proxy, store_with_token):
    moved = refuse(301, "PermanentRedirect", headers={"x-amz-bucket-region": "eu-west-3"})
    proxy.rule = when(lambda call: call.region != "eu-west-3", moved, refuse(404, "NoSuchKey"))
    with pytest.raises(StorageError, match="404"):
        reads_blob(store_with_token, blob)
    assert len(credentials_in(proxy.calls[-1:])) == 2


@pytest.mark.parametrize(
    ("endpoint", "target", "is_signed"),
    [
        ("s3.amazonaws.com", "corpus.s3-eu-west-1.amazonaws.com", True),
        ("s3.amazonaws.com", "s3.amazonaws.com.example.org", False),
        ("s3.amazonaws.com", "s3.amazonaws.com:80@example.org", False),
        ("s3.example.org", "s3.amazonaws.com", False),
        ("s3.example.org", "S3.example.org:80", True),
    ],
)
def test_aws_may_redirect_within_itself(proxy, options, monkeypatch, endpoint, target, is_signed):
    """`proxy` takes every request as a site's web proxy would, so no host is looked up."""
    monkeypatch.setenv("http_proxy", proxy.endpoint)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    moved = refuse(
        307, headers={"location": f"http://{target}/corpus", "x-amz-bucket-region": "us-east-1"}
    )
    proxy.rule = first(1, moved, refuse(404, "NoSuchBucket"))
    with pytest.raises(StorageError, match="NoSuchBucket"):
        open_store(options, endpoint_url=f"http://{endpoint}").list("s3://corpus/web", True)
    assert proxy.calls[-1].headers["host"].endswith(target.rpartition("@")[2])
    assert [bool(call.access_key) for call in proxy.calls] == [True, is_signed]
