"""A loader in mid-run, when the store misbehaves."""

import re
import subprocess
import sys

import pytest
from s3_kit import (
    STEPS,
    expire,
    open_loader,
    open_store,
    put_blob,
    reads_blob,
    temporary_keys,
    write_credentials,
)

import making
from fault_proxy import (
    Call,
    FaultProxy,
    busy_for_a_second,
    during,
    first,
    forward,
    halfway,
    on_reads,
    refuse,
    sometimes,
)
from making import rows_of, take
from tokenlane import StorageError


def rows_until_error(loader, match):
    rows = []
    with pytest.raises(StorageError, match=match):
        for _ in range(STEPS):
            rows += rows_of(next(loader.stream()))
    return rows


@pytest.mark.parametrize("seconds", [0.5, pytest.param(10, marks=pytest.mark.full)])
def test_503s_for_some_requests_and_then_for_all(url, proxy, options, reference, tmp_path, seconds):
    proxy.rule = sometimes(0.3, refuse(503))
    with open_loader(url, options, cache_dir=tmp_path) as loader:
        rows = take(loader, 20)
        proxy.rule = during(seconds, refuse(503))
        assert rows + take(loader, STEPS - 20) == reference
        assert loader.stats.retries > 10


@pytest.mark.parametrize("then", [Call.hang, Call.hang_up, Call.reset])
def test_bodies_that_stall_end_short_or_are_reset(url, proxy, options, reference, tmp_path, then):
    proxy.rule = first(3, halfway(then), sometimes(0.05, halfway(then)))
    with open_loader(url, {**options, "read_timeout": 0.15}, cache_dir=tmp_path) as loader:
        assert take(loader, STEPS) == reference
        assert loader.stats.retries > 5


def test_credentials_that_expire_in_mid_run(minio, url, proxy, aws_files, reference):
    old, new = temporary_keys(minio), temporary_keys(minio)
    write_credentials(aws_files, default=old)
    with open_loader(url) as loader:
        rows = take(loader, 10)
        write_credentials(aws_files, default=new)
        proxy.rule = expire(old)
        assert rows + take(loader, STEPS - 10) == reference
    assert proxy.calls[-1].access_key == new["AccessKeyId"]


def test_a_403_names_the_key_and_loses_nothing(url, proxy, options, reference):
    with open_loader(url, options) as loader:
        rows = take(loader, 10)
        proxy.rule = on_reads(refuse(403, "AccessDenied"))
        rows += rows_until_error(loader, rf"{url}/part-\d.parquet: .*403")
        assert loader.stats.retries == 0
        proxy.rule = forward
        assert rows + take(loader, STEPS - loader.step) == reference


@pytest.mark.parametrize("change", ["deleted", "changed since it was listed"])
def test_an_object_deleted_or_overwritten_is_named_and_never_mixed_in(
    minio, folder, options, reference, tmp_path, change
):
    url = minio.upload(folder)
    making.write_folder(tmp_path, sizes=(300, 70, 430), first=1)
    with open_loader(url, options) as loader:
        rows = take(loader, 10)
        if change == "deleted":
            minio.delete(f"{url}/part-2.parquet")
        else:
            minio.upload(tmp_path / "part-2.parquet", f"{url}/part-2.parquet")
        rows += rows_until_error(loader, f"{re.escape(url)}/part-2.parquet: .*{change}")
        assert loader.stats.retries == 0
    assert rows == reference[: len(rows)]


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_that_the_server_names_is_kept(minio, proxy, options, as_date):
    blob = put_blob(minio)
    proxy.rule, times = busy_for_a_second(as_date)
    assert reads_blob(open_store(options, retry_seconds=0.1), blob)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        ({"retry-after": "600"}, "Waiting 600 s, as the server asks"),
        pytest.param({}, r"Retrying for up to 2\d\d s more", marks=pytest.mark.full),
    ],
)
def test_a_long_retry_says_so_while_it_lasts(url, proxy, options, headers, words):
    proxy.rule = refuse(503, headers=headers)
    code = f"import tokenlane; tokenlane.Loader({url!r}, 8, 1, storage_options={options!r})"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as job:
        line = job.stderr.readline()
        job.kill()
    assert re.match(rf"tokenlane: {url}: cannot find it yet: HTTP 503\. {words}", line)


def test_a_proxys_denial_is_not_retried(options, monkeypatch):
    with FaultProxy(upstream_port=None) as gate:
        gate.rule = refuse(407)
        monkeypatch.setenv("https_proxy", gate.endpoint)
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(StorageError, match="The proxy denies access"):
            open_store(options, endpoint_url="https://127.0.0.1:9", retry_seconds=1).find(
                "s3://a/b"
            )
    assert len(gate.calls) == 1
