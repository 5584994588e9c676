"""Exclusion, damage and skipping: the lost tokens become padding, and nothing else moves."""

import itertools
import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
from making import (
    PADDED_DAMAGE,
    SHARED_LANES,
    TIGHT_BUDGET,
    documents,
    pieces_of,
    quiet_loader,
    rows_of,
    run_job,
    spoil,
    take,
    write,
    write_folder,
)
from tokenlane import CheckpointError, ConfigError, DataError, Loader, Source, StorageError, merge
from tokenlane.errors import TokenlaneWarning

pytestmark = pytest.mark.filterwarnings(SHARED_LANES)


def by_sequence(loader, batch):
    """Each row's pieces, with where they came from."""
    rows = {it: [] for it in batch.sequence_ids.tolist()}
    for origin, tokens in zip(loader.documents(batch.step), pieces_of(batch), strict=True):
        rows[origin.sequence].append(((Path(origin.file).name, origin.row), tokens))
    for row, length, pieces in zip(rows_of(batch), batch.lengths, rows.values(), strict=True):
        assert row == [it for _, piece in pieces for it in piece] + [0] * (len(row) - length)
    return rows


@settings(max_examples=80)
@given(st.data(), strategies.datasets, strategies.orders, strategies.packings)
@pytest.mark.filterwarnings(PADDED_DAMAGE)
def test_lost_tokens_are_taken_out_of_the_unbroken_stream(
    tmp_path_factory, data, dataset, order, packing
):
    clean, folder = tmp_path_factory.mktemp("clean"), tmp_path_factory.mktemp("data")
    dataset.write(clean)
    groups, numbers = {}, itertools.count()
    for number, group in enumerate(dataset.write(folder)):
        numbers, name = numbers if number % 2 else itertools.count(), f"{number // 2}.parquet"
        groups[name, number % 2] = [(name, next(numbers)) for _ in group]
    job = {"seq_len": data.draw(strategies.seq_lens(packing)), "packing": packing, **order}
    job["whole_epochs"] = data.draw(st.booleans())
    index = tmp_path_factory.mktemp("index") / "run.index"
    quiet_loader(folder, batch_size=1, **job).save_index(index)

    def some(choices):
        return data.draw(st.lists(st.sampled_from(sorted(choices)), max_size=2))

    damaged = some(groups)[:1]
    for name, number in damaged:
        stamp = (folder / name).stat()
        spoil(folder / name, number)
        os.utime(folder / name, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    lost = {row for it in damaged for row in groups[it]}
    state, history, missing = None, [], 0
    unbroken = quiet_loader(clean, global_batch_size=6, **job)
    for _ in range(3):
        calls = {
            "documents": some(itertools.chain(*groups.values())),
            "row_groups": some(groups)[:1],
        }
        calls["files"] = some({name for name, _ in groups})[1:]
        whole = [it for it in groups if it in calls["row_groups"] or it[0] in calls["files"]]
        lost |= {*calls["documents"], *(row for it in whole for row in groups[it])}
        ranks, steps = data.draw(st.sampled_from([1, 2, 3])), data.draw(st.integers(0, 5))
        found, states = {}, []
        for rank in range(ranks):
            place = {"rank": rank, "world_size": ranks, **data.draw(strategies.resources)}
            loader = quiet_loader(
                folder, global_batch_size=6, on_damage="pad", index=index, **job, **place
            )
            if state:
                loader.resume(state)
            loader.exclude(**calls)
            for batch in itertools.islice(loader.stream(), steps):
                found |= by_sequence(loader, batch)
            states.append(loader.checkpoint())
        state, expected = merge(states), {}
        for batch in itertools.islice(unbroken.stream(), steps):
            rows = by_sequence(unbroken, batch)
            kept = {n: [it for it in row if it[0] not in lost] for n, row in rows.items()}
            history.append([tokens for row in kept.values() for _, tokens in row])
            missing += int(batch.lengths.sum()) - sum(map(len, history[-1]))
            expected |= kept
        assert found == expected
    assert [pieces_of(loader.batch_at(n, world_size=1)) for n in range(len(history))] == history
    if packing == "concat":
        loader.resume(state)
        stats = loader.stats
        assert stats.excluded_tokens["default"] + stats.damaged_tokens["default"] == missing
        assert stats.trained_tokens["default"] == sum(len(it) for step in history for it in step)


def test_extra_columns_follow_the_kept_tokens(tmp_path):
    rows = documents([5, 6, 7], first=1)
    write(tmp_path / "a.parquet", {"input_ids": rows, "labels": [[-it for it in r] for r in rows]})
    loader = Loader(tmp_path, 18, 1, shuffle=False, packing="concat", extra_columns=["labels"])
    loader.exclude([("a.parquet", 1)])
    batch = next(iter(loader))
    assert batch.extra["labels"].tolist() == [[-it for it in rows[0] + rows[2]] + [-100] * 6]
    assert batch.cu_seqlens.tolist() == [0, 5, 12, 18]


@pytest.fixture
def data(tmp_path):
    write_folder(tmp_path / "data", first=1)
    return tmp_path / "data"


def open_loader(data, folder=None, **settings):
    cache = (folder or data.parent) / "cache"
    return Loader(data, 32, 4, **{"lanes": 4, "block_tokens": 400, "cache_dir": cache, **settings})


def numbers_in(batches):
    return {token // 1000 for batch in batches for piece in pieces_of(batch) for token in piece}


def test_an_exclusion_holds_from_the_next_step_inside_a_for_and_in_later_epochs(data):
    loader, found = open_loader(data), []
    spike = loader.documents(4)
    before = loader.find(spike[0].file, spike[0].row, before=90)
    for batch in loader:
        if batch.step == 4:
            loader.exclude(spike)
            state = batch.checkpoint()
        found.append(batch)
    bad = numbers_in(found[4:5])
    assert not bad & numbers_in(found[5:] + list(loader))
    assert loader.documents(4) == spike
    assert loader.find(spike[0].file, spike[0].row, before=90) == [it for it in before if it <= 4]
    for copy in (open_loader(data), pickle.loads(pickle.dumps(loader))):
        copy.resume(state)
        copy.exclude(spike)
        assert copy.checkpoint() == state
        assert take(copy, 3) == [row for it in found[5:8] for row in rows_of(it)]
    loader.seek(2)
    assert not bad & numbers_in(loader)


def test_exclusions_outlive_a_resume_from_an_earlier_checkpoint(data):
    plain = open_loader(data)
    plain.seek(3)
    loader = open_loader(data)
    loader.exclude(files=["part-0.parquet"])
    for _ in range(2):
        loader.resume(plain.checkpoint())
        assert min(numbers_in(loader)) > 30
    assert rows_of(loader.batch_at(2)) == rows_of(plain.batch_at(2))
    loader.exclude(files=["part-1.parquet"])
    loader.resume(plain.checkpoint())
    plain.exclude(files=["part-0.parquet", "part-1.parquet"])
    assert loader.checkpoint() == plain.checkpoint()
    assert take(loader, 20) == take(plain, 20)


def test_exclusions_reach_a_source_that_is_added_with_the_same_file(data):
    first = open_loader({"all": data}, data.parent)
    first.seek(3)
    first.exclude([("part-1.parquet", 2)], files=["part-0.parquet"])
    more = Source([data / "part-1.parquet", data / "part-0.parquet"], times=1)
    later = open_loader({"all": data, "more": more}, data.parent)
    later.resume(first.checkpoint(), allow_changes=True)
    assert numbers_in([*later, *later, *later]) == set(range(31, 93)) - {33}
    alone = open_loader({"more": more}, data.parent)
    alone.resume(first.checkpoint(), allow_changes=True)
    assert numbers_in([*alone, *alone]) == set(range(31, 38)) - {33}


def test_pieces_that_went_through_json_can_be_excluded(data):
    one, other = open_loader(data), open_loader(data)
    one.exclude(one.documents(2))
    other.exclude(json.loads(json.dumps(other.documents(2))))
    assert one.checkpoint() == other.checkpoint() != open_loader(data).checkpoint()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"files": "part-0.parquet"}, "give a list of paths"),
        ({"files": ["part-9.parquet"]}, "names none of the loader's files"),
        ({"documents": ("part-0.parquet", 3)}, r"give a list of \(file, row\)"),
        ({"documents": [("part-1.parquet", 0), ("part-1.parquet", 7)]}, "row is 7.*from 0 to 6"),
        ({"row_groups": [("part-0.parquet", -1)]}, "row group is -1.*from 0 to 3"),
    ],
)
def test_a_wrong_exclusion_changes_nothing(data, call, message):
    loader = open_loader(data)
    with pytest.raises(ConfigError, match=message):
        loader.exclude(**call)
    assert loader.checkpoint() == open_loader(data).checkpoint()


