"""Columns that change what the ids mean: used with no setting, but not in a stored run."""

import itertools
import pickle

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strategies
from making import documents, pieces_of, quiet_loader, rows_of, take, write
from tokenlane import ConfigError, DataError, Documents, Loader, Source
from tokenlane._run import answers, stored

ROWS = documents([6, 4, 5], first=1)


def marked(zeros):
    return [[0] * zeros + [1] * (len(row) - zeros) for row in ROWS]


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=4), min_size=1, max_size=12),
    strategies.order_settings,
    strategies.packings,
    st.sampled_from(["seq_lengths", "position_ids", "seq_start_id"]),
    st.sampled_from([None, "_row != 1"]),
    strategies.resources,
)
def test_boundaries_part_the_pieces_and_move_no_token(
    tmp_path_factory, lengths, order, packing, column, where, resources
):
    inner = iter(documents(itertools.chain(*lengths), first=1))
    rows = [[token for _ in row for token in next(inner)] for row in lengths]
    positions = [[token % 1000 for token in row] for row in rows]
    columns = {"input_ids": rows, "seq_lengths": lengths, "position_ids": positions}
    columns["seq_start_id"] = [[0, *itertools.accumulate(it[:-1])] for it in lengths]
    path = write(tmp_path_factory.mktemp("data") / "a.parquet", columns, row_group_size=5)
    job = {"seq_len": 37 if packing == "rows" else 13, "packing": packing, **order, **resources}
    ours = quiet_loader(Source(path, boundaries=column, where=where), batch_size=2, **job)
    plain = quiet_loader(Source(path, where=where), batch_size=2, stored_targets=False, **job)
    take(plain, 1)
    ours.resume(plain.checkpoint())  # A new run would refuse an eos.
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
    batch = next(iter(Loader(source, 9, 1, shuffle=False, packing="concat")))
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
    with pytest.raises(DataError, match=r"a\.parquet.*labels.*stored_targets=False"):
        Loader(tmp_path, 8, 1)


def one_pass(source, seq_len=8, **settings):
    with Loader(source, seq_len, 1, repeat=False, **settings) as loader:
        return sorted(piece for batch in loader for piece in pieces_of(batch))


@pytest.mark.parametrize("column", [{"attention_mask": marked(0)}, {"labels": [["law"]] * 3}])
def test_a_column_that_says_nothing_of_the_tokens_is_not_read(tmp_path, column):
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, **column})
    loader = Loader(path, 5, 1, shuffle=False, cache_dir=tmp_path / "cache")
    batch = next(iter(loader))
    assert (rows_of(batch), batch.extra, batch.labels) == ([ROWS[0][:5]], {}, None)
    assert sorted(it.suffix for it in (tmp_path / "cache").iterdir()) == [".index", ".key"]


@pytest.fixture
def padded_late(tmp_path):
    """A row group of more tokens than a sample has, with padding only in its last row."""
    rows = {"input_ids": [[5] * 1000] * 70 + [[6, 7, 1, 1]]}
    rows["attention_mask"] = [[1] * 1000] * 70 + [[1, 1, 0, 0]]
    table = pa.table(rows)
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    return tmp_path / "a.arrow"


def test_padding_is_dropped_wherever_it_begins(padded_late):
    assert one_pass(padded_late, 1000)[-1] == [6, 7]


def test_a_large_source_is_not_searched_for_padding_and_masks_it(padded_late, monkeypatch):
    monkeypatch.setattr(stored, "_MOST_TOKENS_SEARCHED", 1000)
    *_, last = Loader(padded_late, 1000, 1, repeat=False, shuffle=False)
    assert last.cu_seqlens.tolist() == [0, 2, 4, 1000]
    assert last.mask[0, :5].tolist() == [True, True, False, False, False]
    assert last.labels[0, :5].tolist() == [6, 7, -100, -100, -100]
    assert Documents(padded_late)[-1].tolist() == [6, 7]


PROMPTED = {"input_ids": ROWS, "labels": [[-100] * 3 + row[3:] for row in ROWS]}


def test_answers_stay_with_their_prompts_and_text_beside_them_is_split(tmp_path):
    (text,) = documents([11], first=9)
    sources = {"chat": write(tmp_path / "a.parquet", PROMPTED)}
    sources["web"] = write(tmp_path / "b.parquet", [text])
    sources["copied"] = write(tmp_path / "c.parquet", {"input_ids": [text], "labels": [text]})
    assert one_pass(sources) == sorted([*ROWS, *[text[:8], text[8:]] * 2])
    labels = [it.labels[it.labels != -100] for it in Loader(sources["chat"], 8, 1, repeat=False)]
    assert sorted(itertools.chain(*labels)) == [it for row in ROWS for it in row[3:]]


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"seq_len": 4}, "2 of its 3 rows are longer.*without their prompts.*to 6,.*_tokens <= 4"),
        ({"seq_len": 6, "eos": 7}, "1 of its 3 rows.*to 7,.*_tokens <= 5"),
        ({"seq_len": 5, "packing": "rows"}, "1 of its 3 rows"),
        ({"seq_len": 3, "truncate": True}, "3 of its 3 rows.*no target"),
        ({"seq_len": 8, "lookahead": True}, 'needs packing="concat", which cuts them apart'),
    ],
)
def test_what_would_cut_answers_off_is_refused_at_the_start(tmp_path, settings, refusal):
    path = write(tmp_path / "a.parquet", PROMPTED, row_group_size=2)
    with pytest.raises(ConfigError, match=refusal):
        take(Loader(path, batch_size=1, **settings), 1)


