"""Bad settings and bad files are refused by name."""

import decimal
import random

import numpy as np
import pyarrow as pa
import pytest
from table_kit import as_arrow, open_table, random_cells, read_all, write

import making
import tokenlane
from tokenlane import Column, ConfigError, DataError, TokenlaneError


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (Column(0), "length of"),
        (Column(-3), "length of"),
        (Column(2.0), "length of"),
        (Column("5"), "length of"),
        (Column((3, 0)), "length of"),
        (Column(), "give it one length"),
        (Column((2, 2)), "give it one length"),
        (Column(2**31 - 1), "over the limit"),
        (Column(2, side="both"), "side of"),
        (Column(2, padding="0"), "give a number"),
        (Column(2, padding=0.5), "int32, cannot hold"),
        (Column(2, padding=2**31), "int32, cannot hold"),
        (Column(2, padding=10**400), "int32, cannot hold"),
        (Column(2, padding=np.nan), "int32, cannot hold"),
        (50, "give a tokenlane.Column"),
    ],
)
def test_a_column_that_does_not_suit_is_refused_by_name(table, column, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        open_table(table, {"items": column}, batch_size=2)
    assert 'column "items"' in str(refusal.value)


@pytest.mark.parametrize(
    ("dtype", "held", "refused"),
    [("bool", True, 2), ("uint8", 255, -1), ("uint64", 2**64 - 1, -1), ("float16", -np.inf, 1e9)],
)
def test_padding_must_fit_the_type(tmp_path, dtype, held, refused):
    path = write(tmp_path / "t.parquet", {"x": as_arrow([None], dtype, 0)})
    assert read_all(path, {"x": Column(padding=held)})["x"].tolist() == [held]
    with pytest.raises(ConfigError, match="cannot hold"):
        open_table(path, {"x": Column(padding=refused)}, batch_size=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {}}, "name those to read"),
        ({"columns": {"id": Column(3)}}, "leave its length out"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": None}, "give either batch_size"),
        ({"batch_size": 204, "drop_last": True}, "leaves no step"),
        ({"rank": 2, "world_size": 2}, "rank"),
        ({"shuffle": "false"}, "shuffle"),
        ({"mask_name": "mask"}, "pattern"),
        ({"mask_name": "{}"}, 'named "id"'),
        ({"row_mask": "items"}, 'named "items"'),
        ({"memory_budget": 100}, "one step needs"),
    ],
)
def test_bad_settings_are_refused(table, settings, message):
    with pytest.raises(ConfigError, match=message):
        open_table(table, **{"batch_size": 2, **settings})


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        (b"text", "cast it to strings"),
        ([b"text"], "cast it to strings"),
        (decimal.Decimal("1.5"), "Cast it to floats"),
        ({"a": 1}, "Name its fields"),
        ([], "only nulls"),
        ([[[1]]], "lists of lists"),
        ([{"a": 1}], 'as in "x.a"'),
    ],
)
def test_an_unsupported_type_is_refused_by_name(tmp_path, cell, advice):
    path = write(tmp_path / "t.parquet", {"x": [cell]})
    with pytest.raises(DataError, match=f't.parquet: column "x" is .*{advice}'):
        open_table(path, ["x"], batch_size=1)


def test_a_column_that_one_file_lacks_is_refused_at_once(tmp_path):
    write(tmp_path / "a.parquet", {"x": [1], "y": [2]})
    write(tmp_path / "b.parquet", {"x": [1], "z": [2], "s": [b"text"]})
    with pytest.raises(DataError, match=r'b.parquet: column "y" is missing.* are "x", "z"\.'):
        open_table(tmp_path, ["x", "y"], batch_size=1)


@pytest.mark.parametrize("other", [[1.0], [[1]], pa.array([1], pa.uint64())])
def test_files_that_disagree_on_a_type_are_both_named(tmp_path, other):
    write(tmp_path / "a.parquet", {"x": [1]})
    write(tmp_path / "b.parquet", {"x": other})
    with pytest.raises(DataError, match=r'b.parquet: column "x" is .* int64 in .*a.parquet'):
        open_table(tmp_path, ["x"], batch_size=1)


def test_files_without_rows_are_passed_over(tmp_path):
    write(tmp_path / "a.parquet", {"other": []})
    with pytest.raises(DataError, match="holds no row"):
        open_table(tmp_path, ["x"], batch_size=1)
    write(tmp_path / "b.parquet", {"x": [5]})
    assert read_all(tmp_path, ["x"])["x"].tolist() == [5]


def test_an_index_for_one_role_never_serves_another(tmp_path):
    path = making.write(tmp_path / "t.parquet", [[1, 2], [], None, [3]])
    saved = tmp_path / "saved.index"
    assert making.command("index", path, "--output", saved).returncode == 0
    for source in (path, saved, path, saved):
        found = read_all(source, {"input_ids": Column(2)}, shuffle=False)
        assert found["input_ids"].tolist() == [[1, 2], [0, 0], [0, 0], [0, 3]]
        assert tokenlane.Documents(source).lengths().tolist() == [2, 1]


def test_a_closed_loader_says_so(table):
    with open_table(table, batch_size=2) as loader:
        next(iter(loader))
    with pytest.raises(TokenlaneError, match="closed"):
        next(iter(loader))


@pytest.mark.parametrize("rounds", [50, pytest.param(600, marks=pytest.mark.full)])
def test_damaged_pages_give_an_error_or_whole_batches(tmp_path, rounds):
    columns = {f"x{it}": as_arrow(random_cells(40, "int64", it, it), "int64", it) for it in (0, 2)}
    columns["x1"] = as_arrow(random_cells(40, "int32", 1, 1, spread=(0, 5)), "int32", 1)
    wanted = {"x0": Column(), "x1": Column(3), "x2": Column((2, 3))}
    rng, refused = random.Random(0), 0
    for number in range(rounds):
        options = {"data_page_version": rng.choice(["1.0", "2.0"]), "write_batch_size": 30}
        path = tmp_path / f"{number}.parquet"
        stored = bytearray(
            write(path, columns, compression="none", data_page_size=1, **options).read_bytes()
        )
        footer = len(stored) - 8 - int.from_bytes(stored[-8:-4], "little")
        for _ in range(4):
            stored[rng.randrange(4, footer)] = rng.randrange(256)
        path.write_bytes(stored)
        try:
            assert read_all(path, wanted, lanes=2, block_values=200)["x2"].shape == (40, 2, 3)
        except DataError as error:
            assert f"{number}.parquet: column" in str(error)
            refused += 1
    assert refused > rounds / 5