def test_a_hundred_thousand_exclusions_and_no_more(tmp_path):
    write(tmp_path / "a.parquet", np.arange(100_002)[:, None].tolist())
    loader = Loader(tmp_path, 100_002, 1, lanes=1)
    loader.exclude(("a.parquet", row) for row in range(2, 100_002))
    assert sorted(pieces_of(next(iter(loader)))) == [[0], [1]]
    for more in ([("a.parquet", 0)], (("a.parquet", row) for row in itertools.count())):
        with pytest.raises(ConfigError, match=r"up to 100,000 .*without="):
            loader.exclude(more)


def test_skipped_steps_are_recorded_and_counted(data):
    loader, plain = open_loader(data), open_loader(data)
    last = list(itertools.islice(loader, 3))[-1]
    loader.skip(4)
    loader.skip(1)
    plain.seek(8)
    assert last.checkpoint() == loader.checkpoint()
    assert json.loads(loader.checkpoint())["skipped"] == [[3, 8]]
    assert take(loader, 2) == take(plain, 2)
    resumed = open_loader(data, rank=1, world_size=2)
    resumed.resume(loader.checkpoint())
    assert resumed.stats.skipped_tokens == resumed.stats.trained_tokens == {"default": 5 * 4 * 32}
    early = open_loader(data)
    early.resume(loader.batch_at(1).checkpoint())  # As a loop that reads ahead saves it.
    assert [it.step for it in itertools.islice(early, 3)] == [2, 8, 9]
    loader.seek(5)
    assert json.loads(loader.checkpoint())["skipped"] == [[3, 5]]


