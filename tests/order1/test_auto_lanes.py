"""What lanes="auto" picks is part of order 1, so the figures here never change."""

import itertools
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ring_model as model
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
from making import (
    WASTEFUL,
    documents,
    pieces_of,
    quiet_loader,
    run_job,
    take,
    write,
)
from model import joined
from tokenlane import (
    CheckpointError,
    Loader,
    Source,
    StorageError,
    TableLoader,
)
from tokenlane._run.order1.layout import of_tokens
from tokenlane.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)
AUTO = {"order": 1, "lanes": "auto"}
JOINED = {"packing": "best_fit", **AUTO}


def picked(loader):
    found = Checkpoint.from_bytes(loader.checkpoint()).settings
    return found["lanes"], found["block_tokens"], found.get("join_row_groups", False)


def write_groups(path, lengths, **options):
    rows = iter(documents(itertools.chain(*lengths)))
    groups = [list(itertools.islice(rows, len(it))) for it in lengths]
    schema = pa.schema({"input_ids": pa.list_(pa.int32())})
    with pq.ParquetWriter(path, schema, **options) as writer:
        for group in groups:
            writer.write_table(pa.table({"input_ids": group}, schema))
    return groups


@pytest.mark.parametrize(
    ("tokens", "changes", "sizes"),
    [
        ([10**4], {}, (256, 2**21)),
        ([10**8], {}, (1024, 2**20)),
        ([10**10], {}, (8192, 2**17)),
        ([10**12], {}, (8192, 2**21)),
        ([10**11], {}, (8192, 2**18)),
        ([10**10], {"seq_len": 32768}, (1024, 2**20)),
        ([10**10], {"packing": "best_fit"}, (4096, 2**18)),
        ([10**10], {"packing": "best_fit", "seq_len": 2**17}, (256, 2**22)),
        ([10**10], {"shuffle": False}, (1, 2**21)),
        ([10**10], {"block_tokens": 999}, (8192, 999)),
        ([10**10] * 3, {}, (2048, 174_762)),
        ([10**12, 10**7], {}, (1024, 2**21)),
        ([5 * 10**9] * 200, {}, (512, 167_772)),
    ],
)
def test_the_rule(small, tokens, changes, sizes):
    given = replace(Loader(small.folder, 2048, 1)._spec, **AUTO, **changes)
    found = of_tokens(given, None, lambda: tokens).spec
    assert (found.lanes, found.block_tokens) == sizes


def test_it_follows_the_chosen_tokens_and_not_the_job(tmp_path):
    write(tmp_path / "a.parquet", documents([100] * 1400))
    sizes = picked(Loader(tmp_path, 2, 1, **AUTO))
    assert sizes == (2048, 2**19, False)
    job = {"rank": 5, "world_size": 7, "memory_budget": "1MiB", "threads": 3}
    assert picked(Loader(tmp_path, 2, 9, **AUTO, **job)) == sizes
    assert picked(Loader(Source(tmp_path, where="_row % 2 = 0"), 2, 1, **AUTO))[0] == 1024
    explicit = Loader(tmp_path, 2, 50, order=1, lanes=2048, block_tokens=2**19)
    assert take(Loader(tmp_path, 2, 50, **AUTO), 50) == take(explicit, 50)


@pytest.mark.full
@settings(max_examples=100)
@given(st.data(), strategies.row_groups, strategies.order_settings, strategies.writer_options)
def test_joined_row_groups_give_the_models_stream(tmp_path_factory, data, lengths, order, options):
    path, seq_len = tmp_path_factory.mktemp("data") / "a.parquet", data.draw(st.integers(1, 50))
    groups = write_groups(path, [*lengths, [3, 0, 9]], **options)
    step = data.draw(st.integers(1, 3))
    chosen = iter(itertools.count())
    groups = [[row if next(chosen) % step == 0 else [] for row in it] for it in groups]
    if not any(map(any, groups)):
        return
    order |= {"block_tokens": data.draw(st.sampled_from([30, 100, 300]))}
    groups = joined(groups, order["eos"], order["block_tokens"])
    lanes = 256 if order["shuffle"] else 1
    expected = model.Model(
        {"default": groups}, seq_len, packing="best_fit", **order | {"lanes": lanes}
    )
    source, state = Source(path, where=f"_row % {step} = 0") if step > 1 else path, None
    for ranks in (1, 3):
        job = {"seq_len": seq_len, "batch_size": 5, **order, **JOINED}
        rows, state = run_job(source, ranks, 6, state, **job)
        assert rows == expected.take(ranks * 30, seq_len)


def test_joining_cures_the_padding_and_rows_keep_their_numbers(tmp_path):
    rows = documents([30] * 400)
    write(tmp_path / "a.parquet", rows, row_group_size=2)
    assert len(Loader(tmp_path, 300, 4, packing="best_fit", order=1)) == 50
    loader = Loader(tmp_path, 300, 4, **JOINED)
    assert len(loader) == 10
    for batch in loader:
        assert pieces_of(batch) == [rows[it.row] for it in loader.documents(batch.step)]
    assert loader.find("a.parquet", loader.documents(7)[3].row, before=10) == [7]


@pytest.mark.parametrize(("before", "after"), [("auto", None), ("auto", 256), (3, "auto")])
def test_a_resume_keeps_what_the_run_began_with(small, before, after):
    first = Loader(small.folder, 100, 2, packing="best_fit", order=1, lanes=before)
    take(first, 3)
    second = Loader(small.folder, 100, 2, packing="best_fit", lanes=after)
    second.resume(first.checkpoint())
    assert picked(second) == picked(first)
    assert take(second, 20) == take(first, 20)
    with pytest.raises(CheckpointError, match="lanes"):
        Loader(small.folder, 100, 2, packing="best_fit", lanes=5).resume(first.checkpoint())


def test_a_source_that_is_added_does_not_change_the_pick(tmp_path, small):
    write(tmp_path / "a.parquet", documents([100] * 1400))
    first = Loader({"a": tmp_path}, 2, 1, **AUTO)
    second = quiet_loader({"a": tmp_path, "b": small.folder}, seq_len=2, batch_size=1, **AUTO)
    assert picked(second) != picked(first)
    second.resume(first.checkpoint(), allow_changes=True)
    assert picked(second) == picked(first)


def test_tables_take_it(tmp_path):
    table = TableLoader(write(tmp_path / "t.parquet", {"x": [1, 2]}), ["x"], 1, **AUTO)
    assert Checkpoint.from_bytes(table.checkpoint()).settings["lanes"] == 16


def test_a_lost_file_needs_the_blocks_that_the_index_knows(tmp_path):
    rows, index = documents([30] * 80), tmp_path / "run.index"
    write(tmp_path / "data" / "a.parquet", rows[:40], row_group_size=2)
    lost = write(tmp_path / "data" / "b.parquet", rows[40:], row_group_size=2)
    Loader(lost.parent, 300, 1, **JOINED).save_index(index)
    lost.unlink()
    with pytest.raises(StorageError, match=r"b.parquet.*the index has no bins for these settings"):
        Loader(lost.parent, 300, 1, packing="best_fit", order=1, index=index)
    loader = Loader(lost.parent, 300, 1, index=index, **JOINED)
    loader.exclude(files=["b.parquet"])
    assert sorted(it for batch in loader for it in pieces_of(batch)) == rows[:40]
