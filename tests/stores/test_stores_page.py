"""The code of docs/stores.md runs, against the emulator and the Hub's stand-in."""

import re

import pytest

import making
from doc_blocks import ROOT

pytestmark = pytest.mark.full


def test_its_code_runs(sites, folder, tmp_path, monkeypatch):
    gcs, hub = sites("gcsfs"), sites("hub")
    for path in folder.iterdir():
        gcs.put(f"gs://corpus/web/{path.name}", path.read_bytes())
        hub.put(f"hf://datasets/org/code/{path.name}", path.read_bytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.options["endpoint_url"])
    monkeypatch.setenv("FSSPEC_GS_TOKEN", "anon")
    monkeypatch.setenv("HF_ENDPOINT", hub.options["endpoint"])
    monkeypatch.setenv("CODE_TOKEN", hub.options["token"])
    page, names = (ROOT / "docs/stores.md").read_text(), {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
            assert names["loader"].num_tokens
        else:
            done = making.command(*block.removeprefix("tokenlane").split())
            assert done.returncode == 0, done.stderr
    with names["loader"] as loader:
        assert making.take(loader, 1)
