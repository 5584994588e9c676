"""A saved index serves as a source's path under any name, and a list of them in any order."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from making import documents, quiet_loader, random_lengths, take, write, write_folder
from tokenlane import Column, ConfigError, Documents, Source, TableLoader, _core
from tokenlane.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = documents(random_lengths(40))
NAMES = ["web.index", "web.idx", "web.zip", "saved"]


def open_loader(source, **settings):
    return quiet_loader(source, seq_len=16, batch_size=2, **settings)


def save(source, file, *flags):
    assert main(["index", str(source), "--output", str(file), *flags]) == 0
    return file


def report(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def counts(found):
    return [found[it] for it in ("files", "documents", "tokens")]


@pytest.fixture
def data(tmp_path):
    for number, rows in enumerate((ROWS[:25], ROWS[25:])):
        columns = {
            "input_ids": rows,
            "other": [[it + 1 for it in row] for row in rows],
            "score": [row[0] for row in rows],
        }
        write(tmp_path / f"data/part-{number}.parquet", columns, row_group_size=8)
    return tmp_path / "data"


@pytest.fixture
def grow(data):
    """Adds a file to the folder, and gives a copy of the folder as it was."""

    def add_file():
        before = shutil.copytree(data, data.with_name("before"))
        shutil.copy(data / "part-0.parquet", data / "part-9.parquet")
        return before

    return add_file


@pytest.mark.parametrize("name", NAMES)
def test_every_reader_takes_it_as_a_path(data, grow, tmp_path, name, capsys):
    index, before = save(data, tmp_path / name), grow()

    def all_of(source):
        with TableLoader(source, {"score": Column()}, 40, shuffle=False) as table:
            scores = np.asarray(next(iter(table))["score"]).tolist(), len(table)
        batch = next(open_loader(source, extra_columns=["other"]).stream())
        return [
            scores,
            batch.extra["other"].tolist(),
            take(open_loader(source), 20),
            take(open_loader(source, column="other"), 20),
            take(open_loader({"web": Source(source, holdout=0.2)}), 20),
            [it.tolist() for it in Documents(source, column="other")],
            report(capsys, "verify", source, "--column", "other"),
            counts(report(capsys, "inspect", source)),
        ]

    assert all_of(index) == all_of(before)


@pytest.mark.parametrize("name", NAMES)
def test_it_keeps_its_column(data, tmp_path, name):
    index = save(data, tmp_path / name, "--column", "other")
    assert take(open_loader(index), 9) == take(open_loader(data, column="other"), 9)
    assert Documents(index)[0].tolist() == [it + 1 for it in ROWS[0]]
    assert Documents(index, column="input_ids")[0].tolist() == ROWS[0]


@pytest.mark.parametrize("name", NAMES)
def test_it_keeps_what_was_said_of_bare_arrays(tmp_path, name):
    np.array([5, 6, 0, 7, 0] * 9, np.uint16).tofile(bare := tmp_path / "train.bin")
    index = save(bare, tmp_path / name, "--dtype", "uint16", "--ends-with", "0")
    assert Documents(index).lengths().tolist() == [3, 2] * 9
    assert len(Documents(Source(index, ends_with=0))) == 18
    with pytest.raises(ConfigError, match="indexed with another setting"):
        Documents(Source(index, ends_with=7))


@pytest.mark.parametrize("name", NAMES)
def test_a_mixtures_index_stands_for_each_source_and_its_selection(
    data, tmp_path, name, monkeypatch
):
    write_folder(tmp_path / "code", first=200)
    job = {"packing": "best_fit"}
    first = open_loader({"a": Source(data, holdout=0.2), "b": tmp_path / "code"}, **job)
    first.save_index(index := tmp_path / name)
    monkeypatch.delattr(_core, "read_row_lengths")
    sources = {"a": Source(index, holdout=0.2), "b": index}
    assert take(open_loader(sources, cache_dir=tmp_path / "cold", **job), 20) == take(first, 20)


def test_two_indexes_of_one_folder_each_keep_their_files(data, grow, tmp_path):
    early, before = save(data, tmp_path / "early.index"), grow()
    late = save(data, tmp_path / "late.index")
    expected = open_loader({"a": before, "b": data})
    for other in (late, data):
        loader = open_loader({"a": early, "b": other})
        assert loader.checkpoint() == expected.checkpoint()


@pytest.mark.parametrize("name", ["web.index", "web-3.index", "run.index"])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_the_first_releases_files_serve_too(tmp_path, monkeypatch, capsys, name, is_renamed):
    """Their paths are under /proc/self/cwd, so that they are of use in any checkout."""
    web = shutil.copytree(FIXTURES / "tokens/web", tmp_path / "web", copy_function=shutil.copy)
    index = shutil.copy(FIXTURES / "tokens" / name, tmp_path / ("saved" if is_renamed else name))
    monkeypatch.chdir(tmp_path)
    assert take(open_loader(index), 9) == take(open_loader(web), 9)
    assert Documents(index).lengths().tolist() == Documents(web).lengths().tolist()
    assert report(capsys, "verify", index) == report(capsys, "verify", web)
    assert counts(report(capsys, "inspect", index)) == counts(report(capsys, "inspect", web))
    with TableLoader(index, {"input_ids": Column(2)}, 4) as table:
        assert len(next(iter(table))["input_ids"]) == 4


def test_the_order_of_a_list_does_not_matter(data, tmp_path):
    write_folder(tmp_path / "code", first=200)
    both, job = {"a": data, "b": tmp_path / "code"}, {"packing": "best_fit"}
    open_loader({"a": data}).save_index(tmp_path / "a.index")
    first = open_loader(both, **job)
    first.save_index(tmp_path / "both.index")
    first.exclude(files=["data/part-1.parquet"])
    expected = take(first, 20)
    os.remove(data / "part-1.parquet")  # So only the index with the bins can serve.
    for names in itertools.permutations(["a.index", "both.index"]):
        index = [tmp_path / it for it in names]
        loader = open_loader(both, index=index, cache_dir=tmp_path / f"{names[0]}.cache", **job)
        loader.exclude(files=["data/part-1.parquet"])
        assert take(loader, 20) == expected


def test_a_list_that_disagrees_on_a_sources_files_is_refused(data, grow, tmp_path):
    early = save(data, tmp_path / "early.index")
    grow()
    for index in itertools.permutations([early, save(data, tmp_path / "late.index")]):
        with pytest.raises(ConfigError, match=r"early.index and .*late.index each know source"):
            open_loader(data, index=index)
