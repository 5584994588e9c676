"""Where the endpoint, the region and the other settings come from."""

import json
import os
import socket
import ssl
import subprocess

import pytest
from s3_kit import open_loader, open_store, put_blob, reads_blob

import needs
from fault_proxy import FaultProxy, Reply, forward, refuse
from making import python, take, write
from minio_server import ACCESS_KEY, SECRET_KEY
from tokenlane import ConfigError, StorageError
from tokenlane._storage.options import check_storage_options

KEYS = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}


@pytest.fixture(scope="module")
def blob(minio):
    return put_blob(minio)


@pytest.fixture
def dead_endpoint():
    """A port of our own on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def test_the_more_specific_endpoint_wins(blob, proxy, dead_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
    assert reads_blob(open_store(KEYS), blob)
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_endpoint)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.endpoint + "/")
    assert reads_blob(open_store(KEYS), blob)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", dead_endpoint)
    assert reads_blob(open_store(KEYS, endpoint_url=proxy.endpoint), blob)
    assert len(proxy.calls) == 3


def test_the_more_specific_region_wins(blob, proxy, options, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[default]\nregion = of-profile\n")
    for name, value in [
        ("AWS_CONFIG_FILE", str(tmp_path / "config")),
        ("AWS_DEFAULT_REGION", "of-default"),
        ("AWS_REGION", "of-variable"),
    ]:
        monkeypatch.setenv(name, value)
        assert reads_blob(open_store(options), blob)
    assert reads_blob(open_store(options, region="of-option"), blob)
    regions = [call.region for call in proxy.calls]
    assert regions == ["of-profile", "of-default", "of-variable", "of-option"]


@pytest.fixture
def web_proxy(proxy, monkeypatch):
    """Takes every request as a site's web proxy would, so that no host name is looked up."""
    monkeypatch.setenv("http_proxy", proxy.endpoint)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    proxy.rule = refuse(404, "NoSuchBucket")

    def url_asked_for(**options):
        with pytest.raises(StorageError, match="NoSuchBucket"):
            open_store(KEYS, **options).list("s3://corpus/web", True)
        return proxy.calls[-1].target.partition("?")[0].rstrip("/")

    return url_asked_for


def test_a_custom_endpoint_defaults_to_path_style(web_proxy, proxy):
    host = f"localhost:{proxy.port}"
    assert web_proxy(endpoint_url=f"http://{host}") == f"http://{host}/corpus"
    virtual = web_proxy(endpoint_url=f"http://{host}", addressing_style="virtual")
    assert virtual == f"http://corpus.{host}"


@pytest.mark.parametrize(
    ("in_profile", "option", "virtual"),
    [
        ("virtual", None, True),
        ("virtual", "path", False),
        ("path", None, False),
        ("auto", None, False),
    ],
)
def test_a_profile_may_name_the_addressing_style(
    web_proxy, proxy, aws_files, in_profile, option, virtual
):
    (aws_files / "config").write_text(
        f"[profile site]\ns3 =\n  max_queue_size = 9\n  addressing_style = {in_profile}\n"
    )
    host = f"localhost:{proxy.port}"
    asked = web_proxy(endpoint_url=f"http://{host}", profile="site", addressing_style=option)
    assert asked == (f"http://corpus.{host}" if virtual else f"http://{host}/corpus")


@pytest.mark.parametrize(
    "arn",
    [
        "arn:aws:s3:eu-north-1:123456789012:accesspoint/web",
        "arn:aws-cn:s3:cn-north-1:123456789012:accesspoint:web",
    ],
)
@pytest.mark.parametrize("path", ["", "/v@1", "/v@1/*.parquet", "/v@1/a.parquet"])
@pytest.mark.usefixtures("web_proxy")
def test_an_access_point_stands_for_a_bucket(minio, proxy, tmp_path, arn, path):
    bucket = minio.new_bucket()
    minio.upload(write(tmp_path / "a.parquet", [[1, 2, 3]]), f"s3://{bucket}/v@1/a.parquet")
    public = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}
    minio.client.put_bucket_policy(
        Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [public]})
    )
    endpoint = f"localhost:{proxy.port}"

    def access_point(call):
        call.target = call.target.replace(f"http://web-123456789012.{endpoint}", f"/{bucket}")
        del call.headers["authorization"], call.headers["host"]
        forward(call)

    proxy.rule = access_point
    options = {**KEYS, "endpoint_url": f"http://{endpoint}"}
    with open_loader(f"s3://{arn}{path}", options, seq_len=2, shuffle=False) as loader:
        assert take(loader, 1)[0] == [1, 2]
    assert {call.region for call in proxy.calls} == {arn.split(":")[3]}


