"""A run's index follows its files to another place, even once some are lost or others added."""

import re
import shutil
import warnings

import pytest

from formats.format_kit import write_megatron
from making import documents, quiet_loader, random_lengths, take, write, write_folder
from tokenlane import Loader, Source, StorageError, TokenlaneWarning
from tokenlane.cli import main

BOOKS = [documents(random_lengths(30, seed=it), 300 + 30 * it) for it in range(2)]


@pytest.fixture
def old(tmp_path):
    write_folder(tmp_path / "old/web")
    (tmp_path / "old/books").mkdir()
    for number, rows in enumerate(BOOKS):
        write_megatron(tmp_path / f"old/books/{number}", rows)
    return tmp_path / "old"


def sources(root, web="web", books=("books",)):
    return {
        "web": Source(f"{root}/{web}", where="hash(_file, _row) % 3 > 0"),
        "books": Source([f"{root}/{it}" for it in books], holdout=0.1),
    }


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
@pytest.mark.parametrize(
    "names", [{}, {"web": "w*/*.parquet", "books": ["books/0", "books/1.bin"]}], ids=str
)
def test_a_run_goes_on_from_a_copy_that_lacks_a_file(old, tmp_path, packing, names):
    new, index = tmp_path / "new", tmp_path / "run.index"
    job = {"seq_len": 32, "batch_size": 4, "lanes": 3, "block_tokens": 400, "packing": packing}
    first = quiet_loader(sources(old, **names), **job)
    first.save_index(index)
    first.exclude(files=["books/1.bin", "web/part-1.parquet"])
    take(first, 3)
    state, expected = first.checkpoint(), take(first, 60)
    shutil.copytree(old, new, copy_function=shutil.copy)
    shutil.rmtree(old)
    (new / "books/1.idx").unlink()
    (new / "web/part-1.parquet").write_text("cut short")
    write(new / "web/part-9.parquet", documents([9], 900))

    with pytest.warns(TokenlaneWarning, match=re.escape(f"has moved from {old}")):
        second = Loader(sources(new, **names), index=index, **job)
    second.save_index(index)
    with warnings.catch_warnings(record=True, action="always") as told:
        third = Loader(sources(new, **names), index=index, cache_dir=tmp_path / "cache", **job)
    assert not [it for it in told if "moved" in str(it.message).replace(str(tmp_path), "")]
    for loader in (second, third):
        loader.resume(state)
        assert take(loader, 60) == expected
        assert loader.documents(5)[0].file.startswith(str(new))


@pytest.mark.filterwarnings("ignore:.*source 'default' has moved from")
def test_other_tokens_of_the_same_size_and_time_are_never_read(old, tmp_path):
    new, index = tmp_path / "new", tmp_path / "run.index"
    quiet_loader(old / "books", seq_len=32, batch_size=4).save_index(index)
    shutil.copytree(old, new)
    write_megatron(new / "books/1", [[it + 1 for it in row] for row in BOOKS[1]])
    for name in ("1.bin", "1.idx"):
        shutil.copystat(old / "books" / name, new / "books" / name)
    with pytest.raises(StorageError, match=r"new/books/1\.(bin|idx): changed"):
        take(quiet_loader(new / "books", seq_len=32, batch_size=4, index=index), 99)


def test_the_command_writes_the_index_for_the_new_place(old, tmp_path):
    (old / "run.yaml").write_text("{source: web, seq_len: 32, batch_size: 4, index: run.index}")
    assert main(["index", "--recipe", str(old / "run.yaml")]) == 0
    tokens = Loader.from_recipe(old / "run.yaml").num_tokens
    new = old.rename(tmp_path / "new")
    (new / "web/part-1.parquet").unlink()
    assert main(["index", "--recipe", str(new / "run.yaml")]) == 0
    assert Loader.from_recipe(new / "run.yaml").num_tokens == tokens
