"""The manual's story, from a first step to a table of what was seen."""

import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from changing.counting import epoch_of
from doc_blocks import ROOT
from formats.format_kit import write_megatron
from making import documents, pieces_of, random_lengths, write
from tokenlane import Source
from tokenlane.checkpoint import Checkpoint
from tokenlane.cli import main

FIRSTS = {
    "data/web/part-0": 1000,
    "data/web/part-1": 1100,
    "crawl/part-2": 1200,
    "data/code/a": 2000,
}
CONTAMINATED = range(1000, 1300, 7)


def test_the_story(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for stem, first in FIRSTS.items():
        numbers = range(first, first + 100)
        rows = documents(random_lengths(100, 900, seed=first), first)
        write(
            f"{stem}.parquet",
            {"input_ids": rows, "id": numbers, "score": [it % 5 for it in numbers]},
        )
    Path("data/books").mkdir()
    write_megatron(Path("data/books/a"), documents([300] * 5, 3000))
    Path("contaminated.csv").write_text("\n".join(["id", *map(str, CONTAMINATED)]))

    steps = []
    names = {
        "train": lambda batch: steps.append([it for piece in pieces_of(batch) for it in piece])
    }
    page = (ROOT / "docs/changing.md").read_text()
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path("run.yaml").write_text(code)
        for program, *arguments in map(shlex.split, code.splitlines() if language == "sh" else ()):
            assert shutil.copy(*arguments) if program == "cp" else main(arguments) == 0

    def web(some):
        return Counter(it for step in some for it in step if it < 2_000_000)

    assert len(steps) == 50
    assert max(web(steps[:10])) < 1_200_000 <= max(web(steps[10:20]))
    assert max(web(steps[:30]).values()) == 1
    assert {it // 1000 for it in web(steps[20:])}.isdisjoint(CONTAMINATED)
    assert epoch_of(Source("data/web", holdout=0.02).held_out()).keys().isdisjoint(web(steps))
    assert Checkpoint.from_bytes(Path("run.checkpoint").read_bytes()).sources["web"].since.repeats

    written = pq.read_table("seen.parquet").to_pylist()
    firsts = {Path(stem).name: it for stem, it in FIRSTS.items() if "code" not in stem}
    found = Counter()
    for it in written:
        first = {"code": 2000, "books": 3000}.get(it["source"]) or firsts[Path(it["_file"]).stem]
        found[first + it["_row"]] = it["tokens_seen"]
    assert found == Counter(it // 1000 for step in steps for it in step)
    assert names["table"].to_pylist() == [
        {k: it[k] for k in it if k != "source"} for it in written if it["source"] == "web"
    ]
