"""No row has more pieces than `max_documents`, and no token is lost for it."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import model
import strategies
from making import WASTEFUL, command, pieces_of, quiet_loader, run_job, take, write, write_folder
from tokenlane import CheckpointError, ConfigError, DataError, Loader, Source
from tokenlane.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)


def most_pieces(batches):
    def counts(batch):
        rows, places = np.divmod(batch.cu_seqlens[:-1], batch.tokens.shape[1])
        return np.bincount(rows[batch.mask[rows, places]], minlength=1)

    return max(counts(it).max() for it in batches)


@settings(max_examples=60)
@given(st.data(), strategies.datasets, strategies.orders, st.integers(1, 5), st.booleans())
def test_the_bins_are_the_models(tmp_path_factory, data, dataset, order, cap, truncate):
    folder, multiple = tmp_path_factory.mktemp("data"), data.draw(st.sampled_from([1, 1, 4]))
    files, seq_len = dataset.write_files(folder), multiple * data.draw(st.integers(1, 24))
    order |= {"max_documents": cap, "truncate": truncate, "piece_multiple": multiple}
    head, state = run_job(folder, 2, 3, seq_len=seq_len, batch_size=2, **order)
    tail, _ = run_job(folder, 3, 4, state, seq_len=seq_len, batch_size=3, **order)
    lanes = {"default": Checkpoint.from_bytes(state).sources["default"].lanes}
    cut = {name: it for name, it in order.items() if name != "lanes"}
    expected = model.Model({"default": files}, seq_len, lanes, packing="best_fit", **cut)
    assert head + tail == expected.take(48, seq_len)


@pytest.mark.parametrize("where", [None, "_row % 3 > 0"])
@pytest.mark.parametrize("cap", [1, 2, 5])
def test_an_epoch_has_each_token_once_within_the_cap(tmp_path, cap, where):
    rows = write_folder(tmp_path, sizes=(300,), longest=30)
    chosen = [it for number, it in enumerate(rows) if number % 3 or not where]
    batches = list(Loader(Source(tmp_path, where=where), 99, 4, max_documents=cap, repeat=False))
    assert most_pieces(batches) == cap
    given = [token for it in batches for piece in pieces_of(it) for token in piece]
    assert sorted(given) == sorted(itertools.chain(*chosen))


@pytest.mark.parametrize(
    ("mean", "sigma", "seq_len", "cap"),
    [(700, 1.05, 8192, 16), (700, 1.5, 8192, 16), (300, 0.7, 2048, 8), (300, 0.7, 8192, 16)],
)
def test_it_pads_about_as_little_as_any_packing_could(tmp_path, mean, sigma, seq_len, cap):
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(mean) - sigma**2 / 2, sigma, 2**20 // mean).astype(int) + 1
    write(tmp_path / "a.parquet", [np.ones(it, np.int32) for it in lengths])
    batches = list(Loader(tmp_path, seq_len, 1, max_documents=cap, repeat=False))
    fewest = max(lengths.sum() / seq_len, np.ceil(lengths / seq_len).sum() / cap)
    assert most_pieces(batches) <= cap
    assert fewest <= len(batches) <= 1.015 * fewest


def test_a_resume_keeps_the_cap_unless_it_is_changed(tmp_path):
    write_folder(tmp_path, longest=9)
    job = {"seq_len": 32, "batch_size": 2}
    rows, _ = run_job(tmp_path, 1, 9, max_documents=3, **job)
    _, state = run_job(tmp_path, 1, 2, max_documents=3, **job)
    assert run_job(tmp_path, 1, 7, state, **job)[0] == rows[4:]

    loader = quiet_loader(tmp_path, max_documents=2, **job)
    with pytest.raises(CheckpointError, match="max_documents was 3 and is 2"):
        loader.resume(state)
    loader.resume(state, allow_changes=True)
    assert most_pieces(itertools.islice(loader.stream(), 40)) == 2
    assert most_pieces([loader.batch_at(0), loader.batch_at(1)]) == 3

    loader = quiet_loader(tmp_path, packing="concat", **job)
    loader.resume(state, allow_changes=True)
    assert most_pieces(itertools.islice(loader.stream(), 4)) > 3


@pytest.mark.parametrize("other", [{"packing": "concat"}, {"lookahead": True}], ids=str)
def test_fixed_cuts_are_refused(tmp_path, other):
    write_folder(tmp_path)
    with pytest.raises(ConfigError, match=r'max_documents=4 cannot hold. Give packing="best_fit"'):
        Loader(tmp_path, 16, 2, max_documents=4, **other)


def test_a_run_that_began_with_concat_must_be_told_to_change(tmp_path):
    write_folder(tmp_path)
    state = Loader(tmp_path, 16, 2).checkpoint()
    with pytest.raises(CheckpointError, match=r'checkpoint.*Give packing="best_fit"'):
        Loader(tmp_path, 16, 2, max_documents=4).resume(state, allow_changes=True)


def test_rows_that_are_packed_already_keep_the_cap_or_are_refused(tmp_path):
    columns = {"input_ids": [[1, 2, 3, 4]] * 8, "seq_lengths": [[2, 2]] * 7 + [[1, 1, 2]]}
    path = write(tmp_path / "a.parquet", columns)
    with pytest.raises(ConfigError, match=r'packed already.*give packing="rows"'):
        Loader(path, 8, 2, max_documents=3)
    assert most_pieces(Loader(path, 8, 2, max_documents=3, packing="rows", repeat=False)) == 3
    with pytest.raises(DataError, match=r"row 7 of the file.*max_documents=2"):
        take(Loader(path, 8, 2, max_documents=2, packing="rows"), 4)


def test_inspect_counts_the_padding_that_the_cap_brings(tmp_path):
    write(tmp_path / "a.parquet", [[1, 2]] * 64)
    done = command("inspect", tmp_path, "--seq-len", 16, "--max-documents", 2, "--json")
    assert '"best_fit": 0.75' in json.dumps(json.loads(done.stdout))
