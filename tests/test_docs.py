"""The manual's code runs, and its links lead somewhere."""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tokenlane
from formats.format_kit import write_megatron
from making import command, write
from tokenlane._synthetic import web_like_rows

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page):
    text = page.read_text()
    if text.startswith("<!-- tested by"):
        return []
    return re.findall(r"^```(python|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for seed, name in enumerate(["web/part-0", "web/part-1", "code/part-0"]):
        columns = {"input_ids": web_like_rows(200, seed), "score": [it % 5 for it in range(200)]}
        write(folder / f"{name}.parquet", columns, row_group_size=20)
    (folder / "books").mkdir()
    write_megatron(folder / "books/part-0", web_like_rows(200, 3).to_pylist())
    return folder


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_a_pages_code_runs(page, data, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(data)
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks_of(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("tokenlane "):
                done = command(*shlex.split(line, comments=True)[1:])
                assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    text = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for tested_by in re.findall(r"<!-- tested by (\S+)", text):
        assert (ROOT / tested_by).exists()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings
            ]


def test_the_reference_is_that_of_the_docstrings():
    made = subprocess.check_output([sys.executable, ROOT / "tools/reference.py"], text=True)
    assert (ROOT / "docs/reference.md").read_text() == made, "run `make format`"
    assert set(re.findall(r"^### tokenlane\.(\w+)$", made, re.MULTILINE)) == {*tokenlane.__all__}


@pytest.mark.parametrize("described", [tokenlane.Loader, tokenlane.Source])
def test_each_argument_is_in_one_group_of_its_docstring(described):
    entries = re.findall(r"^    ([a-z_, ]+): ", inspect.getdoc(described.__init__), re.MULTILINE)
    assert sorted(", ".join(entries).split(", ")) == sorted(inspect.signature(described).parameters)