def test_the_ways_on_from_rows_that_are_too_long(tmp_path):
    path = write(tmp_path / "a.parquet", PROMPTED)
    assert one_pass(path, 4, truncate=True) == [row[:4] for row in ROWS]
    assert one_pass(Source(path, where="_tokens <= 4"), 4) == [ROWS[1]]
    assert len(one_pass(path, 4, packing="concat")) == 6
    padded = {name: [[*row, 0, 0] for row in it] for name, it in PROMPTED.items()}
    padded["attention_mask"] = [[*it, 0, 0] for it in marked(0)]
    path = write(tmp_path / "b.parquet", padded)
    with pytest.raises(ConfigError, match="2 of its 3 rows") as refusal:
        one_pass(path, 4)
    assert one_pass(Source(path, where=str(refusal.value).split('"')[1]), 4) == [ROWS[1]]


def test_the_count_is_kept_with_the_index(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", PROMPTED)
    assert one_pass(path) == ROWS
    monkeypatch.delattr(answers, "_count")
    assert one_pass(path) == ROWS


def test_data_with_no_target_is_refused(tmp_path):
    labels = [[-100] * len(row) for row in ROWS]
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "labels": labels})
    with pytest.raises(DataError, match="none of its 3 rows has a target"):
        one_pass(path)


def test_best_fit_counts_what_it_splits_and_cuts(tmp_path):
    path = write(tmp_path / "a.parquet", ROWS)
    for truncate, counts in (False, (2, 0)), (True, (0, 3)):
        with Loader(path, 4, 1, packing="best_fit", repeat=False, truncate=truncate) as loader:
            list(loader)
            assert (loader.stats.split_documents, loader.stats.truncated_tokens) == counts


@pytest.mark.parametrize(
    ("columns", "packing"),
    [
        (PROMPTED, "concat"),
        (PROMPTED, "best_fit"),
        ({"input_ids": ROWS, "attention_mask": marked(1)}, "concat"),
        ({"input_ids": ROWS, "seq_lengths": [[1, 5], [2, 2], [5]]}, "concat"),
    ],
)
def test_a_run_that_took_the_ids_as_they_are_goes_on_so(tmp_path, columns, packing):
    def steps(loader):
        of = rows_of if "attention_mask" in columns else pieces_of  # Padding is set apart.
        return [of(it) for it in itertools.islice(loader.stream(), 7)]

    path = write(tmp_path / "a.parquet", columns)
    old, new = Loader(path, 5, 1, packing=packing, stored_targets=False), Loader(path, 5, 1)
    take(old, 2)
    new.resume(old.checkpoint())
    copy = pickle.loads(pickle.dumps(new))
    assert steps(new) == steps(old) == steps(copy)
    assert new.checkpoint() == old.checkpoint()


def test_what_a_run_took_from_the_files_holds_after_a_resume(tmp_path):
    path = write(tmp_path / "a.parquet", {"input_ids": ROWS, "attention_mask": marked(1)})
    first, other = Loader(path, 5, 1), Loader(path, 5, 1)
    take(first, 2)
    other.resume(Loader(path, 5, 1, stored_targets=False).checkpoint())
    other.resume(first.checkpoint())
    assert (take(other, 5), other.num_tokens) == (take(first, 5), 12)


def test_answers_that_join_a_run_of_concat_need_that_packing_named(tmp_path):
    web = {"web": Source(write(tmp_path / "a.parquet", documents([40], first=9)), 1)}
    both = web | {"chat": Source(write(tmp_path / "b.parquet", PROMPTED), 1)}
    old = Loader(web, 8, 1)
    take(old, 2)
    loader, meant = Loader(both, 8, 1), Loader(both, 8, 1, packing="concat")
    for it in loader, meant:
        it.resume(old.checkpoint(), allow_changes=True)
    assert len(take(meant, 2)) == 2
    with pytest.raises(ConfigError, match='the run has packing="concat"'):
        take(loader, 1)


@pytest.mark.parametrize(
    ("ids", "mask", "values"),
    [
        ("chosen_input_ids", "chosen_labels", [-100, -100, 7, 8]),
        ("input_ids", "assistant_mask", [0, 0, 1, 1]),
        ("input_ids", "labels_mask", [0, 0, 1, 1]),
    ],
)
def test_targets_count_under_their_other_names(tmp_path, ids, mask, values):
    padding = ids.replace("input_ids", "attention_mask")
    columns = {ids: [[5, 6, 7, 8, 1]], mask: [[*values, values[0]]], padding: [[1, 1, 1, 1, 0]]}
    batch = next(iter(Loader(write(tmp_path / "a.parquet", columns), 6, 1, column=ids)))
    assert (batch.lengths[0], batch.labels[0].tolist()) == (4, [-100, -100, 7, 8, -100, -100])
