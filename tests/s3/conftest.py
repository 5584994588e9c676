# ruff: noqa: F811
import pytest
from s3_kit import STEPS, open_loader

import making
import needs
from fault_proxy import FaultProxy
from minio_server import minio  # noqa: F401
from tokenlane import _core


@pytest.fixture(autouse=True, scope="session")
def built_with_s3():
    if not _core.HAS_S3:
        needs.missing("a build with the AWS SDK")


@pytest.fixture
def proxy(minio):
    with FaultProxy(minio.port) as proxy:
        yield proxy


@pytest.fixture
def options(minio, proxy):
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


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Far more row groups than a loader reads ahead."""
    folder = tmp_path_factory.mktemp("s3") / "data"
    making.write_folder(folder, sizes=(300, 70, 430))
    return folder


@pytest.fixture(scope="session")
def url(minio, folder):
    """A copy of `folder` that no test changes."""
    return minio.upload(folder)


@pytest.fixture(scope="session")
def reference(folder):
    with open_loader(folder) as loader:
        return making.take(loader, STEPS)
