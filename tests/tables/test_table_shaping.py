"""Padding to a batch's longest row, and columns in another type than they are stored in."""

import numpy as np
import pytest
from table_kit import as_arrow, assert_column, open_table, random_cells, read_all, write

import needs
import tokenlane
from tokenlane import Column, ConfigError, DataError

DTYPES = [
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("limits", [(7,), (3, 7)])
def test_a_batch_is_as_long_as_its_longest_list(tmp_path, limits, side):
    cells = random_cells(90, "int32", len(limits), seed=5, nulls=0.3)
    path = write(
        tmp_path / "t.parquet", {"id": range(90), "x": as_arrow(cells, "int32", len(limits))}
    )
    columns = {"id": Column(pad_to="longest"), "x": Column(limits, -1, side, pad_to="longest")}
    shapes = set()
    with open_table(path, columns, batch_size=2) as loader:
        for batch in loader:
            rows = lists = [cells[it] for it in batch["id"]]
            lengths = []
            for limit in limits:
                kept = [it[-limit:] if side == "left" else it[:limit] for it in lists if it]
                lengths.append(max(map(len, kept), default=1))
                lists = [inner for it in kept for inner in it]
            assert_column(batch, "x", rows, Column(lengths, -1, side), "int32")
            assert batch["x"].flags.c_contiguous
            shapes.add(batch["x"].shape[1:])
    assert {(1,) * len(limits), limits} < shapes


def limits_of(dtype):
    if dtype == "bool":
        return 0, 1
    if dtype.startswith("float"):  # Of the integers that it holds with no gap.
        return -(most := 2 ** (np.finfo(dtype).nmant + 1)), most
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@pytest.mark.parametrize("stored", DTYPES)
def test_every_type_becomes_every_other(tmp_path, stored):
    edges = {
        dtype: [max(limits_of(stored)[0], least), min(limits_of(stored)[1], most)]
        for dtype in DTYPES
        for least, most in [limits_of(dtype)]
    }
    cells = {name: [[*np.array(it, stored), None]] for name, it in edges.items()}
    path = write(tmp_path / "t.parquet", {k: as_arrow(it, stored, 1) for k, it in cells.items()})
    found = read_all(path, {it: Column(4, padding=1, dtype=it) for it in DTYPES}, batch_size=1)
    for dtype in DTYPES:
        assert (found[dtype].dtype, found[dtype].tolist()) == (dtype, [[1, *edges[dtype], 1]])
        assert found[f"{dtype}_mask"].tolist() == [[False, True, True, False]]


@pytest.mark.parametrize(
    ("stored", "value", "dtype"),
    [
        ("int64", 2**31, "int32"),
        ("int64", -1, "uint64"),
        ("int8", -1, "uint32"),
        ("uint32", 2**31, "int32"),
        ("uint64", 2**63, "int64"),
        ("int32", 2, "bool"),
        ("int32", 2**24 + 1, "float32"),
        ("int64", 2**53 + 1, "float64"),
        ("int32", 70_000, "float16"),
        ("float64", 0.5, "int64"),
        ("float64", np.nan, "int64"),
        ("float64", 2.0**63, "int64"),
        ("float64", 1e300, "float32"),
    ],
)
def test_a_value_that_does_not_fit_stops_at_its_batch(tmp_path, stored, value, dtype):
    path = write(tmp_path / "t.parquet", {"x": as_arrow([1, value, 1], stored, 0)})
    with open_table(path, {"x": Column(dtype=dtype)}, batch_size=1, shuffle=False) as loader:
        batches = iter(loader)
        assert next(batches)["x"].tolist() == [1]
        for _ in range(2):
            with pytest.raises(DataError, match=f't.parquet, step 1: column "x".*{dtype}') as error:
                next(batches)
            assert (f"value {value}," in str(error.value), loader.step) == (True, 1)


def test_floats_are_rounded_and_what_is_cut_off_need_not_fit(tmp_path):
    path = write(tmp_path / "t.parquet", {"x": [[1e300, 0.1, np.inf, np.nan]]})
    found = read_all(path, {"x": Column(3, dtype=np.float32)})
    np.testing.assert_array_equal(found["x"], np.float32([[0.1, np.inf, np.nan]]), strict=True)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        *((Column(2, dtype=it), "dtype of") for it in ("bfloat16", str, "M8[s]", complex, 5, ",")),
        (Column(2, padding=-1, dtype="uint8"), "uint8, cannot hold"),
        (Column(2, pad_to=True), "pad_to of"),
        (Column(pad_to="longest"), "give it one length"),
        (Column(2, unit="s"), "holds no times"),
        (Column(2, unit="week"), "unit of"),
    ],
)
def test_a_setting_that_does_not_suit_is_refused_by_name(table, column, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        open_table(table, {"items": column}, batch_size=2)
    assert 'column "items"' in str(refusal.value)


def test_polars_ids_go_into_an_embedding(tmp_path):
    polars, torch = needs.module("polars"), needs.module("torch")
    polars.DataFrame({"name": ["a", "b", "c"]}).with_row_index("id").write_parquet(tmp_path / "t")
    assert read_all(tmp_path, ["id"])["id"].dtype == np.uint32
    columns, embedding = {"id": Column(dtype=torch.int64)}, torch.nn.Embedding(3, 2)
    with tokenlane.torch.TableDataset(tmp_path, columns, 3, shuffle=False) as dataset:
        assert torch.equal(embedding(next(iter(dataset))["id"]), embedding.weight)


def test_t5_has_the_loss_of_its_pairs_one_by_one(tmp_path):
    torch, transformers = needs.module("torch"), needs.module("transformers")
    inputs, labels = [[5, 6, 7, 1], [8, 1], [9, 9, 1]], [[3, 1], [4, 4, 2, 5, 1], [1]]
    pairs = {"input_ids": as_arrow(inputs, "uint16", 1), "labels": as_arrow(labels, "int32", 1)}
    columns = {
        name: Column(512, padding, "right", pad_to="longest", dtype="int64")
        for name, padding in [("input_ids", 0), ("labels", -100)]
    }
    with tokenlane.torch.TableDataset(write(tmp_path / "t", pairs), columns, 3) as dataset:
        (batch,) = dataset
    assert (batch["input_ids"].shape, batch["labels"].shape) == ((3, 4), (3, 5))

    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=10, decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config).eval()
    loss = model(batch["input_ids"], batch["input_ids_mask"], labels=batch["labels"]).loss
    alone = [
        model(torch.tensor([ids]), labels=torch.tensor([own])).loss * len(own)
        for ids, own in zip(inputs, labels, strict=True)
    ]
    torch.testing.assert_close(loss, sum(alone) / 8)
