"""No secret in storage_options is printed or stored, and workers still get them."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
from store_kit import open_loader

import needs
from fault_proxy import refuse, when
from making import python, take
from tokenlane import ConfigError, Source, StorageError
from tokenlane._storage.options import given_options

HARMLESS = {"endpoint_url": "http://127.0.0.1:9", "region": "eu", "retry_seconds": 0, "anon": True}
SECRETS = [
    {"access_key_id": "hush", "secret_access_key": "/hush", "session_token": "hush"},
    {"headers": {"X-Key": "hush"}, "params": [("sig", "hush")], "auth": ("me", "hush")},
    {"client_kwargs": {"aws_secret_access_key": b"hush"}, "of_any_driver": ValueError("hush")},
    {"endpoint": "https://me:hush@example.org", "origins": ["https://example.org?hush"]},
    {"token=hush": True},
]


def stored(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("secrets", SECRETS)
def test_what_is_printed_or_stored_has_only_harmless_values(secrets):
    options = given_options(HARMLESS | secrets)
    forms = [options, options.items(), options.values(), needs.module("yaml").dump(options)]
    forms += [pickle.dumps(options, it) for it in range(pickle.HIGHEST_PROTOCOL + 1)]
    forms.append(pickle.dumps(Source("s3://corpus/web", storage_options=options)))
    assert "hush" not in repr(forms) + str(options)
    assert HARMLESS.items() <= stored(options).items()


@pytest.mark.parametrize(
    "passed_on",
    [given_options, copy.copy, copy.deepcopy, lambda it: pickle.loads(ForkingPickler.dumps(it))],
)
def test_a_copy_and_a_worker_keep_the_secrets_and_guard_them_too(passed_on):
    options = given_options(SECRETS[1])
    assert passed_on(options) == SECRETS[1] and hash(passed_on(options)) == hash(options)
    assert "hush" not in repr(passed_on(options))


def test_options_never_change():
    options = given_options(given := {"region": "eu", "profile": None})
    given.clear()
    with pytest.raises(TypeError):
        options["region"] = "us"
    assert options == {"region": "eu"}


def test_the_pickle_of_release_0_2_is_read():
    kept = (
        b"ctokenlane._storage.options\nStorageOptions\n((dVregion\nVeu\nsVtoken\nV<withheld>\nstR."
    )
    assert pickle.loads(kept) == stored(given_options({"region": "eu", "token": "hush"}))


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("s3://corpus/web", {"endpoint_url": "http://127.0.0.1:9"} | SECRETS[0]),
        ("http://127.0.0.1:9/web", {"headers": {"X-Key": "hush"}}),
        ("hf://datasets/org/web", {"token": "hush"}),
        ("memory://web", {"password": "hush"}),
    ],
)
def test_a_store_is_never_opened_without_the_secrets_that_it_was_given(url, options):
    source = stored(Source(url, storage_options=options))
    for arguments in ([source], [url, dict(source.storage_options)]):
        with pytest.raises(ConfigError, match=rf"has lost its .*{[*options][-1]}, since"):
            open_loader(*arguments)


def test_a_stored_source_needs_no_secrets_on_a_disk(folder, reference):
    with open_loader(stored(Source(folder, storage_options=SECRETS[1]))) as loader:
        assert take(loader, 5) == reference[:20]


def test_a_spawned_process_reads_with_them(sites, folder):
    site = sites("http")
    site.proxy.rule = when(lambda call: call.headers.get("x-key") != "hush", refuse(401))
    code = """
        import multiprocessing, sys, tokenlane
        source = tokenlane.Source(sys.argv[1], storage_options={"headers": {"X-Key": "hush"}})
        spawn = multiprocessing.get_context("spawn")
        worker = spawn.Process(target=tokenlane.Documents, args=[source])
        worker.start()
        worker.join()
        print(worker.exitcode)
    """
    assert python(code, site.upload(folder)) == "0\n"


@pytest.mark.parametrize("by_fsspec", [False, True])
def test_a_drivers_message_loses_them(monkeypatch, by_fsspec):
    fsspec = needs.module("fsspec")

    class Telling(fsspec.AbstractFileSystem):
        protocol = "telling"

        def info(self, path):
            raise PermissionError(f"{self.storage_options} at https://me:hush@host/a?sig=hush")

    fsspec.register_implementation("telling", Telling, clobber=True)
    options = {"key": "/hush-hush", "more": {"header": "Bearer hush-too"}, "region": "eu-north-1"}
    monkeypatch.setitem(fsspec.config.conf, "telling", options if by_fsspec else {})
    with pytest.raises(StorageError, match=r"eu-north-1.*https://host/a") as caught:
        open_loader("telling://corpus", None if by_fsspec else options)
    assert "hush" not in str(caught.value)
