"""Columns that change what the ids mean: used where asked, and never passed over in silence."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import strategies
from making import UNUSED_COLUMNS, documents, pieces_of, quiet_loader, rows_of, write
from tokenlane import ConfigError, DataError, Loader, Source
from tokenlane.errors import TokenlaneWarning

ROWS = documents([6, 4, 5], first=1)


def marked(zeros):
    return [[0] * zeros + [1] * (len(row) - zeros) for row in ROWS]


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=4), min_size=1, max_size=12),
    strategies.order_settings,
    strategies.packings,
    st.sampled_from(["seq_lengths", "position_ids"]),
    st.sampled_from([None, "_row != 1"]),
    strategies.resources,
)
@pytest.mark.filterwarnings(UNUSED_COLUMNS)
def test_boundaries_part_the_pieces_and_move_no_token(
    tmp_path_factory, lengths, order, packing, column, where, resources
):
    inner = iter(documents(itertools.chain(*lengths), first=1))
    rows = [[token for _ in row for token in next(inner)] for row in lengths]
    positions = [[token % 1000 for token in row] for row in rows]
    columns = {"input_ids": rows, "seq_lengths": lengths, "position_ids": positions}
    path = write(tmp_path_factory.mktemp("data") / "a.parquet", columns, row_group_size=5)
    job = {"seq_len": 37 if packing == "rows" else 13, "packing": packing, **order, **resources}
    ours = quiet_loader(Source(path, boundaries=column, where=where), batch_size=2, **job)
    plain = quiet_loader(Source(path, where=where), batch_size=2, **job)
    for batch, other in itertools.islice(zip(ours.stream(), plain.stream(), strict=True), 12):
        assert rows_of(batch) == rows_of(other)
        expected = []
        for piece in pieces_of(other):
            cuts = [at for at in range(1, len(piece)) if piece[at] % 1000 == 0]
            expected += [piece[a:b] for a, b in itertools.pairwise([0, *cuts, None])]
        assert pieces_of(batch) == expected


def test_lengths_that_do_not_add_up_are_refused(tmp_path):
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "seq_lengths": [[6], [1, 2], [5]]})
    with pytest.raises(ConfigError, match=r"a\.parquet.*row 1"):
        list(Loader(Source(path, boundaries="seq_lengths"), 8, 1, packing="rows"))


def test_a_mask_with_a_hole_is_no_padding(tmp_path):
    path = write(tmp_path / "a.parquet", {"input_ids": [[1, 2, 3]], "mask": [[1, 0, 1]]})
    with pytest.raises(DataError, match="row 0: its mask has a 0 between two 1s"):
        Loader(Source(path, unpad="mask"), 8, 1)
    path = write(tmp_path / "b.parquet", {"input_ids": [[1], [2, 3]], "mask": [[1], [1, 2]]})
    with pytest.raises(DataError, match="row 1: its mask numbers packed documents"):
        Loader(Source(path, unpad="mask"), 8, 1)


def test_unpad_cuts_the_other_columns_too(tmp_path):
    columns = {"input_ids": ROWS, "labels": ROWS, "attention_mask": marked(2)}
    source = Source(write(tmp_path / "a.parquet", columns), unpad="attention_mask")
    batch = next(iter(Loader(source, 9, 1, shuffle=False, stored_targets=True)))
    assert rows_of(batch) == [[it for row in ROWS for it in row[2:]]]
    assert {name: it.tolist() for name, it in batch.extra.items()} == {"labels": rows_of(batch)}


def test_a_source_without_stored_targets_has_every_token_as_one(tmp_path):
    labels = [[-100, *row[1:]] for row in ROWS]
    sources = {
        "chat": write(tmp_path / "a.parquet", {"input_ids": ROWS, "labels": labels}),
        "masked": write(tmp_path / "b.parquet", {"input_ids": ROWS, "loss_mask": marked(3)}),
    }
    job = {"packing": "rows", "shuffle": False, "repeat": False, "eos": 7}
    (batch,) = Loader(sources, 8, 6, stored_targets=True, **job)
    assert batch.extra["labels"][[0, 3]].tolist() == [[*labels[0], 7, -100], [*ROWS[0], 7, -100]]
    assert batch.extra["loss_mask"][[0, 3]].tolist() == [[1] * 7 + [0], [*marked(3)[0], 1, 0]]
    (same,) = Loader(sources, 8, 6, stored_targets=True, extra_columns=[], **job)
    assert same.extra["labels"].tolist() == batch.extra["labels"].tolist()
    (plain,) = Loader(sources, 8, 6, extra_columns=[], **job)
    assert (plain.extra, rows_of(plain)) == ({}, rows_of(batch))


def test_targets_that_only_some_files_have_are_refused(tmp_path):
    write(tmp_path / "a.parquet", ROWS)
    write(tmp_path / "b.parquet", {"input_ids": ROWS, "labels": ROWS})
    with pytest.raises(DataError, match=r"a\.parquet.*labels.*extra_columns=\[\]"):
        Loader(tmp_path, 8, 1, stored_targets=True)


@pytest.mark.parametrize(
    ("column", "values", "remedy", "used"),
    [
        ("labels", ROWS, 'format="transformers"', {}),
        ("assistant_masks", marked(1), 'format="transformers"', {}),
        ("attention_mask", marked(1), 'unpad="attention_mask"', {"unpad": "attention_mask"}),
        ("seq_lengths", [[6], [4], [5]], 'boundaries="seq_lengths"', {"boundaries": "seq_lengths"}),
    ],
)
def test_one_warning_names_an_unused_column_and_its_setting(tmp_path, column, values, remedy, used):
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, column: values})
    with pytest.warns(TokenlaneWarning, match=f"{column} .*{remedy}") as warnings:
        Loader(path, 8, 1)
    assert len(warnings) == 1
    Loader(Source(path, **used), 8, 1, stored_targets=not used, packing="rows")
    Loader(path, 8, 1, extra_columns=[])


def test_a_mask_of_ones_is_no_news(tmp_path):
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "attention_mask": marked(0)})
    assert Loader(path, 8, 1).num_tokens == 15


def test_positions_are_news_only_if_they_restart_and_the_advice_keeps_the_labels(tmp_path):
    positions = [list(range(len(it))) for it in ROWS]
    columns = {"input_ids": ROWS, "labels": ROWS, "position_ids": positions}
    Loader(write(tmp_path / "a.parquet", columns), 8, 1, stored_targets=True)
    columns["position_ids"][1] = [0, 1, 0, 1]
    with pytest.warns(TokenlaneWarning, match=r'boundaries="position_ids"\)\)\.$'):
        Loader(write(tmp_path / "b.parquet", columns), 8, 1, stored_targets=True)


PROMPTED = [[-100] * 3 + row[3:] for row in ROWS]


@pytest.mark.parametrize(
    ("columns", "settings", "warning"),
    [
        ({"labels": PROMPTED}, {"packing": "concat"}, "cuts many off from their answers"),
        ({"labels": [[*row[1:], -100] for row in ROWS]}, {}, "shifted already"),
        ({"labels": PROMPTED}, {"seq_len": 3, "truncate": True}, "target once rows are cut"),
        ({"attention_mask": marked(1)}, {"eos": 7}, 'unpad="attention_mask"'),
    ],
)
def test_targets_that_would_go_wrong_warn(tmp_path, columns, settings, warning):
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, **columns})
    job = {"seq_len": 8, "batch_size": 1, "packing": "rows", "stored_targets": True}
    with pytest.warns(TokenlaneWarning, match=warning):
        Loader(path, **job | settings)
    if settings:
        Loader(path, **job)


def test_data_with_no_target_warns(tmp_path):
    labels = [[-100] * len(row) for row in ROWS]
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "labels": labels})
    with pytest.warns(TokenlaneWarning, match="none of its first 15 tokens is a target"):
        Loader(path, 8, 1, stored_targets=True)


def test_best_fit_counts_what_it_splits_and_warns_if_there_are_targets(tmp_path):
    plain = write(tmp_path / "a.parquet", ROWS)
    chat = write(tmp_path / "b.parquet", {"input_ids": ROWS, "labels": ROWS})

    def pieces(source, **settings):
        job = {"packing": "best_fit", "repeat": False, "stored_targets": True, **settings}
        with Loader(source, 4, 1, **job) as loader:
            found = sorted(piece for batch in loader for piece in pieces_of(batch))
            return found, loader.stats.split_documents, loader.stats.truncated_tokens

    assert pieces(plain)[1:] == (2, 0)
    with pytest.warns(TokenlaneWarning, match='without their prompt.*where="_tokens <= 4"'):
        assert pieces(chat) == pieces(plain)
    assert pieces(chat, truncate=True) == ([row[:4] for row in ROWS], 0, 3)
    assert pieces(Source(chat, where="_tokens <= 4")) == ([ROWS[1]], 0, 0)


def test_heavy_padding_warns(tmp_path):
    path = write(tmp_path / "a.parquet", documents([10] * 40), row_group_size=2)
    with pytest.warns(TokenlaneWarning, match="80% of its sequences is padding.*about 20 tokens"):
        Loader(path, 100, 1, packing="best_fit", block_tokens=20)
