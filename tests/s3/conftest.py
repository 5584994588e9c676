import pytest

from fault_proxy import FaultProxy
from minio_server import minio  # noqa: F401


@pytest.fixture
def proxy(minio):  # noqa: F811
    with FaultProxy(minio.port) as proxy:
        yield proxy


@pytest.fixture
def options(minio, proxy):  # noqa: F811
    """The `storage_options` that lead through the proxy."""
    return {**minio.storage_options, "endpoint_url": proxy.endpoint}


@pytest.fixture
def aws_files(proxy, tmp_path, monkeypatch):
    """The folder for `config` and `credentials`. The variables name the proxy, and hold no keys."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return tmp_path