def test_damage_names_the_way_on_and_warns_once_for_each_row_group(data):
    spoil(data / "part-2.parquet", 1)
    with pytest.raises(DataError, match=r'part-2.parquet.*row group 1.*on_damage="pad"'):
        list(open_loader(data))
    loader = open_loader(data, on_damage="pad")
    with pytest.warns(TokenlaneWarning, match="part-2.parquet.*row group 1") as warnings:
        found = numbers_in([*loader, *loader])
    assert len(warnings) == 1
    assert set(range(1, 93)) - found == set(range(46, 54))


@pytest.mark.filterwarnings(PADDED_DAMAGE)
def test_damage_past_a_hundred_row_groups_is_an_error(tmp_path):
    path = write(tmp_path / "a.parquet", documents([8] * 110), row_group_size=1)
    for row_group in range(5, 110):
        spoil(path, row_group)
    loader = Loader(path, 8, 1, shuffle=False, on_damage="pad")
    with pytest.raises(DataError, match=r"row group 105.*100 damaged row groups already"):
        list(loader)
    assert loader.step == 105
    loader.exclude(row_groups=[(path, it) for it in range(105, 110)])
    assert [it.lengths.tolist() for it in loader] == [[0]] * 5


def test_a_file_that_cannot_be_reached_is_never_padded_by_itself(data):
    loader = open_loader(data, on_damage="pad")
    (data / "part-2.parquet").unlink()
    with pytest.raises(StorageError, match=r"part-2.parquet.*exclude\(files="):
        list(loader)
    loader.exclude(files=["part-2.parquet"])
    assert numbers_in([*loader, *loader]) == set(range(1, 38))


@pytest.mark.parametrize("loss", ["gone", "cut short"])
@pytest.mark.parametrize("chosen", [{}, {"where": "_row != 3"}], ids=["all", "chosen"])
def test_a_refused_resume_names_the_two_lines_that_go_on(data, loss, chosen):
    def open_source(**settings):
        cache = data.parent / "cache"
        return Loader(
            Source(data, **chosen), 32, 4, packing="best_fit", cache_dir=cache, **settings
        )

    first = open_source()
    first.seek(5)
    state, lost = first.checkpoint(), data / "part-0.parquet"
    first.exclude(files=[lost])
    expected = take(first, 30)
    lost.write_bytes(lost.read_bytes()[:500]) if loss == "cut short" else lost.unlink()
    for _ in range(2):
        with pytest.raises((CheckpointError, DataError)) as refusal:
            open_source().resume(state)
    index, exclude = re.findall(r"^    (.*?)(?:  #.*)?$", str(refusal.value), re.MULTILINE)
    names = {"Loader": lambda _, **settings: open_source(**settings)}
    exec(index, names)
    names["loader"].resume(state)
    exec(exclude, names)
    assert take(names["loader"], 30) == expected


