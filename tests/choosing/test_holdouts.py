"""A holdout goes by each file alone, holds for all sources, and leaves stored runs as they were."""

import hashlib
import pickle
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest
from holdout_rule import held_out_of
from scored_rows import numbers_in, scored  # noqa: F401

from making import documents, pieces_of, quiet_loader, take, write
from tokenlane import (
    CheckpointError,
    DataError,
    Documents,
    LengthSampler,
    PrefixCrop,
    Source,
    Windows,
    _core,
)
from tokenlane._selection import chooser
from tokenlane.checkpoint import Checkpoint

# ruff: noqa: F811

TO_BOTH = "order=1.* to both the training and the validation"
pytestmark = pytest.mark.filterwarnings("ignore:.*both:tokenlane.TokenlaneWarning")


def numbered(path, rows, first=0, **options):
    """Documents of two tokens."""
    return write(path, documents([2] * rows, first), **options)


def open_loader(sources, **settings):
    return quiet_loader(sources, **{"seq_len": 8, "batch_size": 4, "lanes": 2, **settings})


def once(sources, **settings):
    """The numbers of the documents in an epoch."""
    with open_loader(sources, repeat=False, **settings) as loader:
        return {token // 1000 for batch in loader for it in pieces_of(batch) for token in it}


def saved_after(steps, sources, **settings):
    with open_loader(sources, **settings) as loader:
        loader.seek(steps)
        return loader.checkpoint()


@pytest.fixture(params=["by row", "by range"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(chooser, "_EDGE_TOKENS", 2**40 * (request.param == "by row"))


@pytest.fixture
def web(tmp_path):
    for number in range(2):
        numbered(tmp_path / f"web/{number}.parquet", 100, first=100 * number)
    return tmp_path / "web"


# The rule


@pytest.mark.parametrize(
    ("rows", "share"), [(2, 0.5), (37, 0.8), (2**14, 0.01), (2**14 + 1, 0.01), (50_001, 0.003)]
)
def test_the_rows_are_those_of_the_rule(tmp_path, either_way, rows, share):
    path = numbered(tmp_path / "a.parquet", rows, row_group_size=rows // 3 + 1)
    source, held = Source(path, holdout=share), held_out_of(path, share)
    assert numbers_in(source.held_out()) == held
    assert once(source, seq_len=4096) == set(range(rows)) - set(held)


def test_the_rule_never_changes(tmp_path):
    """A bare array has the same bytes whichever release of pyarrow is installed."""
    (np.arange(90_000) % 3 * np.arange(90_000) % 65_521).astype("<u2").tofile(tmp_path / "a.bin")
    source = Source(tmp_path / "a.bin", dtype="uint16", ends_with=0, holdout=0.01)
    held = np.concatenate(Documents(source.held_out()).__getitems__(range(290))).astype("<i4")
    assert hashlib.sha256(held.tobytes()).hexdigest()[:16] == "ec256bb514ada76b"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("order", [1, 2])
def test_both_ways_of_choosing_give_one_checkpoint(tmp_path, monkeypatch, seed, order):
    rng = random.Random(seed)
    for number in range(4):
        lengths = [rng.randint(number % 2, 9) for _ in range(rng.randint(1, 80))]
        write(tmp_path / f"web/{number}.parquet", documents(lengths), row_group_size=7)
    source, found = Source(tmp_path / "web", holdout=rng.choice([0.03, 0.3, 0.9])), set()
    for cost in (0, 2**40):
        monkeypatch.setattr(chooser, "_EDGE_TOKENS", cost)
        settings = {"order": order, "cache_dir": tmp_path / str(cost)}
        found.add(tuple(saved_after(1, it, **settings) for it in (source, source.held_out())))
    assert len(found) == 1


def test_a_smaller_share_is_a_part_of_a_larger_one(tmp_path):
    path = numbered(tmp_path / "a.parquet", 40_000)
    sides = [set(numbers_in(Source(path, holdout=it).held_out())) for it in (1e-4, 2e-4, 0.01)]
    assert sides[0] < sides[1] < sides[2]


@pytest.mark.parametrize("period", [2, 3, 5, 10])
def test_rows_of_kinds_in_turn_are_held_out_alike(tmp_path, period):
    held = numbers_in(Source(numbered(tmp_path / "a.parquet", 10_000), holdout=0.1).held_out())
    assert np.bincount(np.array(held) % period) == pytest.approx([1000 / period] * period, rel=0.5)


def test_many_tiny_files_give_the_share(tmp_path):
    for number in range(300):
        numbered(tmp_path / f"web/{number:03}.parquet", 2, first=2 * number)
    assert 30 < len(Documents(Source(tmp_path / "web", holdout=0.1).held_out())) < 90


def test_other_files_and_the_path_change_nothing(web, tmp_path):
    held = numbers_in(Source(web, holdout=0.1).held_out())
    moved = shutil.copytree(web, tmp_path / "moved")
    (moved / "0.parquet").rename(moved / "renamed.parquet")
    numbered(moved / "00.parquet", 77, first=200)
    assert (
        sorted(it for it in numbers_in(Source(moved, holdout=0.1).held_out()) if it < 200) == held
    )


def test_neither_do_the_seed_the_packing_and_where(scored):
    source = Source(scored, holdout=0.05)
    held = numbers_in(source.held_out())
    assert len(held) == 30
    narrowed = Source(scored, holdout=0.05, where="score < 100").held_out()
    assert numbers_in(narrowed) == [it for it in held if it % 200 < 100]
    for packing in ("rows", "best_fit"):
        assert once(source.held_out(), seq_len=64, packing=packing, seed=9) == set(held)


def test_columns_with_other_empty_rows_hold_out_the_same_rows(tmp_path, either_way):
    full = documents([2] * 200)
    columns = {"input_ids": full, "thirds": [it if n % 3 == 0 else [] for n, it in enumerate(full)]}
    path = write(tmp_path / "a.parquet", columns)
    held = numbers_in(Source(path, holdout=0.2).held_out())
    thirds = Source(path, column="thirds", holdout=0.2)
    assert numbers_in(thirds.held_out()) == [it for it in held if it % 3 == 0]
    assert once({"a": thirds, "b": path}) == set(range(200)) - set(held)


def test_a_small_share_of_a_large_file_needs_no_pass(tmp_path, monkeypatch):
    def read_row_lengths(store, files):
        assert not files
        return []

    rows = pa.ListArray.from_arrays(np.arange(0, 2**21 + 1, 128), np.ones(2**21, np.int32))
    path = write(tmp_path / "a.parquet", {"input_ids": rows})
    monkeypatch.setattr(_core, "read_row_lengths", read_row_lengths)
    assert len(Documents(Source(path, holdout=2**-14).held_out())) == 1


def test_a_share_that_rounds_to_nothing_says_what_to_do(web):
    source = Source(web, holdout=1e-9)
    assert len(Documents(source)) == 200
    with pytest.raises(DataError, match=r"with holdout=1e-09, out of 200 rows. Raise holdout"):
        open_loader(source.held_out())


# Several sources


@pytest.mark.parametrize("other", [{}, {"holdout": 0.05}, {"where": "_row < 90"}])
def test_no_source_trains_on_what_any_holds_out(web, tmp_path, other):
    """Each file goes by the largest share of the sources that have it, under any path."""
    copy = shutil.copy(web / "1.parquet", tmp_path)
    sources = {"web": Source(web, **other), "best": Source(copy, holdout=0.3, times=1)}
    held = {n for it in sources.values() if it.holdout for n in numbers_in(it.held_out())}
    given = {n for it in sources.values() for n in numbers_in(Source(it.path, where=it.where))}
    assert once(sources) == given - held


def test_a_held_out_source_neither_gives_way_nor_makes_others(web):
    small, large = (Source(web, holdout=it) for it in (0.1, 0.5))
    assert once({"a": small.held_out(), "b": large}) == once(small.held_out()) | once(large)
    with open_loader({"a": large.held_out(), "b": web}) as loader:
        assert Checkpoint.from_bytes(loader.checkpoint()).sources["b"].selection is None


def test_a_source_that_is_all_held_out_is_told_why(web):
    with pytest.raises(DataError, match="no token is left with another source's holdout"):
        open_loader({"a": web / "0.parquet", "b": Source(web, holdout=1 - 1e-9)})


def test_a_runs_index_spares_training_and_validation_the_pass(web, tmp_path, monkeypatch):
    sources = {"a": Source(web, holdout=0.1), "b": Source(web, holdout=0.3, times=1)}
    sources["c"] = Source(web / "0.parquet", times=1)
    loaders = [sources, {"a": sources["a"].held_out()}, {"b": sources["b"].held_out()}]
    before = list(map(once, loaders))
    with open_loader(sources) as loader:
        loader.save_index(index := tmp_path / "run.index")
    monkeypatch.delattr(_core, "read_row_lengths")
    assert [once(it, index=index, cache_dir=tmp_path / "empty") for it in loaders] == before


@pytest.mark.parametrize("grown", [False, True])
@pytest.mark.parametrize("share", [None, 0.05])
def test_an_added_source_must_hold_out_what_a_dropped_one_did(web, grown, share):
    first = Source(web, holdout=0.1)
    held, saved = once(first.held_out()), saved_after(3, {"web": first})
    if grown:
        numbered(web / "2.parquet", 50, first=200)
    with pytest.raises(CheckpointError, match=r"source 'web' holds out. Give it holdout=0.1"):
        open_loader({"best": Source(web, holdout=share)}).resume(saved, allow_changes=True)
    with open_loader({"best": Source(web, holdout=0.1, where="_row > 9")}) as loader:
        loader.resume(saved, allow_changes=True)
        assert held.isdisjoint(token // 1000 for row in take(loader, 30) for token in row)


def test_an_added_source_gives_way_to_one_that_stays(web):
    first = Source(web, 1, holdout=0.1)
    with open_loader({"web": first, "best": Source(web / "1.parquet", 9)}) as loader:
        loader.resume(saved_after(3, {"web": first}), allow_changes=True)
        trained = {token // 1000 for row in take(loader, 30) for token in row}
    assert trained.isdisjoint(once(first.held_out()))


# Stored runs


@pytest.mark.parametrize("side", [lambda it: it, Source.held_out], ids=["training", "validation"])
def test_a_checkpoint_of_order_1_needs_that_order_or_its_index(web, tmp_path, side):
    source, index = Source(web, holdout=0.1), tmp_path / "run.index"
    with open_loader(source, order=1) as loader:
        loader.save_index(index)
    with open_loader(side(source), order=1) as loader:
        loader.seek(2)
        saved, following = loader.checkpoint(), take(loader, 3)
    with pytest.raises(CheckpointError, match=TO_BOTH):
        open_loader(side(source)).resume(saved)
    with pytest.raises(CheckpointError, match=TO_BOTH):
        open_loader({"renamed": side(source)}).resume(saved, allow_changes=True)
    as_path = Source(index, holdout=0.1)
    for given, settings in [(source, {"order": 1}), (source, {"index": index}), (as_path, {})]:
        with open_loader(side(given), **settings) as loader:
            loader.resume(saved)
            assert take(loader, 3) == following


def test_an_index_of_order_1_holds_after_a_move_unless_order_2_is_given(web, tmp_path):
    with open_loader(Source(web, holdout=0.1), order=1) as loader:
        loader.save_index(index := tmp_path / "run.index")
    held = Source(web.rename(tmp_path / "moved"), holdout=0.1).held_out()
    with pytest.warns(match="has moved"):
        assert numbers_in(held, index=index) == numbers_in(held, order=1)
        assert numbers_in(held, index=index, order=2) == numbers_in(held)


def test_a_pickle_keeps_its_rule(web):
    source = Source(web, holdout=0.1).held_out()
    for order in (None, 1):
        held = Documents(source, order=order)
        assert np.array_equal(list(pickle.loads(pickle.dumps(held))), list(held))
        with open_loader(source, order=order) as loader:
            assert take(pickle.loads(pickle.dumps(loader)), 2) == take(loader, 2)


def test_documents_that_were_pickled_before_order_2_keep_the_old_rule(web):
    held = Documents(Source(web, holdout=0.1).held_out(), order=1)
    old = pickle.loads(pickle.dumps(held))
    del old._order, old._holds_out_by_file
    assert np.array_equal(list(old), list(held))


@pytest.mark.parametrize(
    "view", [lambda it: it, lambda it: Windows(it, 4), lambda it: PrefixCrop(Windows(it, 4))]
)
def test_a_samplers_state_keeps_to_its_rule(web, view):
    """The documents are of one length, so that does not tell the rules apart."""
    old, new = (
        LengthSampler(view(Documents(Source(web, holdout=0.1), order=it)), 4) for it in (1, None)
    )
    with pytest.raises(CheckpointError, match=TO_BOTH):
        new.load_state_dict(old.state_dict())
    with pytest.raises(CheckpointError, match="the state has order=2"):
        old.load_state_dict(new.state_dict())
    for sampler in (old, new):
        sampler.load_state_dict(sampler.state_dict())
