"""Labels, padding and packed rows as other writers store them, read with no setting."""

import itertools

import numpy as np
import pytest

from making import pieces_of, take, write
from tokenlane import ConfigError, DataError, Documents, Loader, Source, Windows

_random = np.random.default_rng(0)
ROWS = [_random.integers(10, 500, size).tolist() for size in _random.integers(6, 12, 24)]
OTHERS = [_random.integers(10, 500, len(it)).tolist() for it in ROWS]
ANSWERS = [[-100] * 3 + row[3:] for row in ROWS]


def padded(rows, pad, side="right", length=16):
    fills = ([pad] * (length - len(it)) for it in rows)
    return [a + b if side == "right" else b + a for a, b in zip(rows, fills, strict=True)]


def labelled(source, seq_len=32, **settings):
    """Each piece's ids and labels, over one pass."""
    found = []
    with Loader(source, seq_len, 2, repeat=False, **settings) as loader:
        for batch in loader:
            ids, labels = np.ravel(batch.tokens), batch.labels.ravel()
            spans = itertools.starmap(slice, itertools.pairwise(batch.cu_seqlens))
            found += [
                (ids[it].tolist(), labels[it].tolist()) for it in spans if batch.mask.flat[it.start]
            ]
    return sorted(found)


def pieces(source, seq_len=32, **settings):
    with Loader(source, seq_len, 2, repeat=False, **settings) as loader:
        return sorted(it for batch in loader for it in pieces_of(batch))


@pytest.mark.parametrize("name", ["labels", "label", "label_ids", "target_ids"])
@pytest.mark.parametrize("ignored", [-100, -1, 0])
@pytest.mark.parametrize("shift", [0, 1])
def test_labels_mean_the_same_however_they_are_stored(tmp_path, name, ignored, shift):
    labels = [[ignored] * (3 - shift) + row[3:] + [ignored] * shift for row in ROWS]
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, name: labels})
    assert labelled(path) == sorted(zip(ROWS, ANSWERS, strict=True))
    with pytest.raises(ConfigError, match="without their prompts"):
        labelled(path, 8)
    with pytest.raises(ConfigError, match="some tokens are no targets"):
        Windows(Documents(path), 4)


def test_a_pad_id_that_is_also_the_eos_is_a_target_where_it_is_the_token(tmp_path):
    rows = [[*it, 2] for it in ROWS]
    columns = {"input_ids": rows, "labels": [[2] * 3 + it[3:] for it in rows]}
    expected = sorted((it, [-100] * 3 + it[3:]) for it in rows)
    assert labelled(write(tmp_path / "a.parquet", columns)) == expected


def test_an_eos_that_is_only_a_label_stays(tmp_path):
    """With `efficient_eos`, LLaMA-Factory puts it on the first token of the next prompt."""
    labels = [[-100, row[1], 2, -100, *row[4:]] for row in ROWS]
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "labels": labels})
    assert labelled(path) == sorted(zip(ROWS, labels, strict=True))


@pytest.mark.parametrize("most_are_shifted", [False, True])
def test_each_document_says_whether_it_is_shifted(tmp_path, most_are_shifted):
    for number, (row, labels) in enumerate(zip(ROWS, ANSWERS, strict=True)):
        labels = [*labels[1:], -100] if (number == 1) != most_are_shifted else labels
        columns = {"input_ids": [row], "labels": [labels]}
        columns["loss_mask"] = [[it >= 0 for it in labels]]
        write(tmp_path / f"{number:02}.parquet", columns)
    assert labelled(tmp_path) == sorted(zip(ROWS, ANSWERS, strict=True))
    ended = [([*row, 2], [*labels, 2]) for row, labels in zip(ROWS, ANSWERS, strict=True)]
    assert labelled(tmp_path, eos=2) == sorted(ended)


def test_an_eos_that_only_shifted_labels_have_is_not_lost(tmp_path):
    columns = {"input_ids": ROWS, "labels": [[*it[1:], 2] for it in ANSWERS]}
    path = write(tmp_path / "a.parquet", columns)
    with pytest.raises(ConfigError, match="give eos=2"):
        labelled(path)
    ended = [([*row, 2], [*labels, 2]) for row, labels in zip(ROWS, ANSWERS, strict=True)]
    assert labelled(path, eos=2) == sorted(ended)
    assert labelled(Source(path, eos=False)) == sorted(zip(ROWS, ANSWERS, strict=True))


def test_the_labels_of_a_sequence_to_sequence_model_are_refused(tmp_path):
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "labels": [it[:4] for it in OTHERS]})
    with pytest.raises(DataError, match="use a TableLoader"):
        labelled(path)
    columns = {
        "input_ids": padded(ROWS, 0, length=64),
        "labels": padded(OTHERS[::-1], 0, length=64),
    }
    columns["attention_mask"] = padded([[1] * len(it) for it in ROWS], 0, length=64)
    with pytest.raises(ConfigError, match="use a TableLoader"):
        labelled(write(tmp_path / "b.parquet", columns))


def test_tags_and_masked_tokens_keep_their_labels(tmp_path):
    tags = [[-100, *(it % 3 for it in row[1:])] for row in ROWS]
    masked = [[*row[:2], 4, 4, *row[4:]] for row in ROWS]
    hidden = [[-100, -100, *row[2:4]] + [-100] * len(row[4:]) for row in ROWS]
    for number, (ids, labels) in enumerate([(ROWS, tags), (masked, hidden), (masked, ROWS)]):
        path = write(tmp_path / f"{number}.parquet", {"input_ids": ids, "labels": labels})
        assert labelled(path) == sorted(zip(ids, labels, strict=True))