def test_a_saved_index_stands_for_all_sources_with_no_cache(data, tmp_path):
    write_folder(tmp_path / "code", first=200)
    sources = {
        "web": Source(data, 3, where="_row % 2 = 0", holdout=0.1),
        "code": Source(tmp_path / "code", 1),
    }
    first = Loader(sources, 32, 4, packing="best_fit")
    first.save_index(tmp_path / "new" / "run.index")
    first.exclude(files=["data/part-1.parquet"])
    expected = take(first, 20)
    (data / "part-1.parquet").unlink()
    write(data / "part-7.parquet", [[1, 2, 3]])
    saved = {"index": tmp_path / "new" / "run.index", "cache_dir": tmp_path / "empty"}
    again = Loader(sources, 32, 4, packing="best_fit", **saved)
    again.exclude(files=["data/part-1.parquet"])
    assert take(again, 20) == expected
    with pytest.raises(ConfigError, match="knows none of this loader's sources"):
        Loader(data / "part-0.parquet", 32, 4, **saved)
    with pytest.raises(ConfigError, match="is there already and is no index"):
        again.save_index(data / "part-0.parquet")


def test_validation_outlives_a_lost_file_and_a_touched_list_too(data, tmp_path):
    keys = write(tmp_path / "bad.parquet", {"_row": [1]})
    source, index = Source(data, without=keys, holdout=0.3), tmp_path / "run.index"
    Loader(source, 32, 4, packing="best_fit").save_index(index)
    settings = {"packing": "best_fit", "repeat": False}
    expected = numbers_in(Loader(source.held_out(), 32, 4, **settings)) - set(range(1, 31))
    (data / "part-0.parquet").unlink()
    os.utime(keys, (1, 1))
    validation = Loader(source.held_out(), 32, 4, index=index, cache_dir=tmp_path / "c", **settings)
    validation.exclude(files=["part-0.parquet"])
    assert numbers_in(validation) == expected != set()


def test_a_saved_index_is_found_through_a_link_and_names_a_source_that_is_another(data, tmp_path):
    index, link, moved = tmp_path / "run.index", tmp_path / "link", tmp_path / "moved"
    write_folder(code := tmp_path / "code", first=200)
    tokens = (first := Loader({"web": data, "code": code}, 32, 4)).num_tokens
    first.save_index(index)
    write_folder(moved, first=500, seed=1)
    (data / "part-1.parquet").unlink()
    link.symlink_to(data)
    for path in (link, code / ".." / "data"):
        assert Loader({"web": path, "code": code}, 32, 4, index=index).num_tokens == tokens
    places = re.escape(f"'web' at {data}, not {moved}")
    with pytest.warns(TokenlaneWarning, match=f"knows source {places}, so"):
        Loader({"web": moved, "code": code}, 32, 4, index=index)
    with pytest.raises(ConfigError, match=f"{places}.*name another index"):
        Loader({"web": moved}, 32, 4, index=index)


@pytest.mark.filterwarnings(PADDED_DAMAGE, TIGHT_BUDGET)
@pytest.mark.parametrize("packing", ["concat", "rows"])
@pytest.mark.parametrize("harm", ["the first page", "a later page"])
def test_damage_loses_the_same_tokens_whatever_the_budget_the_resume_and_the_ranks(
    tmp_path, packing, harm
):
    """The source is large enough to be kept, where the budget has room."""
    rows = documents([90] * 900, first=1)
    pages = {"data_page_size": 1, "write_batch_size": 2700, "write_page_checksum": True}
    path = write(tmp_path / "a.parquet", rows, row_group_size=300, use_dictionary=False, **pages)
    if harm == "the first page":
        spoil(path, 1)
    else:
        column = pq.read_metadata(path).row_group(1).column(0)
        with open(path, "r+b") as file:
            file.seek(column.data_page_offset + column.total_compressed_size * 55 // 100)
            file.write(b"\xff" * 24)
    job = {"seq_len": 100, "global_batch_size": 30, "block_tokens": 5000, "packing": packing}
    job |= {"on_damage": "pad", "whole_epochs": True}
    steps = len(Loader(path, **job))
    expected, _ = run_job(path, 1, steps, **job)
    lost = set(itertools.chain(*rows)) - set(itertools.chain(*expected))
    assert lost and lost <= set(itertools.chain(*rows[300:600]))
    for budget, cut, ranks in [("200kB", 0, 1), ("1GiB", 11, 3), ("200kB", 5, 2), ("1MB", 20, 5)]:
        head, state = run_job(path, 2, cut, memory_budget=budget, **job)
        tail, end = run_job(path, ranks, steps - cut, state, memory_budget=budget, **job)
        assert head + tail == expected
        loader = Loader(path, **job)
        loader.resume(end)
        assert loader.stats.damaged_tokens == {"default": len(lost)}
