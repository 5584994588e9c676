"""Other tools' files of masks and labels, and masks of floats, are ordinary columns."""

import numpy as np
import pyarrow as pa
import pytest
from format_kit import write_arrow, write_dolma, write_megatron, write_npy

import needs
from making import command, documents, random_lengths, read_documents, take, ways_on, write
from tokenlane import DataError, Loader, Source

ROWS = documents(random_lengths(30))
MASK = [[int(2 * at >= len(row)) for at in range(len(row))] for row in ROWS]
LABELS = [[token if 2 * at >= len(row) else -100 for at, token in enumerate(row)] for row in ROWS]


def column_of(source, name):
    with Loader(
        source, 60, 4, packing="rows", extra_columns=[name], shuffle=False, repeat=False
    ) as loader:
        rows = [zip(it.extra[name], it.lengths, strict=True) for it in loader]
        return [row[:length].tolist() for batch in rows for row, length in batch if length]


def write_olmo(folder, number=0, rows=slice(None)):
    np.concatenate(MASK[rows]).astype(bool).tofile(folder / f"labels_mask_part_{number:04}.npy")
    return write_dolma(folder / f"token_ids_part_{number:04}", ROWS[rows])


@pytest.mark.parametrize("named", ["", "*.bin", "x_text_document", "x_text*"])
def test_the_labels_of_neoxs_script_for_masks(tmp_path, named):
    write_megatron(tmp_path / "x_text_document", ROWS)
    write_megatron(tmp_path / "x_label_document", LABELS)
    for source in (tmp_path / named, sorted(tmp_path.iterdir())):
        assert read_documents(source) == ROWS
        assert column_of(source, "labels") == LABELS


def test_a_json_key_named_label_is_not_taken_for_labels(tmp_path):
    text = write_megatron(tmp_path / "x_text_document", ROWS)
    write_megatron(tmp_path / "x_label_document", [[7]] * 30)
    assert read_documents(text) == ROWS
    with pytest.raises(DataError, match='"labels" is missing'):
        column_of(text, "labels")
    with pytest.raises(DataError, match="holds no token ids") as caught:
        Loader(tmp_path, 4, 1)
    assert [read_documents(it) for it in ways_on(caught.value)] == [ROWS, [[7]] * 30 + ROWS]


@pytest.mark.parametrize("named", ["", "token_ids_*.npy"])
def test_the_masks_of_open_instruct(tmp_path, named):
    write_olmo(tmp_path, 0, slice(9))
    write_olmo(tmp_path, 1, slice(9, None))
    assert read_documents(tmp_path / named) == ROWS
    assert column_of(tmp_path / named, "loss_mask") == MASK


@pytest.mark.parametrize(
    ("file", "dtype", "column"),
    [
        ("label_mask", "bool", "loss_mask"),
        ("loss_mask", "f4", "loss_mask"),
        ("labels", "i8", "labels"),
    ],
)
def test_arrays_beside_a_matrix_of_ids(tmp_path, file, dtype, column):
    ids = np.arange(12).reshape(3, 4)
    values = np.where(ids % 4 > 1, ids, -100) if column == "labels" else (ids % 4 > 1).astype(int)
    np.save(tmp_path / "input_ids.npy", ids)
    np.save(tmp_path / f"{file}.npy", values.astype(dtype))
    assert column_of(tmp_path, column) == values.tolist()


def test_a_class_for_each_row_is_not_taken_for_labels(tmp_path):
    np.save(tmp_path / "input_ids.npy", np.arange(12).reshape(3, 4))
    write_npy(tmp_path / "labels", [[0, 1, 0]])
    assert take(Loader(tmp_path, 12, 1, packing="concat", shuffle=False), 1) == [list(range(12))]