@pytest.mark.parametrize("label", [[3] * 24, [[0, 1, 1]] * 24, OTHERS])
def test_a_label_that_is_not_of_the_tokens_is_left_alone(tmp_path, label):
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "label": label})
    assert next(iter(Loader(path, 32, 1))).labels is None


def test_a_mask_of_no_known_meaning_is_refused(tmp_path):
    mask = [[it >= 0 for it in labels] for labels in ANSWERS]
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "response_mask": mask})
    with pytest.raises(ConfigError, match=r"'response_mask'.*loss_mask"):
        pieces(path)
    assert pieces(path, packing="rows", extra_columns=["response_mask"]) == sorted(ROWS)
    path = write(tmp_path / "b.parquet", {"input_ids": ROWS, "special_tokens_mask": mask})
    assert pieces(path, packing="rows") == sorted(ROWS)
    path = write(tmp_path / "c.parquet", {"tokens": ROWS, "labels": ANSWERS, "mask": mask})
    assert labelled(path) == sorted(zip(ROWS, ANSWERS, strict=True))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", ["ids", "copied labels", "npy"])
def test_padding_that_nothing_marks_is_dropped_by_its_id(tmp_path, side, kind):
    rows = padded(ROWS, 0, side)
    if kind == "npy":
        np.save(path := tmp_path / "a.npy", np.array(rows, np.uint16))
    else:
        columns = {"input_ids": rows} | ({} if kind == "ids" else {"labels": rows})
        path = write(tmp_path / "a.parquet", columns, row_group_size=10)
    with pytest.raises(ConfigError, match=r"would be trained on.*unpad=0"):
        pieces(path)
    assert pieces(Source(path, unpad=0), packing="best_fit") == sorted(ROWS)
    assert pieces(Source(path, unpad=0, eos=0), packing="rows") == sorted([*it, 0] for it in ROWS)
    assert pieces(path, packing="rows", stored_targets=False) == sorted(rows)


def test_rows_of_only_padding_and_empty_ones_are_dropped(tmp_path):
    path = write(tmp_path / "a.parquet", [[0, 0], [], [0, 5, 0, 6, 0], None, [7], [0]])
    assert [it.tolist() for it in Documents(Source(path, unpad=0))] == [[5, 0, 6], [7]]


def test_padding_that_the_labels_leave_out_may_stay_unless_an_eos_would_follow(tmp_path):
    columns = {"input_ids": padded(ROWS, 0), "labels": padded(ANSWERS, -100)}
    path = write(tmp_path / "a.parquet", columns)
    assert labelled(path) == sorted(zip(*columns.values(), strict=True))
    with pytest.raises(ConfigError, match=r"EOS after it.*unpad=0"):
        labelled(path, eos=2)


def test_padding_before_the_text_is_not_attended_to(tmp_path):
    columns = {"input_ids": padded(ROWS, 0, "left"), "labels": padded(ANSWERS, -100, "left")}
    path = write(tmp_path / "a.parquet", columns)
    with pytest.raises(ConfigError, match=r"attend to it.*unpad=0"):
        labelled(path)
    assert labelled(Source(path, unpad=0)) == sorted(zip(ROWS, ANSWERS, strict=True))


def test_text_that_repeats_an_id_anywhere_is_no_padding(tmp_path):
    text = np.random.default_rng(0).integers(10, 500, 1500)
    text = np.repeat(np.where(text < 100, 7, text), np.where(text < 100, 6, 1))  # As indentation.
    rows = text[:2048].reshape(-1, 32).tolist()
    assert pieces(write(tmp_path / "a.parquet", rows), packing="rows") == sorted(rows)


def packed(rows):
    return [a + b for a, b in zip(rows[::2], rows[1::2], strict=True)]


LENGTHS = packed([[len(it)] for it in ROWS])


@pytest.mark.parametrize(
    "settings", [{}, {"truncate": True}, {"packing": "rows", "truncate": True}]
)
@pytest.mark.parametrize("labels", [{}, {"labels": packed(ANSWERS)}])
def test_packed_rows_that_are_longer_than_a_sequence_are_refused(tmp_path, settings, labels):
    columns = {"input_ids": packed(ROWS), "seq_lengths": LENGTHS, **labels}
    path, longest = write(tmp_path / "a.parquet", columns), max(map(sum, LENGTHS))
    with pytest.raises(ConfigError, match=f"seq_lengths.*to {longest} tokens"):
        pieces(path, 12, **settings)
    assert pieces(path, longest, **settings) == sorted(ROWS)
    assert len(take(Loader(path, 12, 1, packing="concat"), 2)) == 2


def test_an_eos_that_only_the_shifted_labels_of_packed_rows_have_is_refused(tmp_path):
    columns = {"input_ids": packed(ROWS), "seq_lengths": LENGTHS}
    columns["labels"] = packed([[*it[1:], 2] for it in ANSWERS])
    with pytest.raises(ConfigError, match=r"last is 2.*store it in the ids"):
        labelled(write(tmp_path / "a.parquet", columns))


def test_padding_may_have_a_length_of_its_own(tmp_path):
    """As torchtune packs."""
    columns = {"tokens": padded(packed(ROWS), 0, length=24)}
    columns["labels"] = padded(packed(ANSWERS), -100, length=24)
    columns["seq_lens"] = [[*it, 24 - sum(it)] for it in LENGTHS]
    source = Source(write(tmp_path / "a.parquet", columns), unpad=0)
    assert labelled(source) == sorted(zip(ROWS, ANSWERS, strict=True))
