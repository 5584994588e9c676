"""`batch.pieces`, held to tokens that name their document and their place in it."""

import itertools
import pickle
import threading

import numpy as np
import pyarrow as pa
import pytest

import making
from tokenlane import ConfigError, DataError, Loader, Source
from tokenlane._storage.access import StoreFile

FIRSTS = {"de": 1, "en": 201, "code": 401}  # Each file's first document.
COLUMNS = ["score", "name", "even", "big", "lang", "source"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieces")
    for lang in "de", "en":
        numbers = range(FIRSTS[lang], FIRSTS[lang] + 60)
        lengths = [0 if n % 11 == 0 else 2 + n * 7 % 29 for n in numbers]
        rows = making.documents(lengths, numbers[0])
        columns = {
            "input_ids": rows,
            "parts": [[1, len(it) - 1] if it else [] for it in rows],
            "score": [n / 4 for n in numbers],
            "name": pa.array([f"n{n}" for n in numbers]).dictionary_encode(),
            "even": [None if n % 5 == 0 else n % 2 == 0 for n in numbers],
            "big": [2**62 + n for n in numbers],
            "source": ["crawl"] * 60,
        }
        making.write(folder / f"web/lang={lang}/{lang}.parquet", columns, row_group_size=9)
    making.write(folder / "code/code.parquet", making.documents([5, 30, 12] * 9, FIRSTS["code"]))
    return folder


def check(batch, columns=()):
    """Returns the documents that it has."""
    flat, pieces, found = np.asarray(batch.tokens).ravel(), batch.pieces, []
    assert len(pieces) == len(batch.cu_seqlens) - 1
    for n, at in enumerate(batch.cu_seqlens[:-1]):
        place = pieces.source[n], pieces.file[n], pieces.row[n], pieces.start[n]
        values = [pieces.columns[it][n] for it in columns]
        assert pieces.is_padding[n] == (flat[at] == 0)
        if pieces.is_padding[n]:
            assert place == (None, None, -1, -1)
            assert not columns or (np.isnan(values[0]) and values[1:] == [None] * 5)
            continue
        stem = place[1].rpartition("/")[2].removesuffix(".parquet")
        number = FIRSTS[stem] + place[2]
        assert place[0] == ("code" if stem == "code" else "web")
        is_eos = flat[at] == 9 and place[3] in (5, 30, 12, 2 + number * 7 % 29)
        assert is_eos or flat[at] == 1000 * number + place[3]
        if columns and stem == "code":
            assert np.isnan(values[0]) and values[1:] == [None] * 5
        elif columns:
            even = None if number % 5 == 0 else number % 2 == 0
            assert values == [number / 4, f"n{number}", even, 2**62 + number, stem, "crawl"]
        found.append(number)
    return found


@pytest.mark.parametrize("columns", [None, COLUMNS])
@pytest.mark.parametrize(
    ("settings", "web"),
    [
        ({}, {}),
        ({"eos": 9, "lookahead": True}, {"where": "score > 4"}),
        (
            {"packing": "best_fit", "piece_multiple": 4},
            {"times": "case when even then 3 else 1 end"},
        ),
        ({"packing": "rows", "truncate": True, "repeat": False}, {"fraction": 0.5}),
        ({"packing": "best_fit"}, {"boundaries": "parts"}),
        ({"order": 1}, {}),
    ],
)
def test_each_piece_names_its_origin(folder, settings, web, columns):
    sources = {"web": Source(folder / "web", **web), "code": folder / "code"}
    with making.quiet_loader(
        sources, seq_len=16, batch_size=5, document_columns=columns, **settings
    ) as loader:
        loader.exclude([("en.parquet", 3)])
        found = []
        for batch in itertools.islice(loader.stream(), 60):
            found += check(batch, columns or ())
        assert {it // 200 for it in found} == {0, 1, 2} and 204 not in found
        batch = loader.batch_at(2)
        check(batch, columns or ())
        pieces = pickle.loads(pickle.dumps(batch.pieces))
        listed = zip(pieces.source, pieces.file, pieces.row, pieces.start, strict=True)
        assert [it[1:5] for it in loader.documents(2)] == [it for it in listed if it[0]]


def test_a_step_before_a_change_has_the_files_of_its_time(folder):
    settings = {"seq_len": 16, "batch_size": 5, "document_columns": COLUMNS}
    with Loader({"web": folder / "web"}, **settings) as loader:
        before = [check(it, COLUMNS) for it in itertools.islice(loader, 4)]
    sources = {"code": folder / "code", "web": Source(folder / "web", where="lang = 'en'")}
    with Loader(sources, **settings) as changed:
        changed.resume(loader.checkpoint(), allow_changes=True)
        assert min(it for batch in changed for it in check(batch, COLUMNS)) > 200
        assert [check(changed.batch_at(it), COLUMNS) for it in range(4)] == before


def test_a_stored_mask_parts_pieces_and_marks_padding(tmp_path):
    rows = {"input_ids": [[5, 6, 7, 8, 9]], "attention_mask": [[1, 1, 2, 2, 0]]}
    with Loader(making.write(tmp_path / "a.parquet", rows), 6, 1, packing="rows") as loader:
        pieces = loader.batch_at(0).pieces
    assert pieces.cu_seqlens.tolist() == [0, 2, 4, 5, 6]
    assert pieces.start.tolist() == [0, 2, -1, -1]


LENGTHS = np.random.default_rng(0).integers(1, 100, 40_000)
STARTS = np.cumsum(LENGTHS) - LENGTHS


def write_large(path, **options):
    """One row group of many pages. Its tokens count upward."""
    tokens = pa.ListArray.from_arrays(
        [*STARTS, LENGTHS.sum()], np.arange(LENGTHS.sum(), dtype="i4")
    )
    table = pa.table({"input_ids": tokens, "id": [f"d{it}" for it in range(len(LENGTHS))]})
    if path.suffix == ".parquet":
        return making.write(
            path, dict(zip(table.column_names, table.columns, strict=True)), **options
        )
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 3000)
    return path


def counts_upward(batch):
    firsts = np.asarray(batch.tokens).ravel()[batch.cu_seqlens[:-1]]
    return np.array_equal(firsts, STARTS[batch.pieces.row] + batch.pieces.start)


LARGE = {"seq_len": 128, "batch_size": 8, "block_tokens": 2**16, "visits": 1, "threads": 1}


@pytest.mark.parametrize(
    ("options", "columns", "is_free"),
    [
        ({"compression": "snappy"}, None, True),
        ({"compression": "snappy", "use_dictionary": False, "data_page_size": 2**14}, None, True),
        ({"compression": "none"}, None, True),
        ({"compression": "zstd", "data_page_version": "2.0"}, None, True),
        ({"compression": "zstd"}, [], True),
        ({"compression": "zstd"}, None, False),
    ],
)
def test_rows_inside_a_large_row_group_cost_no_read(tmp_path, options, columns, is_free):
    path = write_large(tmp_path / "a.parquet", **options)
    with Loader(path, document_columns=columns, **LARGE) as loader:
        batches = list(itertools.islice(loader, 5))
    before = loader.stats.bytes_read
    assert all(map(counts_upward, batches))
    assert (loader.stats.bytes_read == before) == is_free


def test_rows_that_an_id_parts_are_counted_when_asked_for(tmp_path):
    tokens = np.arange(1, LENGTHS.sum() + 1, dtype="<u4")
    tokens[STARTS] = 0
    np.save(tmp_path / "a.npy", tokens)
    source = Source(tmp_path / "a.npy", starts_with=0)
    with Loader(source, rank=1, world_size=2, **LARGE) as loader:
        for batch in [loader.batch_at(7, 0, 1), *itertools.islice(loader, 3)]:
            firsts = np.asarray(batch.tokens).ravel()[batch.cu_seqlens[:-1]]
            assert np.array_equal(firsts, tokens[STARTS[batch.pieces.row] + batch.pieces.start])
            assert len(set(batch.pieces.row)) > len(firsts) / 2


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.parquet", {}), ("a.parquet", {"row_group_size": 7000}), ("a.arrow", {})],
)
def test_columns_are_read_off_the_training_thread(tmp_path, monkeypatch, name, options):
    read, readers = StoreFile.read, set()
    path = write_large(tmp_path / name, **options)
    with Loader(path, document_columns="id", **LARGE) as loader:
        monkeypatch.setattr(
            StoreFile, "read", lambda *it: readers.add(threading.current_thread()) or read(*it)
        )
        pages = set()
        for batch in itertools.islice(loader, 30):
            assert counts_upward(batch)
            assert batch.pieces.id.tolist() == [f"d{it}" for it in batch.pieces.row]
            pages |= set(batch.pieces.row // 2**14)
    assert len(pages) == 3 and readers and threading.current_thread() not in readers


def test_a_damaged_column_is_an_error_or_with_padding_null(tmp_path):
    path = making.write(tmp_path / "a.parquet", {"id": ["a", "b"], "input_ids": [[1, 2], [3, 4]]})
    making.spoil(path, 0)
    with Loader(path, 4, 1, document_columns=["id"]) as loader:
        with pytest.raises(DataError, match=r"a.parquet: cannot read \['id'\]"):
            next(iter(loader))
        assert loader.step == 0
    loader = Loader(path, 4, 1, document_columns=["id"], on_damage="pad")
    with loader, pytest.warns(match="its document_columns are null"):
        assert next(iter(loader)).pieces.id.tolist() == [None, None]


@pytest.mark.parametrize(
    ("name", "message"),
    [("scor", "no source has that column.*Its columns"), ("parts", "extra_columns")],
)
def test_a_column_that_cannot_be_given_is_refused_at_once(folder, name, message):
    with pytest.raises(ConfigError, match=message):
        Loader({"web": folder / "web", "code": folder / "code"}, 16, 2, document_columns=[name])
