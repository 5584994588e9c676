"""Where credentials come from, and how they are replaced in mid-run."""

import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
from s3_kit import expire, open_store, put_blob, reads_blob, temporary_keys, write_credentials

from fault_proxy import FaultProxy, Reply, refuse
from minio_server import ACCESS_KEY, SECRET_KEY
from tokenlane import ConfigError, StorageError


@pytest.fixture(scope="module")
def blob(minio):
    return put_blob(minio)


@pytest.fixture(scope="module")
def keys(minio):
    return temporary_keys(minio), temporary_keys(minio)


def test_keys_come_from_the_variables(blob, proxy, keys, aws_files, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys[0]["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys[0]["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys[0]["SessionToken"])
    assert reads_blob(open_store(), blob)


def test_a_profile_in_the_options_beats_the_variables(blob, proxy, keys, aws_files, monkeypatch):
    write_credentials(aws_files, default=keys[0], other=keys[1])
    assert reads_blob(open_store(), blob)
    monkeypatch.setenv("AWS_PROFILE", "other")
    assert reads_blob(open_store(), blob)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    assert reads_blob(open_store(), blob)
    assert reads_blob(open_store(profile="default"), blob)
    default, other = (each["AccessKeyId"] for each in keys)
    assert [call.access_key for call in proxy.calls] == [default, other, ACCESS_KEY, default]


def test_a_missing_profile_is_named(blob, aws_files):
    with pytest.raises(ConfigError, match=f'"absent" is neither in {aws_files}'):
        reads_blob(open_store(profile="absent"), blob)


def test_without_credentials_only_anonymous_goes_on(minio, proxy, aws_files):
    blob = put_blob(minio)
    bucket = blob.path.split("/")[2]
    public = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    policy = {
        "Version": "2012-10-17",
        "Statement": [{**public, "Resource": f"arn:aws:s3:::{bucket}/*"}],
    }
    minio.client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
    with pytest.raises(StorageError, match=r"no AWS credentials were found.*anonymous"):
        reads_blob(open_store(retry_seconds=0), blob)
    assert reads_blob(open_store(anonymous=True), blob)
    assert [call.access_key for call in proxy.calls] == [None]


@pytest.mark.parametrize(
    "refusal", [refuse(400, "ExpiredToken"), refuse(403, "InvalidAccessKeyId")]
)
def test_a_rewritten_credentials_file_is_read_when_the_old_keys_fail(
    blob, proxy, keys, aws_files, refusal
):
    write_credentials(aws_files, default=keys[0])
    store = open_store()
    assert reads_blob(store, blob)
    write_credentials(aws_files, default=keys[1])
    proxy.rule = expire(keys[0], refusal)
    assert reads_blob(store, blob)


def test_new_keys_that_come_late_are_waited_for(blob, proxy, keys, aws_files):
    write_credentials(aws_files, default=keys[0])
    store = open_store()
    assert reads_blob(store, blob)
    proxy.rule = expire(keys[0])
    (aws_files / "credentials").unlink()
    threading.Timer(0.3, write_credentials, [aws_files], {"default": keys[1]}).start()
    assert reads_blob(store, blob)


def test_a_credential_process_is_run_again(blob, proxy, keys, aws_files):
    issued = aws_files / "issued.json"
    (aws_files / "config").write_text(f"[default]\ncredential_process = cat {issued}\n")
    store = open_store()
    for current, other in (keys, keys[::-1]):
        issued.write_text(json.dumps({"Version": 1, **current}))
        proxy.rule = expire(other)
        assert reads_blob(store, blob)


def test_a_containers_role_is_renewed_before_it_expires(blob, proxy, keys, aws_files, monkeypatch):
    def issue(keys, seconds):
        expiry = f"{datetime.now(UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
        body = json.dumps({**keys, "Token": keys["SessionToken"], "Expiration": expiry})
        return lambda call: call.send(Reply(200, body=body.encode()))

    with FaultProxy(upstream_port=None) as provider:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", provider.endpoint)
        provider.rule = issue(keys[0], 2)
        store = open_store()
        assert reads_blob(store, blob)
        provider.rule = issue(keys[1], 3600)
        assert reads_blob(store, blob)
    assert [call.access_key for call in proxy.calls] == [each["AccessKeyId"] for each in keys]


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_403_fails_at_once_when_the_provider_has_nothing_new(
    blob, proxy, keys, aws_files, is_gone
):
    write_credentials(aws_files, default=keys[0])
    store = open_store(retry_seconds=2)
    assert reads_blob(store, blob)
    if is_gone:
        (aws_files / "credentials").unlink()
    proxy.rule = refuse(403, "AccessDenied")
    with pytest.raises(StorageError, match="403"):
        reads_blob(store, blob)
    assert len(proxy.calls) == 2


def test_no_secret_shows_even_if_the_server_repeats_it(blob, proxy, options, keys):
    given = dict(
        zip(["access_key_id", "secret_access_key", "session_token"], keys[0].values(), strict=True)
    )
    proxy.rule = refuse(400, "ExpiredToken", " ".join(keys[0].values()))
    with pytest.raises(StorageError, match=r"\(\*\*\* \*\*\* \*\*\*\).*have expired"):
        reads_blob(open_store(options, **given), blob)
    assert len(proxy.calls) == 1


def test_a_wrong_secret_is_called_one(blob, options):
    with pytest.raises(StorageError, match=r"SignatureDoesNotMatch.*Check the access key"):
        open_store(options, secret_access_key="wrong-secret").find(blob.path)
