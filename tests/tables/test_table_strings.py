"""Columns of strings come whole, as lists, however they are stored."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_kit import open_table, write

import needs
import tokenlane
from tokenlane import Column, ConfigError, DataError

ROWS = 150


def cells_of(depth, seed=0):
    rng = random.Random(seed)

    def cell(depth):
        if rng.random() < 0.1:
            return None
        if depth:
            return [cell(depth - 1) for _ in range(rng.randint(0, 4))]
        return "".join(rng.choices("aé\0雪🙂", k=rng.choice([0, 1, 2, 40])))

    return [cell(depth) for _ in range(ROWS)]


def as_given(cell, depth):
    """A null list counts as an empty one."""
    return [as_given(it, depth - 1) for it in cell or []] if depth else cell


def check(path, cells, depth):
    for keeps, block_values in ((True, None), (False, None), (False, 64)):
        with open_table(path, ["id", "x"], batch_size=16, block_values=block_values) as loader:
            loader._run._keeps_chunks &= keeps
            found = {}
            for batch in loader:
                real = batch["row_mask"].tolist()
                masks = [it and x is not None for it, x in zip(real, batch["x"], strict=True)]
                assert batch["x_mask"].tolist() == masks
                found |= dict(zip(batch["id"].tolist(), batch["x"], strict=True))
        assert found == {n: as_given(it, depth) for n, it in enumerate(cells)}


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize(
    "encoding", ["dictionary", "fallback", "PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"]
)
def test_strings_come_as_they_were_written(tmp_path, depth, encoding):
    cells = cells_of(depth, seed=depth)
    options = {"row_group_size": 100, "data_page_size": 200, "write_batch_size": 8}
    options |= {"data_page_version": f"{1 + depth % 2}.0", "write_page_index": depth == 2}
    if encoding == "fallback":
        options["dictionary_pagesize_limit"] = 300
    elif encoding != "dictionary":
        leaf = "x" + ".list.element" * depth
        options |= {"use_dictionary": False, "column_encoding": {leaf: encoding}}
    check(write(tmp_path / "t.parquet", {"id": range(ROWS), "x": cells}, **options), cells, depth)


def test_other_writers_strings_and_a_group_of_nulls(tmp_path):
    cells = [None] * 50 + cells_of(0)[50:]
    table = pa.table({"id": range(ROWS), "x": cells})
    needs.module("polars").from_arrow(table).write_parquet(tmp_path / "a", row_group_size=50)
    needs.module("duckdb").from_arrow(table).write_parquet(str(tmp_path / "b"))
    pq.write_table(table.set_column(1, "x", table["x"].dictionary_encode()), tmp_path / "c", 50)
    for name in "abc":
        check(tmp_path / name, cells, 0)


def test_the_fields_of_messages_line_up_and_resume_under_torch(tmp_path):
    needs.module("tokenlane.torch")
    chats = [[{"role": f"r{n}", "content": f"c{n}.{k}"} for k in range(n % 4)] for n in range(9)]
    path = write(tmp_path / "t.parquet", {"id": range(9), "chat": chats})
    first, second = (
        tokenlane.torch.TableDataset(path, ["id", "chat.role", "chat.content"], size)
        for size in (4, 5)
    )
    items = [next(iter(first))]
    second.load_state_dict(first.state_dict())
    items += tokenlane.torch.DataLoader(second, num_workers=1)
    found = {
        int(n): [{"role": role, "content": text} for role, text in zip(*fields, strict=True)]
        for it in items
        for n, *fields in zip(it["id"], it["chat.role"], it["chat.content"], strict=True)
    }
    assert (len(items), found) == (2, dict(enumerate(chats)))


def test_long_strings_count_towards_a_block(tmp_path):
    texts = [f"{n:04}" * 250 for n in range(400)]
    path = write(tmp_path / "t.parquet", {"x": texts})
    with open_table(path, ["x"], batch_size=4, block_values=10_000) as loader:
        assert loader._run.lanes >= 10


@pytest.mark.parametrize("column", [Column(3), Column(padding=1), Column(dtype="int64")])
def test_a_column_of_strings_takes_no_setting(tmp_path, column):
    path = write(tmp_path / "t.parquet", {"x": [["a"]]})
    with pytest.raises(ConfigError, match=r'column "x" .* holds strings.* Column\(\)'):
        open_table(path, {"x": column}, batch_size=1)


def test_bytes_that_are_no_text_are_refused(tmp_path):
    path = write(tmp_path / "t.parquet", {"x": pa.array([b"\xff\xfe"]).view(pa.string())})
    with pytest.raises(DataError, match=r't.parquet: column "x".* not UTF-8'):
        list(open_table(path, ["x"], batch_size=1))
