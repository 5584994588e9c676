"""Every format gives what the same documents give in Parquet, with a row group for each file."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from format_kit import FORMATS, write_parquet
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import strategies
from making import documents, quiet_loader, run_job, seen
from tokenlane import Documents, Source

# The EOS is not the delimiter: a flat file's source says where that stands, and Parquet's cannot.
ORDERS = strategies.order_settings.map(lambda it: it | {"eos": it.get("eos") and 998})


def twins(folder, name, files):
    """The files as a source of that format, and as one of Parquet."""
    stored = FORMATS[name].write(folder / name, files)
    (folder / "parquet").mkdir()
    for number, rows in enumerate(stored):
        write_parquet(folder / "parquet" / f"part-{number}", rows)
    return Source(folder / name, **FORMATS[name].source), Source(folder / "parquet"), stored


def numbered(lengths):
    rows = iter(documents(itertools.chain(*lengths)))
    return [list(itertools.islice(rows, len(file))) for file in lengths]


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=25)
@given(
    lengths=strategies.row_groups.filter(lambda it: sum(map(sum, it))),
    order=ORDERS,
    packing=strategies.packings,
    resources=strategies.resources,
    seq_len=st.integers(1, 24),
)
def test_the_stream_and_its_provenance(name, lengths, order, packing, resources, seq_len):
    options = {**order, **resources, "packing": packing, "truncate": packing == "rows"}
    with tempfile.TemporaryDirectory() as folder:
        ours, parquet, stored = twins(Path(folder), name, numbered(lengths))
        with (
            quiet_loader(ours, seq_len=seq_len, batch_size=3, **options) as one,
            quiet_loader(parquet, seq_len=seq_len, batch_size=3, **options) as other,
        ):
            assert seen(one, 30) == seen(other, 30)
            piece = one.documents(3)[-1]
            twin = f"{Path(piece.file).stem}.parquet"
            assert one.find(piece.file, piece.row, 30) == other.find(twin, piece.row, 30)
        found, expected = Documents(ours), [row for rows in stored for row in rows if row]
        assert [found[i].tolist() for i in range(len(found))] == expected
        assert found.lengths().tolist() == list(map(len, expected))


@pytest.mark.full
@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=6)
@given(
    lengths=strategies.row_groups.filter(lambda it: sum(map(bool, itertools.chain(*it))) > 3),
    order=ORDERS,
    packing=strategies.packings,
    chosen=st.sampled_from([{"where": "_row % 3 != 1"}, {"holdout": 0.3}, {}]),
)
def test_selections_and_exclusions(name, lengths, order, packing, chosen):
    options = {**order, "packing": packing, "truncate": packing == "rows", "seq_len": 11}
    rule = {"order": 1} if "holdout" in chosen else {}  # Order 2 goes by the files' own bytes.
    with tempfile.TemporaryDirectory() as folder:
        _, _, stored = twins(Path(folder), name, numbered(lengths))
        assume(sum(bool(row) for rows in stored for row in rows[::3]) > 1)
        found = []
        for place, hints in [(name, FORMATS[name].source), ("parquet", {})]:
            source = Source(Path(folder, place), **hints, **chosen)
            with quiet_loader(source, batch_size=3, **options, **rule) as loader:
                loader.exclude([it[2:4] for it in loader.documents(2)[:2]])
                found.append((seen(loader, 20), [it.tolist() for it in Documents(source, **rule)]))
        assert found[0] == found[1]


@pytest.mark.parametrize("name", FORMATS)
def test_a_holdout_and_the_rest_are_all_the_documents(name, tmp_path):
    _, _, stored = twins(tmp_path, name, numbered([[3, 0, 5, 1, 2]] * 9))
    source = Source(tmp_path / name, **FORMATS[name].source, holdout=0.5)
    rest, held = ([it.tolist() for it in Documents(side)] for side in (source, source.held_out()))
    assert sorted(rest + held) == sorted(row for rows in stored for row in rows if row)


@pytest.fixture(scope="module")
def large():
    """Enough rows and tokens for many seek points, with one document that spans several."""
    random = np.random.default_rng(0)
    lengths = random.integers(0, 30, 20_000)
    lengths[12_345] = 300_000
    tokens = iter(random.integers(1000, 70_000, lengths.sum()).tolist())
    return [[list(itertools.islice(tokens, length)) for length in lengths]]


@pytest.mark.full
@pytest.mark.parametrize("name", FORMATS)
def test_a_large_file_is_read_by_range(name, large, tmp_path):
    ours, parquet, (stored,) = twins(tmp_path, name, large)
    for packing, eos in [("concat", None), ("concat", 5), ("best_fit", 5), ("rows", None)]:
        options = {"packing": packing, "eos": eos, "truncate": packing == "rows"}
        options |= {"seq_len": 700, "batch_size": 16, "lanes": 5, "block_tokens": 40_000}
        with quiet_loader(ours, **options) as one, quiet_loader(parquet, **options) as other:
            assert seen(one, 60) == seen(other, 60)
    found, expected = Documents(ours), [row for row in stored if row]
    some = [0, len(expected) // 2, len(expected) - 1]
    assert [row.tolist() for row in found.__getitems__(some)] == [expected[i] for i in some]
    assert found.lengths().tolist() == list(map(len, expected))


def test_a_mixture_across_formats_resumes_on_other_ranks(tmp_path):
    ours, parquets = {}, {}
    for number, name in enumerate(FORMATS):
        files = [documents([5, 0, 30, 12], first=10 * number + 4 * file) for file in range(2)]
        ours[name], parquets[name], _ = twins(tmp_path / name, name, files)
    options = {"seq_len": 8, "global_batch_size": 6, "lanes": 6, "eos": 998}
    head, state = run_job(ours, 2, 10, **options)
    tail, _ = run_job(ours, 3, 10, state, **options)
    assert head + tail == run_job(parquets, 1, 20, **options)[0]
