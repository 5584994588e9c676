"""Megatron's format as Pythia publishes it, and as its forks and other scripts write it."""

import shutil

import pytest
from format_kit import megatron_index, save, write_fairseq, write_megatron, write_pieces

from making import documents, random_lengths, read_documents, take
from tokenlane import CheckpointError, DataError, Documents, Loader, Source

ROWS = documents(random_lengths(41))


@pytest.mark.parametrize("named", ["", "*.bin", "x", "x.idx", "x-00003-of-00006.bin"])
def test_pieces_are_one_file_by_any_name(tmp_path, named):
    write_pieces(tmp_path / "x", ROWS, 7)
    for block_tokens in (None, 50):
        assert read_documents(tmp_path / named, block_tokens=block_tokens) == ROWS
    assert [it.tolist() for it in Documents(tmp_path / named).__getitems__(range(41))] == ROWS


def test_pieces_are_read_once_in_a_list_and_beside_their_join(tmp_path):
    write_pieces(tmp_path / "x", ROWS)
    assert read_documents(sorted(tmp_path.iterdir())) == ROWS
    write_megatron(tmp_path / "x", ROWS)
    assert read_documents(tmp_path) == ROWS


@pytest.mark.parametrize(
    ("lost", "said"), [(0, "cut short"), (1, "00001-of-00002.bin: is missing"), (2, "cut short")]
)
def test_a_lost_piece_is_refused(tmp_path, lost, said):
    write_pieces(tmp_path / "x", ROWS)
    (tmp_path / f"x-{lost:05}-of-00002.bin").unlink()
    with pytest.raises(DataError, match=said):
        Loader(tmp_path, 4, 1)


def test_a_saved_index_and_a_checkpoint_know_every_piece(tmp_path):
    (tmp_path / "a").mkdir()
    write_pieces(tmp_path / "a/x", ROWS)
    first = Loader(tmp_path / "a", 16, 2)
    first.save_index(tmp_path / "run.index")
    state = first.checkpoint()
    assert take(Loader(tmp_path / "run.index", 16, 2), 40) == take(first, 40)
    last = shutil.copytree(tmp_path / "a", tmp_path / "b") / "x-00002-of-00002.bin"
    last.write_bytes(bytes(last.stat().st_size))
    with pytest.raises(CheckpointError):
        Loader(tmp_path / "b", 16, 2).resume(state)


def test_with_a_dtype_the_pieces_are_bare_arrays_as_in_stored_runs(tmp_path):
    write_pieces(tmp_path / "x", [[1, 2, 3], [4, 5, 6]])
    assert read_documents(Source(tmp_path, dtype="int32")) == [[1, 2], [3, 4], [5, 6]]


def test_numbered_files_with_an_index_each_are_no_pieces(tmp_path):
    for number, rows in enumerate([ROWS[:9], ROWS[9:]]):
        write_megatron(tmp_path / f"x-{number}-of-2", rows)
    assert read_documents(tmp_path) == ROWS


@pytest.mark.parametrize("writer", [write_fairseq, write_megatron])
@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_the_types_of_fairseq_and_paddlenlp(tmp_path, writer, dtype):
    assert read_documents(writer(tmp_path / "x", ROWS, dtype)) == ROWS


@pytest.mark.parametrize("edges", [[], [0], range(41), range(1, 42), [0, 7]])
def test_a_table_of_documents_that_does_not_span_the_sequences_is_passed_over(tmp_path, edges):
    write_megatron(tmp_path / "x", ROWS)
    save(tmp_path / "x", ".idx", megatron_index([len(it) for it in ROWS], edges, "int32"))
    assert read_documents(tmp_path) == ROWS
