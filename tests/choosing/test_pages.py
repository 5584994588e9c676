"""The pages on choosing documents and on what goes wrong in a long run, from end to end."""

import re
import shlex
from collections import Counter
from pathlib import Path

import pytest

from formats.format_kit import write_megatron
from making import documents, pieces_of, random_lengths, spoil, write
from tokenlane import Loader
from tokenlane.cli import main
from tokenlane.errors import TokenlaneWarning
from tokenlane.recipe import read_sources

DOCS = Path(__file__).parents[2] / "docs"
FIRSTS = {"web": 1000, "code": 3000, "books": 5000, "wiki": 7000}


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, first in FIRSTS.items():
        size = 20 if name == "wiki" else 200
        for part in range(3):
            numbers = range(first + part * size, first + (part + 1) * size)
            rows = documents(random_lengths(size, 300, seed=numbers[0]), numbers[0])
            stem = tmp_path / "data" / name / f"part-{part}"
            if name in ("web", "code"):
                columns = {"input_ids": rows, "id": numbers, "score": [it % 5 for it in numbers]}
                write(stem.with_suffix(".parquet"), columns, row_group_size=20)
            else:
                stem.parent.mkdir(parents=True, exist_ok=True)
                write_megatron(stem, rows)
    Path("contaminated.csv").write_text("id\n1003\n")


def run_page(name, names, before=None):
    """`before` has what happens ahead of some sections, by their headings."""
    for section in (DOCS / name).read_text().split("\n## "):
        (before or {}).get(section.partition("\n")[0], lambda: None)()
        for language, code in re.findall(
            r"^```(\w+)\n(.*?)^```", section, re.MULTILINE | re.DOTALL
        ):
            if language == "python":
                exec(code, names)
            elif language == "yaml":
                Path("run.yaml").write_text(code)
            else:
                assert [main(shlex.split(it)[1:]) for it in code.splitlines()] == [0] * code.count(
                    "\n"
                )


def numbers_in(batches):
    return [piece[0] // 1000 for batch in batches for piece in pieces_of(batch)]


def test_choosing_documents():
    run_page("choosing.md", names := {})
    trained, held = (set(numbers_in(names[it])) for it in ("loader", "validation"))
    assert held
    assert not trained & held
    assert trained | held == {it for it in range(1000, 1600) if it % 5 >= 3} - {1003}
    assert Path("run.index").exists()


def test_a_long_run(capsys):
    trained, validated, marks = [], {}, {}

    def train(batch):
        trained.append(batch)
        return 9.0 if batch.step == 23 else 2.0

    def damage():
        for name, source in read_sources("run.yaml").items():
            held_out = Loader.from_recipe("run.yaml", source=source.held_out(), repeat=False)
            validated[name] = set(numbers_in(held_out))
        marks["excluded"] = len(trained)
        spoil("data/code/part-0.parquet", 3)

    def lose():
        marks["lost"] = len(trained)
        Path("data/books/part-1.bin").unlink()

    names = {"train": train}
    with pytest.warns(TokenlaneWarning, match=r"code/part-0\.parquet.*row group 3"):
        run_page("troubleshooting.md", names, {"A damaged page": damage, "A lost file": lose})

    later, held = numbers_in(trained[marks["excluded"] :]), set().union(*validated.values())
    assert {name for name, it in validated.items() if it} == FIRSTS.keys()
    assert not held & set(numbers_in(trained))
    assert all(it % 5 >= 3 for it in [*later, *held] if it < FIRSTS["code"])
    assert not set(later) & {*numbers_in(trained[23:24]), *range(3060, 3080)}
    assert not set(numbers_in(trained[marks["lost"] :])) & set(range(5200, 5400))
    kept = trained[:10] + trained[marks["excluded"] :]
    tokens = Counter(it for batch in kept for piece in pieces_of(batch) for it in piece)
    assert max(count for it, count in tokens.items() if it >= FIRSTS["wiki"] * 1000) == 2
    stats = names["stats"]
    assert min(stats.damaged_tokens["code"], stats.excluded_tokens["books"]) > 0
    assert re.search(
        r"wiki runs out at step.*Source wiki has had", capsys.readouterr().out, re.DOTALL
    )
