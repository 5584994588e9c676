"""Pairs have what documents have: selections, mixtures, exclusions and changes of course."""

import collections
import itertools
import pickle

import pyarrow as pa
import pytest
from trl_kit import ours

import making
import tokenlane
from tokenlane import CheckpointError, Column, ConfigError, Source

KEYS = ("prompt_ids", "chosen_ids", "rejected_ids")


def pair(n):
    """Its lengths differ from column to column, and some prompts are empty."""
    return [n] * (n % 3), [n + k for k in range(1 + n % 5)], [n] * (1 + n % 7)


def write(path, numbers, kind="int32"):
    rows = zip(KEYS, zip(*map(pair, numbers), strict=True), strict=True)
    columns = {name: pa.array(it, pa.list_(pa.type_for_alias(kind))) for name, it in rows}
    making.write(path, columns | {"n": list(numbers)}, row_group_size=23)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    write(folder / "a/0.parquet", range(60))
    write(folder / "a/1.parquet", range(60, 100))
    write(folder / "b/0.parquet", range(1000, 1050), "uint16")
    return folder


def numbers_in(items, steps=None):
    """Of the real pairs, each of which must be whole."""
    found = []
    for item in itertools.islice(items, steps):
        assert item["row_mask"].sum() == item.real_rows
        for row, is_real in enumerate(item["row_mask"]):
            lists = tuple(item[it][row][item[f"{it}_mask"][row]].tolist() for it in KEYS)
            assert lists == (pair(lists[1][0]) if is_real else ([], [], []))
            found += lists[1][:1]
    return found


@pytest.mark.filterwarnings(making.SHARED_LANES)
@pytest.mark.parametrize("ranks", [1, 3])
def test_each_epoch_has_each_pair_once(stored, ranks):
    job = [ours.preference_dataset(stored / "a", 7, rank=n, world_size=ranks) for n in range(ranks)]
    epochs = [[n for it in job for n in numbers_in(it)] for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(job[0].num_rows)) != epochs[0]
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize(
    "choice",
    [
        {"holdout": 0.2},
        {"where": "n % 3 = 0 and len(rejected_ids) > 2"},
        {"without": pa.table({"n": [0, 22, 23, 99]})},
        {"fraction": 0.5, "holdout": 0.1},
    ],
    ids=lambda it: next(iter(it)),
)
def test_a_selection_takes_the_rows_that_it_takes_of_documents(stored, choice):
    source = Source(stored / "a", **choice)
    for side in [source, source.held_out()] if source.holdout else [source]:
        documents = tokenlane.Documents(side, column="chosen_ids")
        expected = [int(documents[n][0]) for n in range(len(documents))]
        assert 0 < len(expected) < 100
        assert sorted(numbers_in(ours.preference_dataset(side, 8))) == expected


def test_times_repeats_pairs(stored):
    source = Source(stored / "a", times="case when n < 10 then 3 else 1 end")
    counts = collections.Counter(numbers_in(ours.preference_dataset(source, 8)))
    assert counts == {n: 3 if n < 10 else 1 for n in range(100)}


def mixture(stored, size=10, **settings):
    sources = {"a": Source(stored / "a", weight=0.8), "b": Source(stored / "b", weight=0.2)}
    return ours.preference_dataset(sources, global_batch_size=size, **settings)


def test_a_mixture_has_its_shares_and_resumes_with_another_batch_size(stored):
    whole = numbers_in(mixture(stored).stream(), 20)
    assert sum(it >= 1000 for it in whole) == 40
    first, second = mixture(stored), mixture(stored, 5)
    head = numbers_in(first.stream(), 7)
    second.load_state_dict(first.state_dict())
    second = pickle.loads(pickle.dumps(second))
    assert sorted(head + numbers_in(second.stream(), 26)) == sorted(whole)
    second.set_weights({"a": 0, "b": 1})
    assert min(numbers_in(second.stream(), 4)) >= 1000
    epoch = numbers_in(mixture(stored, epoch_of=["a"]))
    assert (sorted(epoch)[:100], len(epoch)) == (list(range(100)), 125)


def test_exclusions_leave_pairs_out_for_good_and_move_no_other(stored):
    usual, data, resumed = (ours.preference_dataset(stored / "a", 8) for _ in range(3))
    first = data.documents(0)[0]
    data.exclude([first, ("0.parquet", 5)], row_groups=[("1.parquet", 1)])
    gone = {first.row + 60 * first.file.endswith("1.parquet"), 5, *range(83, 100)}
    assert numbers_in(data) == [it for it in numbers_in(usual) if it not in gone]
    resumed.load_state_dict(data.state_dict())
    resumed.exclude(files=["0.parquet"])
    assert numbers_in(resumed) == [it for it in numbers_in(usual) if it >= 60 and it not in gone]


def test_another_selection_takes_the_rest_of_the_epoch(stored):
    before = ours.preference_dataset(stored / "a", 8)
    head = numbers_in(before, 5)
    source = Source(stored / "a", where="n % 2 = 0")
    with pytest.raises(CheckpointError, match="allow_changes"):
        ours.preference_dataset(source, 8).load_state_dict(before.state_dict())
    after = ours.preference_dataset(source, 8, allow_changes=True)
    after.load_state_dict(before.state_dict())
    assert sorted(numbers_in(after)) == [n for n in range(0, 100, 2) if n not in head]
    assert sorted(numbers_in(after)) == list(range(0, 100, 2))


@pytest.mark.parametrize("settings", [{}, {"order": 1}, {"drop_last": True, "seed": 3}], ids=str)
def test_a_tables_checkpoint_goes_on_with_the_same_rows(stored, settings):
    columns = dict.fromkeys(KEYS, Column(7, side="right"))
    table = tokenlane.torch.TableDataset(stored / "a", columns, 8, **settings)
    numbers_in(table, 3)
    data = ours.preference_dataset(stored / "a", 8, **settings | {"order": None})
    data.load_state_dict(table.state_dict())
    assert numbers_in(data.stream(), 25) == numbers_in(table.stream(), 25)
    assert data.state_dict() == table.state_dict()
    with pytest.raises(CheckpointError, match=r"plain table's, which has no .* selection"):
        ours.preference_dataset(Source(stored / "a", holdout=0.1), 8).resume(table.checkpoint())


def test_settings_of_documents_are_refused(stored):
    with pytest.raises(ConfigError, match="eos=, and pairs are taken as they are stored"):
        ours.preference_dataset(Source(stored / "a", eos=1), 8)
    with pytest.raises(TypeError, match="'packing'"):
        ours.preference_dataset(stored / "a", 8, packing="concat")
    with pytest.raises(ConfigError, match="drop_last= is for a plain table"):
        mixture(stored, drop_last=True)
