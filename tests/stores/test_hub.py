"""Datasets on the Hub, against its stand-in."""

import time

import pytest
from store_kit import STEPS, open_loader

import making
from fault_proxy import first, forward, refuse, when
from making import take
from tokenlane import CheckpointError, ConfigError, Documents, StorageError
from tokenlane._storage.access import Access


@pytest.fixture
def site(sites):
    site = sites("hub")
    site.front.rule = forward
    site.front.calls.clear()
    return site


def asked(site, verb):
    return [call for call in site.front.calls if f"/{verb}/" in call.path]


def test_a_dataset_is_listed_once_and_each_file_resolved_once(site, folder, reference):
    url = site.upload(folder)
    files = [f"{url}/part-{number}.parquet" for number in range(3)]
    with open_loader(files, site.options) as loader:
        assert take(loader, STEPS) == reference
    assert len(asked(site, "revision")) == 1
    assert len(asked(site, "tree")) == 2  # Its pages.
    assert len(asked(site, "resolve")) == 3 < len(site.proxy.calls)


def test_the_token_goes_to_the_hub_alone(site, folder, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", site.options["token"])
    monkeypatch.setenv("HF_ENDPOINT", site.options["endpoint"])
    with open_loader(site.upload(folder)) as loader:
        take(loader, 5)
    assert all("authorization" in call.headers for call in site.front.calls)
    assert site.proxy.calls
    assert site.options["token"] not in str([(it.target, it.headers) for it in site.proxy.calls])


def test_a_next_page_on_another_server_gets_no_token(site, folder, monkeypatch):
    monkeypatch.setattr(site.hub, "token", None)
    monkeypatch.setattr(site.hub, "next_pages", site.proxy.endpoint)
    open_loader(site.upload(folder), site.options).close()
    [page] = [call for call in site.proxy.calls if "/tree/" in call.path]
    assert "authorization" not in page.headers


@pytest.mark.parametrize("kind", [bytes, bytes.decode], ids=["on the CDN", "on the Hub"])
def test_a_login_that_is_renewed_serves_on_beside_netrc(site, tmp_path, monkeypatch, kind):
    site.put(url := site.new_folder() + "/a.txt", kind(b"ab"))
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    access = Access(None, {"endpoint": site.options["endpoint"], "retry_seconds": 0})
    access.reach(url)
    for token in ("hf_first", "hf_second"):
        (tmp_path / "token").write_text(token)
        monkeypatch.setattr(site.hub, "token", token)
        site.hub.signature += 1
        assert access.storage.read(access.storage.find(url).info, 0, 2) == b"ab"


def test_offline_nothing_is_sent(site, folder, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(StorageError, match=r"HF_HUB_OFFLINE is set.*hf download"):
        open_loader(site.upload(folder), site.options)
    assert not site.front.calls


def test_a_config_that_filters_its_rows_is_refused_and_its_files_can_be_read(site, tmp_path):
    files = {"a.parquet": making.write(tmp_path / "a.parquet", [[1], [2]]).read_bytes()}
    config = {"config_name": "en", "data_files": "*.parquet", "filters": [["lang", "==", "en"]]}
    site.hub.commit("datasets/org/some", files, configs=[config])
    with pytest.raises(ConfigError, match=r"`filters`.*a glob.*where="):
        Documents("hf://datasets/org/some?config=en", storage_options=site.options)
    assert len(Documents("hf://datasets/org/some/*.parquet", storage_options=site.options)) == 2


def test_a_signature_that_runs_out_is_renewed(site, folder, reference):
    with open_loader(site.upload(folder), site.options | {"retry_seconds": 0}) as loader:
        site.hub.signature += 1
        assert take(loader, STEPS) == reference
    assert len(asked(site, "resolve")) == 6


@pytest.mark.full
@pytest.mark.parametrize("verb", ["revision", "tree", "resolve"])
def test_a_429_is_waited_out_for_as_long_as_it_says(site, folder, verb):
    times = []
    limit = first(1, refuse(429, headers={"ratelimit": '"resolvers";r=0;t=1'}))

    def note(call):
        times.append(time.monotonic())
        limit(call)

    site.front.rule = when(lambda call: f"/{verb}/" in call.path, note)
    options = site.options | {"retry_seconds": 0.2}
    open_loader(site.upload(folder) + "/part-0.parquet", options).close()
    assert times[1] - times[0] >= 1


def test_a_run_goes_on_at_its_commit_after_the_dataset_has_moved(site, folder, reference):
    url = site.upload(folder)
    with open_loader(url, site.options) as loader:
        rows, state = take(loader, 10), loader.checkpoint()
        pinned = loader.documents(0)[0].file.rpartition("/")[0]
        site.put(f"{url}/part-3.parquet", (folder / "part-0.parquet").read_bytes())
        with open_loader(url, site.options) as moved, pytest.raises(CheckpointError):
            moved.resume(state)
    with open_loader(pinned, site.options) as loader:
        loader.resume(state)
        assert rows + take(loader, STEPS - 10) == reference


@pytest.fixture
def read(site, tmp_path):
    """Gives the names of the files that an address reads."""
    names = ["en/train-0", "en/test-0", "de/train-0", "de/validation-0"]
    files = {
        f"{name}.parquet": making.write(tmp_path / "a.parquet", [[number]]).read_bytes()
        for number, name in enumerate(names)
    }
    configs = [{"config_name": it, "data_dir": it, "default": it == "en"} for it in ("en", "de")]
    site.hub.commit("datasets/org/web", files, configs=configs)
    site.hub.commit("datasets/org/web", dict([files.popitem()]), branch="refs/pr/1")

    def read(ending, **options):
        url, options = f"hf://datasets/org/web{ending}", site.options | options
        return [names[it] for [it] in making.read_documents(url, storage_options=options)]

    return read


def test_splits_and_configs_are_those_of_the_card(read):
    assert read("") == ["en/train-0"]
    assert read("?split=test") == ["en/test-0"]
    assert read("@main/?config=de&split=validation") == ["de/validation-0"]
    assert read("/*/train-?.parquet") == ["de/train-0", "en/train-0"]
    assert read("@refs/pr/1/de") == ["de/validation-0"]


@pytest.mark.parametrize(
    ("ending", "options", "error", "said"),
    [
        ("?split=dev", {}, ConfigError, r"no split .dev.*\?split= and one of: train, test"),
        ("?config=fr", {}, ConfigError, "no config .fr.*en, de"),
        ("?splt=test", {}, ConfigError, r"\?config=NAME&split=NAME"),
        ("@v9", {}, StorageError, "Revision Not Found.*name and revision"),
        ("", {"token": "hf_hush_hush"}, StorageError, "401.*hf auth login"),
        ("", {"token": "hush\nhush"}, ConfigError, "one line of text"),
        ("", {"endpoint": "http://me:hush@127.0.0.1:9"}, ConfigError, "no user name"),
        ("?token=hush", {}, ConfigError, "not a dataset's address"),
        ("", {"key": "hush"}, ConfigError, 'unknown key "key". For hf:// it takes token'),
    ],
)
def test_a_wrong_address_or_identity_says_what_to_do(read, ending, options, error, said):
    with pytest.raises(error, match=said) as caught:
        read(ending, **options)
    assert "hush" not in str(caught.value)
