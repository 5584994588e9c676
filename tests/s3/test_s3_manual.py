"""The S3 page of the manual."""

import re
from pathlib import Path

import making
from tokenlane._storage import options

PAGE = (Path(__file__).parents[2] / "docs" / "s3.md").read_text()


def test_its_code_runs(minio, tmp_path, monkeypatch):
    making.write_folder(tmp_path / "data")
    minio.client.create_bucket(Bucket="corpus")
    minio.upload(tmp_path / "data", "s3://corpus/web")
    monkeypatch.chdir(tmp_path)
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SITE_KEY", minio.storage_options["access_key_id"])
    monkeypatch.setenv("SITE_SECRET", minio.storage_options["secret_access_key"])
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block.replace("https://s3.example.org", minio.endpoint), namespace)
    with namespace["loader"] as loader:
        assert making.take(loader, 1)


def test_it_lists_every_option():
    table = PAGE.partition("## Options")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE))
    assert re.findall(r"`(\w+)`", first_cells) == list(options._CHECKS)
