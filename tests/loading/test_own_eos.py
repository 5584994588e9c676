"""Each source's own EOS, and signs that ids do not mean what the settings assume."""

import json

import pytest

from making import command, pieces_of, run_job, take, write
from tokenlane import CheckpointError, ConfigError, Loader, Source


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
