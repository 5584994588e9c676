"""A `datasets.Dataset` gives the rows that it shows, to `tokenize` and to a loader."""

import shutil

import pytest
from chat_kit import assistant, calling, lines, shown, tool, user
from text_kit import numbered_texts, table_of, texts_of

import needs
from making import pieces_of, quiet_loader
from tokenlane import ConfigError, DataError, Documents

TEXTS = numbered_texts(1200, 5)
VIEWS = {
    "whole": lambda it: it,
    "shuffled": lambda it: it.shuffle(seed=0),
    "filtered": lambda it: it.filter(lambda row: row["n"] % 3),
    "split": lambda it: it.train_test_split(0.25, seed=1)["test"],
    "sliced": lambda it: it.select(range(5, 1100)).with_format("numpy"),
    "joined": lambda it: it.remove_columns("n").add_column("n", list(range(len(it)))),
    "renamed": lambda it: it.rename_column("n", "m"),
}


@pytest.fixture(params=["in memory", "saved"])
def make(request, tmp_path):
    datasets = needs.module("datasets")

    def make(rows):
        dataset = datasets.Dataset.from_list(rows)
        if request.param == "in memory":
            return dataset
        shutil.rmtree(tmp_path / "saved", ignore_errors=True)
        dataset.save_to_disk(tmp_path / "saved", num_shards=2)
        return datasets.load_from_disk(tmp_path / "saved")

    return make


@pytest.mark.parametrize("view", VIEWS)
def test_tokenize_reads_the_rows_that_it_shows(desk, make, view):
    def dataset():
        return VIEWS[view](make([{"text": it, "n": n} for n, it in enumerate(TEXTS)]))

    assert desk.read(dataset(), shard_size="20KB") == list(dataset()["text"])
    assert desk.tokenize(dataset(), shuffle_buffer=0, shard_size="20KB").already_finished
    with pytest.raises(ConfigError, match="another run"):
        desk.read(dataset().shuffle(seed=7), shard_size="20KB")


@pytest.mark.parametrize("view", VIEWS)
def test_a_loader_reads_the_ids_that_it_shows(make, view):
    dataset = VIEWS[view](make([{"input_ids": [n + 1] * (1 + n % 4), "n": n} for n in range(1200)]))
    assert [it.tolist() for it in Documents(dataset)] == [*map(list, dataset["input_ids"])]


def test_a_run_on_a_filtered_dataset_resumes_on_a_machine_with_no_copy(make, tmp_path, monkeypatch):
    def loader(cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
        dataset = make([{"input_ids": [n + 1] * 3, "n": n} for n in range(99)])
        return quiet_loader(VIEWS["filtered"](dataset), seq_len=3, batch_size=2, packing="rows")

    with loader("one") as first:
        batches = iter(first)
        next(batches)
        saved, expected = first.checkpoint(), pieces_of(next(batches))
    with loader("other") as second:
        second.resume(saved)
        assert pieces_of(next(iter(second))) == expected
    (tmp_path / "full").touch()
    with pytest.raises(ConfigError, match=r"XDG_CACHE_HOME.*save_to_disk"):
        loader("full")


def test_conversations_are_as_from_a_file_for_any_workers(desk, chat, make):
    talks = [[user(it), calling("f", {"x": 1}), tool("2"), assistant(it)] for it in TEXTS[:99]]
    talks += [[user("q"), calling("g", {"y": "z"})]]
    expected = chat(lines(*talks[::-1]))
    dataset, out = make([{"messages": it} for it in talks]), desk.folder / "own"
    summary = desk.tokenize(dataset.select(range(99, -1, -1)), out, shuffle_buffer=0, workers=2)
    assert shown(out) == expected
    assert table_of(out)["input_line"].to_pylist() == list(range(1, 101))
    assert len(Documents(summary)) == 100


def test_a_saved_folder_is_an_input_whatever_map_has_left_there(desk):
    datasets, folder = needs.module("datasets"), desk.folder / "splits"
    dataset = datasets.Dataset.from_dict({"text": TEXTS})
    datasets.DatasetDict(train=dataset, test=dataset.select([0])).save_to_disk(folder)
    datasets.load_from_disk(folder / "train").map(lambda row: {"text": "other"})
    for splits in (folder, datasets.load_from_disk(folder)):
        with pytest.raises(ConfigError, match=r"one.*train"):
            desk.tokenize(splits)
    assert desk.read([folder / "train", dataset.select([7])]) == [*TEXTS, TEXTS[7]]
    [file] = (folder / "test").glob("*.arrow")
    desk.tokenize(file, desk.folder / "one")
    assert texts_of(desk.folder / "one") == TEXTS[:1]
    file.unlink()
    with pytest.raises(DataError, match="test is damaged"):
        desk.tokenize(folder / "test", desk.folder / "none")


def test_a_dataset_with_no_row_or_no_text_says_so(desk, make):
    dataset = make([{"text": "a", "n": 1}] * 2)
    with pytest.raises(DataError, match="no record"):
        desk.tokenize(dataset.filter(lambda row: False))
    with pytest.raises(DataError, match="Dataset 1: there is no column 'text'"):
        desk.tokenize(dataset.with_format(columns=["n"]))
