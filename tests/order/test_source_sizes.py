"""Epochs and caps are exact for a source of any size."""

import itertools
import os

import pytest

from making import documents, pieces_of, take, write
from tokenlane import Loader, Source

FILES, FILE_TOKENS = 10, 10**12
VAST = FILES * FILE_TOKENS


@pytest.mark.parametrize("packing", ["concat", "best_fit", "rows"])
@pytest.mark.parametrize("max_epochs", [1, 3, None])
def test_a_source_of_one_row_that_is_added_at_a_resume(small, tmp_path, packing, max_epochs):
    (row,) = documents([5], first=900)
    job = {"seq_len": 64, "batch_size": 4, "packing": packing, "block_tokens": 500}
    first = Loader({"web": Source(small.folder, 1)}, **job)
    take(first, 3)
    added = Source(write(tmp_path / "a.parquet", [row]), 1, max_epochs=max_epochs)
    loader = Loader({"web": Source(small.folder, 1), "one": added}, **job)
    loader.resume(first.checkpoint(), allow_changes=True)
    pieces = [it for batch in itertools.islice(loader.stream(), 20) for it in pieces_of(batch)]
    found = [token for it in pieces for token in it if token in row]
    tokens = 5 * max_epochs if max_epochs else 40 * (64 if packing == "concat" else 5)
    assert found == row * (tokens // 5)
    assert loader.stats.tokens["one"] == tokens


@pytest.fixture(scope="module")
def vast(tmp_path_factory):
    """Sparse files, whose sizes differ so that they are not taken for copies."""
    folder = tmp_path_factory.mktemp("vast")
    for number in range(FILES):
        (path := folder / f"{number}.bin").touch()
        os.truncate(path, 2 * (FILE_TOKENS + 2 * number - (FILES - 1)))
    yield folder
    for path in folder.iterdir():
        path.unlink()


def test_ten_trillion_tokens_stop_at_their_cap(vast):
    loader = Loader(Source(vast, dtype="uint16", max_epochs=2), 4099, 3)
    assert loader.num_tokens == VAST
    loader.seek(last := 2 * VAST // (3 * 4099))
    assert loader.stats.tokens == {"default": last * 3 * 4099}
    assert [it.lengths.sum() for it in loader.stream()] == [2 * VAST % (3 * 4099)]
    assert loader.stats.epochs == {"default": 2}


def test_ten_trillion_tokens_beside_one_row(vast, tmp_path):
    one = Source(write(tmp_path / "a.parquet", [[7, 8, 9]]), 1, max_epochs=2)
    loader = Loader({"one": one, "vast": Source(vast, 1, dtype="uint16", max_epochs=1)}, 4099, 1)
    loader.seek(VAST // 4099 + 1)
    assert [it.lengths.sum() for it in loader.stream()] == [VAST % 4099]
    assert loader.stats.tokens == {"one": 6, "vast": VAST}


def test_ten_trillion_tokens_in_whole_epochs(vast):
    loader = Loader(Source(vast, dtype="uint16"), 4099, 3, whole_epochs=True)
    steps = -(-VAST // (3 * 4099))
    for epoch in (1, 50):
        loader.seek(epoch * steps - 1)
        assert [it.lengths.sum() for it in loader] == [VAST % (3 * 4099)]
        assert (loader.epoch, loader.stats.tokens) == (epoch, {"default": epoch * VAST})
