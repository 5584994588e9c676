"""Fields inside lists of structs, and timestamps and dates as integers."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_kit import assert_column, open_table, random_cells, read_all, write

import needs
import tokenlane
from tokenlane import Column, DataError


def events_of(cells):
    """Each list of numbers as a list of structs, of which some are null."""

    def event(it):
        tags = None if it is None or it % 5 == 0 else [it, None][: it % 3]
        return None if it == 7 else {"note": "x", "item": it, "more": {"tags": tags}}

    return [cell and list(map(event, cell)) for cell in cells]


@pytest.mark.parametrize("writer", ["pyarrow", "polars", "duckdb"])
def test_each_field_of_a_list_of_structs_is_a_list(tmp_path, writer):
    events = events_of(random_cells(300, "int64", 1, seed=6, spread=(0, 9)))
    sessions = [[it, None, []][row % 2 : row % 4] for row, it in enumerate(events)]
    rows = pa.table({"id": range(300), "events": events, "user": [{"s": it} for it in sessions]})
    path = str(tmp_path / "t.parquet")
    if writer == "pyarrow":
        pq.write_table(rows, path, data_page_size=100, write_batch_size=20)
    else:
        needs.module(writer).from_arrow(rows).write_parquet(path)

    def items(cell):
        return cell and [it and it["item"] for it in cell]

    wanted = {
        "events.item": (5, list(map(items, events))),
        "events.more.tags": (
            (5, 2),
            [it and [e and e["more"]["tags"] for e in it] for it in events],
        ),
        "user.s.item": ((2, 4), [list(map(items, it)) for it in sessions]),
    }
    columns = {name: Column(length, padding=-1) for name, (length, _) in wanted.items()}
    found = read_all(path, {"id": Column(), **columns}, block_values=500)
    for name, (_, cells) in wanted.items():
        assert_column(found, name, [cells[row] for row in found["id"]], columns[name], "int64")


def test_such_fields_displace_no_other_column(tmp_path):
    path = write(tmp_path / "t.parquet", {"e": [[{"a": 1, "b": 2}]], "e.a": [5], "ids": [[3, 4]]})
    assert read_all(path, ["e.a"])["e.a"].tolist() == [5]
    assert tokenlane.Documents(path)[0].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((pa.timestamp(unit), {}) for unit in ("ms", "us", "ns")),
        (pa.timestamp("us", "Asia/Tokyo"), {}),
        (pa.timestamp("ns"), {"use_deprecated_int96_timestamps": True}),
        (pa.timestamp("ns"), {"use_deprecated_int96_timestamps": True, "use_dictionary": False}),
        (pa.date32(), {}),
        (pa.time32("ms"), {}),
        (pa.time64("us"), {}),
    ],
    ids=str,
)
def test_a_time_is_its_stored_count(tmp_path, kind, options):
    dtype = f"int{kind.bit_width}"
    spread = (0, 86_399_999) if pa.types.is_time(kind) else (-(2**62), 2**62)
    cells = random_cells(60, dtype, 1, seed=7, spread=spread)
    columns = {"x": pa.array(cells, pa.list_(kind)), "one": pa.array(range(60), kind)}
    path = write(tmp_path / "t.parquet", columns, **options)
    found = read_all(path, {"x": Column(4), "one": Column()}, shuffle=False, block_values=50)
    assert_column(found, "x", cells, Column(4), dtype)
    assert_column(found, "one", range(60), Column(), dtype)


def test_a_unit_makes_the_writers_choice_not_matter(tmp_path):
    times = [datetime.datetime(1969, 12, 31, 23, 59, 59), datetime.datetime(1970, 1, 3), None]
    columns = {it: pa.array(times, pa.timestamp(it)) for it in ("s", "us", "ns")}
    path = write(tmp_path / "t.parquet", {**columns, "day": [it and it.date() for it in times]})
    for unit, wanted in [("s", [-1, 172_800, 9]), ("day", [-1, 2, 9])]:
        found = read_all(path, dict.fromkeys(columns, Column(padding=9, unit=unit)), shuffle=False)
        assert [found[it].tolist() for it in columns] == [wanted] * 3
    found = read_all(path, {"day": Column(unit="ms")}, shuffle=False)
    assert found["day"].tolist() == [-86_400_000, 172_800_000, 0]


@pytest.mark.parametrize(("int96", "message"), [(True, "microseconds"), (False, "a longer unit")])
def test_a_time_beyond_64_bits_is_refused(tmp_path, int96, message):
    never = {"x": [datetime.datetime(9999, 12, 31)]}
    path = write(tmp_path / "t.parquet", never, use_deprecated_int96_timestamps=int96)
    with pytest.raises(DataError, match=f't.parquet.* column "x".*{message}'):
        read_all(path, {"x": Column(unit="ns")})


@pytest.mark.parametrize("other", [pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.int64()])
def test_files_that_count_time_differently_are_refused(tmp_path, other):
    item = pa.field("a: b>", pa.timestamp("us"), nullable=False)
    write(tmp_path / "a.parquet", {"x": pa.array([[1]], pa.list_(item.type))})
    same = {"x": pa.array([[2]], pa.list_(item))}
    write(tmp_path / "b.parquet", same, use_compliant_nested_type=False)
    assert read_all(tmp_path, {"x": Column(1)}, shuffle=False)["x"].tolist() == [[1], [2]]
    write(tmp_path / "c.parquet", {"x": pa.array([[3]], pa.list_(other))})
    with pytest.raises(DataError, match=r"c.parquet: .* but it is .*timestamp\[us\]> in .*a.parq"):
        open_table(tmp_path, {"x": Column(1)}, batch_size=1)
