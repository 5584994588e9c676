"""Each source's own EOS, and signs that ids do not mean what the settings assume."""

import json

import numpy as np
import pytest

from making import command, pieces_of, run_job, take, write
from tokenlane import CheckpointError, ConfigError, Loader, Source
from tokenlane._run import samples


def mixture(folder, **own):
    return {name: Source(folder / f"{name}.parquet", eos=own.get(name)) for name in "abc"}


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate("abc", 1):
        write(tmp_path / f"{name}.parquet", [[number] * 3, [number] * 4])
    return tmp_path


def test_a_source_has_its_own_eos_the_loaders_or_none(folder):
    options = {"eos": 9, "packing": "rows", "shuffle": False, "repeat": False}
    with Loader(mixture(folder, a=0, b=False), 5, 6, **options) as loader:
        assert [row[3:] for row in pieces_of(next(iter(loader)))] == [
            [0],
            [1, 0],
            [],
            [2],
            [9],
            [3, 9],
        ]
        assert loader.num_tokens == 21 + 4
    with pytest.raises(ConfigError, match="eos is True"):
        Source(folder, eos=True)


def test_a_checkpoint_holds_it(folder, tmp_path):
    options = {"seq_len": 5, "global_batch_size": 2, "eos": 9, "lanes": 2}
    head, state = run_job(mixture(folder, a=0, b=False), 1, 4, **options)
    tail, _ = run_job(mixture(folder, a=0, b=False), 2, 4, state, **options)
    assert head + tail == run_job(mixture(folder, a=0, b=False), 1, 8, **options)[0]
    assert json.loads(state)["version"] == 2
    for own in [{"a": False, "b": False}, {"a": 8, "b": False}, {"a": 0}]:
        with pytest.raises(CheckpointError, match=r"eos=.* for source"):
            Loader(mixture(folder, **own), **options).resume(state, allow_changes=True)

    (tmp_path / "state").write_bytes(state)
    sources = [f"--source={name}={folder / name}.parquet" for name in "abc"]
    assert (
        command("explain", *sources, "--checkpoint", tmp_path / "state", "--step=1").returncode == 0
    )


def test_the_loaders_eos_given_again_changes_nothing(folder):
    state = Loader(mixture(folder, a=9), 5, 2, eos=9).checkpoint()
    assert state == Loader(mixture(folder), 5, 2, eos=9).checkpoint()
    assert "eos" not in json.loads(state)["sources"]["a"]


@pytest.mark.parametrize(
    ("row", "packing", "given"),
    [
        ([5, 6, 9], None, [5, 6, 9]),
        ([5, 6, 9], "rows", [5, 6, 9]),
        ([9, 5, 6], None, [9, 5, 6]),
        ([9, 5, 6], "rows", [9, 5, 6, 9]),
        ([5, 9, 6], None, [5, 9, 6, 9]),
    ],
)
def test_no_document_gets_a_second_eos(tmp_path, row, packing, given):
    path = write(tmp_path / "a.parquet", [row] * 6)
    for source, eos in (path, 9), (Source(path, eos=9), None):
        loader = Loader(source, 12, 1, eos=eos, packing=packing, repeat=False)
        assert [it for batch in loader for it in pieces_of(batch)] == [given] * 6


@pytest.mark.parametrize(
    ("hint", "stored"), [("ends_with", [5, 6, 9, 7, 9, 8]), ("starts_with", [8, 9, 5, 6, 9, 7])]
)
def test_a_flat_files_delimiter_is_not_added_again(tmp_path, hint, stored):
    np.save(tmp_path / "a.npy", np.array(stored, "uint16"))
    source = Source(tmp_path / "a.npy", **{hint: 9})
    loader = Loader(source, 12, 1, eos=9, shuffle=False, repeat=False)
    assert [token for batch in loader for it in pieces_of(batch) for token in it] == stored


@pytest.mark.parametrize("in_one_file", [True, False])
def test_an_eos_that_only_some_documents_have_is_refused(tmp_path, in_one_file):
    rows = [[5, 6]] * 8 + [[5, 9]] * 2
    write(tmp_path / "a.parquet", rows if in_one_file else rows[:8])
    write(tmp_path / "b.parquet", rows[:8] if in_one_file else rows[8:])
    with pytest.raises(ConfigError, match=r"end with the id 9 already.*eos=False"):
        take(Loader(tmp_path, 8, 1, eos=9), 1)
    ended = Source(tmp_path, eos=False, where="input_ids[-1] = 9")
    sources = {"ended": ended, "open": Source(tmp_path, where="input_ids[-1] != 9")}
    loader = Loader(sources, 8, 1, eos=9, packing="rows", repeat=False)
    assert {tuple(it) for batch in loader for it in pieces_of(batch)} == {(5, 9), (5, 6, 9)}