def test_a_profile_may_name_the_endpoint(web_proxy, proxy, monkeypatch, tmp_path):
    host = f"localhost:{proxy.port}"
    (tmp_path / "config").write_text(
        f"[profile plain]\nendpoint_url = http://{host}/plain\n"
        "[profile nested]\nservices = site\n"
        f"[services site]\ns3 =\n  endpoint_url = http://{host}/nested\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    # Were the profile ignored, the request for AWS would end at our proxy too.
    monkeypatch.setenv("https_proxy", proxy.endpoint)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for profile in ("plain", "nested"):
        assert web_proxy(profile=profile) == f"http://{host}/{profile}/corpus"


def test_requester_pays_is_said_in_every_request(blob, proxy, options):
    store = open_store(options, requester_pays=True)
    assert reads_blob(store, store.find(blob.path).info)
    assert [call.headers["x-amz-request-payer"] for call in proxy.calls] == ["requester"] * 3


def test_a_dead_endpoint_fails_at_the_start_without_the_long_retries(dead_endpoint):
    with pytest.raises(StorageError, match=f"s3://corpus/web: .*AWS_ENDPOINT_URL.*{dead_endpoint}"):
        open_store(KEYS, endpoint_url=dead_endpoint).find("s3://corpus/web")


def test_a_lack_of_descriptors_is_not_blamed_on_the_server(minio, blob):
    code = """
        import resource, sys, tokenlane._core
        store = tokenlane._core.Storage()
        store.open_s3({"retry_seconds": "0"})
        store.find(sys.argv[1])
        other = tokenlane._core.Storage()
        other.open_s3({"retry_seconds": "0"})
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        try:
            other.find(sys.argv[1])
        except tokenlane.StorageError as error:
            print(error)
    """
    said = python(code, blob.path, env=os.environ | minio.environment)
    assert "no file descriptor left. Raise `ulimit -n`" in said
    assert "endpoint" not in said


def test_a_web_page_is_not_an_empty_bucket(proxy, options):
    proxy.rule = lambda call: call.send(Reply(200, body=b"<html><body>Log in</body></html>"))
    with pytest.raises(StorageError, match=r"not an S3 listing.*endpoint"):
        open_store(options, retry_seconds=0).find("s3://corpus/web")


def test_a_private_certificate_needs_its_bundle(minio, blob, tmp_path, monkeypatch):
    certificate, key = tmp_path / "site ca.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([needs.program("openssl"), *request.split(), *names], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FaultProxy(minio.port, tls=tls) as proxy:
        options = {**KEYS, "endpoint_url": proxy.endpoint}
        with pytest.raises(StorageError, match=r"certificate.*ca_bundle"):
            reads_blob(open_store(options, retry_seconds=0), blob)
        assert reads_blob(open_store(options, ca_bundle=certificate), blob)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        assert reads_blob(open_store(options), blob)

        proxy.rule = refuse(307, headers={"location": minio.endpoint})
        with pytest.raises(StorageError, match="from https to http"):
            reads_blob(open_store(options, retry_seconds=0), blob)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"endpoint": "hush"}, 'unknown key "endpoint". Did you mean "endpoint_url"'),
        ({"secret": "hush"}, 'Did you mean "secret_access_key"'),
        ({"AWS_SESSION_TOKEN": "hush"}, 'Did you mean "session_token"'),
        ({"endpoint_url": "hush.example.org:9000"}, "must be a URL"),
        ({"endpoint_url": "https://me:hush@example.org"}, "no user name"),
        ({"endpoint_url": "https://example.org:hush"}, "must be a URL"),
        ({"secret_access_key": "hush"}, "but not access_key_id"),
        ({**KEYS, "secret_access_key": b"hush"}, "must be one line of text"),
        ({**KEYS, "session_token": "hush\nhush"}, "must be one line of text"),
        ({**KEYS, "anonymous": True}, "both keys and anonymous"),
        ({"anonymous": "hush"}, "True or False"),
        ({"addressing_style": "hush"}, '"path" or "virtual"'),
        ({"ca_bundle": "hush.pem"}, "a file that exists"),
        ({"read_timeout": 0}, "seconds, 0.01 or more"),
        ({"retry_seconds": float("nan")}, "seconds, 0 or more"),
        ({"requests_in_flight": 0}, "from 1 to 1024"),
        ({"requests_in_flight": 2.5}, "whole number"),
        ("hush", "give a dict"),
    ],
)
def test_a_bad_option_is_refused_without_showing_its_value(options, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        check_storage_options(options)
    assert "hush" not in str(caught.value)


def test_options_may_be_as_a_configuration_file_gives_them(blob, options):
    loose = {
        "secret_access_key": SECRET_KEY + "\n",
        "session_token": None,
        "anonymous": "false",
        "requests_in_flight": "4",
        "retry_seconds": float("inf"),
    }
    assert reads_blob(open_store(options, **loose), blob)
