"""The commands on S3, and a saved index as the source."""

import json

import pytest
from s3_kit import STEPS, open_loader

import making
from making import take
from minio_server import SECRET_KEY
from tokenlane import Column, Documents, StorageError, TableLoader
from tokenlane.cli import main


@pytest.fixture
def tokenlane(options, capsys):
    """Runs a command that must succeed, and returns what it prints as JSON."""

    def run(*arguments):
        flags = [f"--storage-option={name}={value}" for name, value in options.items()]
        assert main([*map(str, arguments), *flags, "--json"]) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_a_command_reports_what_it_does_of_the_local_copy(tokenlane, folder, url, command):
    remote = tokenlane(command, f"{url}/*.parquet").replace(url, str(folder))
    assert json.loads(remote) == json.loads(tokenlane(command, folder / "*.parquet"))
    assert '"documents": 800' in remote


def test_a_storage_fault_is_one_line_with_no_secret(url, options, capsys):
    flags = [f"--storage-option={name}={value}" for name, value in options.items()]
    assert main(["inspect", url, *flags, "--storage-option=secret_access_key=hush-hush"]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert url in line
    assert "SignatureDoesNotMatch" in line
    assert "hush" not in line


def test_index_warms_the_cache(tokenlane, url, proxy, options, tmp_path):
    tokenlane("index", url, "--cache-dir", tmp_path)
    proxy.calls.clear()
    open_loader(url, options, cache_dir=tmp_path).close()
    assert {call.is_listing for call in proxy.calls} == {True}


def test_a_saved_index_starts_with_no_request_and_pins_the_run(
    tokenlane, minio, folder, proxy, options, reference, tmp_path
):
    url, saved = minio.upload(folder), tmp_path / "data.index"
    tokenlane("index", url, "--output", saved)
    assert SECRET_KEY.encode() not in saved.read_bytes()
    minio.upload(making.write(tmp_path / "new", [[1, 2, 3]]), f"{url}/part-1b.parquet")

    proxy.calls.clear()
    with open_loader(saved, options, cache_dir=tmp_path / "cold") as loader:
        assert proxy.calls == []
        assert take(loader, STEPS) == reference
        with open_loader(folder) as local:
            local.resume(loader.checkpoint())
    assert all(call.is_read for call in proxy.calls)

    minio.upload(tmp_path / "new", f"{url}/part-2.parquet")
    with (
        open_loader(saved, options) as loader,
        pytest.raises(StorageError, match=r"part-2\.parquet: .*changed.*saved index"),
    ):
        take(loader, STEPS)


@pytest.mark.parametrize("name", ["data.index", "saved"])
def test_a_saved_index_may_itself_lie_on_s3(
    tokenlane, minio, url, proxy, options, reference, tmp_path, name
):
    tokenlane("index", url, "--output", tmp_path / name)
    saved = minio.upload(tmp_path / name)
    proxy.calls.clear()
    with open_loader(saved, options) as loader:
        assert all(saved.split("/")[2] in call.path for call in proxy.calls)
        assert take(loader, 10) == reference[:40]
    assert len(Documents(saved, storage_options=options)) == 800
    with TableLoader(saved, {"input_ids": Column(2)}, 8, storage_options=options) as table:
        assert len(table) == 100
    for command in ("verify", "inspect"):
        assert json.loads(tokenlane(command, saved))["documents"] == 800
