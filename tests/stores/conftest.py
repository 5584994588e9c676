import contextlib

import pytest
from sites import SITES
from store_kit import STEPS, open_loader

import making
from fault_proxy import forward
from tokenlane import _core
from tokenlane._storage.access import Access


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Gives a site by its name. Each is started once, and so is its driver's process."""
    started, drivers = {}, []

    def site_named(name):
        if name not in started:
            site = started[name] = stack.enter_context(SITES[name](tmp_path_factory.mktemp(name)))
            drivers.append(Access(None, site.options))
            drivers[-1].reach(site.new_folder())
        started[name].proxy.rule = forward
        started[name].proxy.calls.clear()
        return started[name]

    with contextlib.ExitStack() as stack:
        yield site_named


@pytest.fixture(autouse=True)
def as_a_wheel(monkeypatch):
    """s3:// goes through s3fs."""
    monkeypatch.setattr(_core, "HAS_S3", False)
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # Other variables would mean another process.


@pytest.fixture(
    params=["http", *(pytest.param(it, marks=pytest.mark.full) for it in ("hub", "s3fs", "gcsfs"))]
)
def site(request, sites):
    return sites(request.param)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores") / "data"
    making.write_folder(folder, sizes=(300, 70, 430))
    return folder


@pytest.fixture(scope="session")
def reference(folder):
    with open_loader(folder) as loader:
        return making.take(loader, STEPS)