def one_odd_file(folder, usual, odd):
    """Eight samples miss it."""
    for number in range(30):
        write(folder / f"{number:02}.parquet", [odd if number == 2 else usual] * 40)
    return folder


ODD_ONES = pytest.mark.parametrize(
    ("usual", "odd", "fate"), [([5, 6, 7], [5, 6, 9], "two"), ([5, 6, 9], [5, 6, 7], "none")]
)


@ODD_ONES
def test_all_of_a_small_source_is_checked_at_the_start(tmp_path, usual, odd, fate):
    with pytest.raises(ConfigError, match=rf"02\.parquet {fate}"):
        take(Loader(one_odd_file(tmp_path, usual, odd), 8, 1, eos=9, shuffle=False), 1)


@ODD_ONES
@pytest.mark.parametrize("packing", ["concat", "best_fit", "rows"])
def test_a_large_source_is_checked_as_it_is_read(tmp_path, monkeypatch, usual, odd, fate, packing):
    monkeypatch.setattr(samples, "_THOROUGH_TOKENS", 0)
    job = {"source": one_odd_file(tmp_path, usual, odd), "seq_len": 16, "batch_size": 1}
    job |= {"eos": 9, "packing": packing, "repeat": False, "shuffle": False}
    loader, given = Loader(**job), []
    with pytest.raises(ConfigError, match=rf"02\.parquet.*would give them {fate}"):
        given.extend(loader)
    resumed = Loader(**job)
    resumed.resume(loader.checkpoint())
    assert sum(it.lengths.sum() for it in [*given, *resumed]) == loader.num_tokens


@pytest.mark.parametrize(("row", "pad"), [([5, 6], 9), ([5, 6, 9], 9), ([5, 6, 9], 0)])
def test_the_eos_is_looked_for_before_the_padding(tmp_path, row, pad):
    columns = {"input_ids": [[*row, pad, pad]] * 3, "attention_mask": [[1] * len(row) + [0, 0]] * 3}
    loader = Loader(write(tmp_path / "a.parquet", columns), 9, 1, eos=9, repeat=False)
    assert [it for batch in loader for it in pieces_of(batch)] == [[5, 6, 9]] * 3


@pytest.mark.parametrize("column", ["seq_lengths", "position_ids"])
def test_packed_rows_get_no_eos_for_their_last_document_alone(tmp_path, column):
    def pieces(row):
        edges = [[3, 3]] if column == "seq_lengths" else [[0, 1, 2] * 2]
        path = write(tmp_path / f"{row[-1]}.parquet", {"input_ids": [row * 2], column: edges})
        return pieces_of(next(iter(Loader(path, 8, 1, eos=9))))

    assert pieces([5, 6, 9]) == [[5, 6, 9]] * 2
    with pytest.raises(ConfigError, match=f"by its {column}.*only the last document"):
        pieces([5, 6, 7])


def test_positions_that_only_count_a_rows_tokens_do_not_make_it_packed(tmp_path):
    path = write(tmp_path / "a.parquet", {"input_ids": [[5, 6, 7]], "position_ids": [[0, 1, 2]]})
    loader = Loader(path, 2, 2, eos=9, repeat=False)
    assert sorted(pieces_of(next(iter(loader)))) == [[5, 6], [7, 9]]


def test_only_an_eos_inside_rows_of_one_length_shows_that_they_are_packed(tmp_path):
    rows = (np.random.default_rng(0).zipf(1.3, (60, 512)) % 20_000 + 10).astype(np.int32)
    rows[:, 0] = 9
    loader = Loader(write(tmp_path / "a.parquet", rows.tolist()), 513, 1, eos=9, packing="rows")
    assert take(loader, 1)[0][-1] == 9
    rows[::8, 100] = 9  # Documents of 4,096 tokens.
    with pytest.raises(ConfigError, match="packed already"):
        take(Loader(write(tmp_path / "b.parquet", rows.tolist()), 513, 1, eos=9, packing="rows"), 1)


def test_rows_cut_from_running_text_get_no_eos_in_the_middle_of_a_document(tmp_path):
    text = np.random.default_rng(0).integers(10, 100, 640)
    text[7::10] = 9
    with pytest.raises(ConfigError, match=r"packed already.*eos=False"):
        take(Loader(write(tmp_path / "a.parquet", text.reshape(-1, 32).tolist()), 8, 1, eos=9), 1)