def test_a_mask_that_is_lost_or_cut_short_is_refused(tmp_path):
    write_olmo(tmp_path, 0, slice(9))
    write_olmo(tmp_path, 1, slice(9, None))
    (mask := tmp_path / "labels_mask_part_0001.npy").write_bytes(bytes(5))
    with pytest.raises(DataError, match=r"labels_mask_part_0001\.npy: .*cut short"):
        column_of(tmp_path, "loss_mask")
    mask.unlink()
    with pytest.raises(DataError, match=r"token_ids_part_0001\.npy: lacks its targets"):
        Loader(tmp_path, 4, 1)
    text = write_megatron(tmp_path / "x_text_document", ROWS)
    write_megatron(tmp_path / "x_label_document", LABELS).unlink()
    with pytest.raises(DataError, match=r"x_label_document\.bin: is missing"):
        Loader(text, 4, 1)


def test_with_no_setting_the_prompt_is_no_target(tmp_path):
    for name in ("neox", "olmo"):
        (tmp_path / name).mkdir()
    write_megatron(tmp_path / "neox/x_text_document", ROWS)
    write_megatron(tmp_path / "neox/x_label_document", LABELS)
    write_olmo(tmp_path / "olmo")
    expected = sorted(it for row in LABELS for it in row[1:] if it != -100)
    for source in (tmp_path / "neox", tmp_path / "olmo"):
        items = needs.module("tokenlane.torch").Dataset(
            source, 64, 4, format="transformers", repeat=False
        )
        labels = [it for item in items for it in item["labels"].ravel().tolist()]
        assert sorted(it for it in labels if it != -100) == expected


def test_a_run_that_began_with_no_mask_goes_on_with_the_same_tokens(tmp_path):
    path = write_dolma(tmp_path / "token_ids_part_0000", ROWS)
    first = Loader(Source(path), 16, 2)
    take(first, 3)
    state, expected = first.checkpoint(), take(first, 20)
    write_olmo(tmp_path)
    again = Loader(path, 16, 2, packing="concat", extra_columns=["loss_mask"])
    again.resume(state)
    again.save_index(tmp_path / "run.index")
    assert take(again, 20) == expected
    assert column_of(tmp_path / "run.index", "loss_mask") == MASK


WRITERS = {
    "dictionary": lambda path, it: write(path.with_suffix(".parquet"), it),
    "plain": lambda path, it: write(path.with_suffix(".parquet"), it, use_dictionary=False),
    "split": lambda path, it: write(
        path.with_suffix(".parquet"), it, use_dictionary=False, use_byte_stream_split=True
    ),
    "arrow": lambda path, it: write_arrow(path, pa.table(it)),
}


def floats(rows, kind):
    return pa.array(rows, pa.list_(pa.float64())).cast(pa.list_(pa.type_for_alias(kind)))


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_a_mask_may_be_of_floats(tmp_path, writer, kind):
    labels = [[-100 if it < 0 else it % 1000 for it in row] for row in LABELS]
    for name, values in [("loss_mask", MASK), ("labels", labels)]:
        path = WRITERS[writer](tmp_path / name, {"input_ids": ROWS, name: floats(values, kind)})
        assert column_of(path, name) == values


@pytest.mark.parametrize("writer", ["dictionary", "arrow"])
@pytest.mark.parametrize("padding", [0, 2])
def test_padding_is_dropped_by_a_mask_of_floats(tmp_path, writer, padding):
    columns = {
        "input_ids": [[5, 6] + [0] * padding, [7, 8, 9]],
        "attention_mask": floats([[1, 1] + [0] * padding, [1, 1, 1]], "float32"),
    }
    loader = Loader(WRITERS[writer](tmp_path / "a", columns), 5, 1, shuffle=False)
    assert take(loader, 1) == [[5, 6, 7, 8, 9]]


@pytest.mark.parametrize("writer", ["dictionary", "arrow"])
@pytest.mark.parametrize("weight", [0.5, float("nan"), float("inf")])
def test_a_weight_is_never_rounded(tmp_path, writer, weight):
    path = WRITERS[writer](
        tmp_path / "a", {"input_ids": [[1], [2, 3]], "loss_mask": [[1], [0, weight]]}
    )
    said = "row 1 of the file, position 1: the value is not a whole number"
    with pytest.raises(DataError, match=said):
        column_of(path, "loss_mask")
    if weight == 0.5:
        assert said in command("verify", path, "--extra-columns=loss_mask").stdout
