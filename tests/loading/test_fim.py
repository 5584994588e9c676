"""Fill-in-the-middle works on each piece of a row, loses no token, and resumes exactly."""

import itertools
import json
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import model
import needs
import strategies
import tokenlane
from loading import fim_model
from loading.fim_model import IDS, MIDDLE, PREFIX, SUFFIX, as_stored
from making import (
    WASTEFUL,
    command,
    documents,
    pieces_of,
    quiet_loader,
    random_lengths,
    rows_of,
    run_job,
    take,
    write,
    write_folder,
)
from tokenlane import CheckpointError, ConfigError, DataError, FillInTheMiddle, Loader, Source
from tokenlane.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)

BOS, EOS = 998, 999
HALF, ALWAYS = FillInTheMiddle(**IDS), FillInTheMiddle(1, **IDS)
CUTTING = ["concat", "best_fit"]


def epoch_of(source, seq_len, **settings):
    loader = quiet_loader(source, seq_len=seq_len, batch_size=4, repeat=False, **settings)
    return [piece for batch in loader for piece in pieces_of(batch)]


@settings(max_examples=120)
@given(st.data(), strategies.orders, strategies.packings)
def test_a_chain_of_resumes_gives_the_models_stream(tmp_path_factory, data, order, packing):
    """Beside a source without it, whose rows stay what they are."""
    folders = {name: tmp_path_factory.mktemp("data") for name in ("code", "web")}
    files = {
        name: data.draw(strategies.datasets).write_files(folder, first=100 * number + 1)
        for number, (name, folder) in enumerate(folders.items())
    }
    rates = [data.draw(st.sampled_from([0, 0.3, 0.5, 1])) for _ in range(2)]
    fim = FillInTheMiddle(rates[0], spm_rate=rates[1], **IDS)
    sources = {"code": Source(folders["code"], 3, fim=fim), "web": Source(folders["web"], 1)}
    seq_len = data.draw(strategies.seq_lens(packing)) + 3
    cut = {"packing": packing, "eos": order["eos"], "block_tokens": order["block_tokens"]}
    if packing == "best_fit":
        cut["max_documents"] = data.draw(st.sampled_from([None, 2]))
    state = expected = None
    for _ in range(3):
        ranks, batch_size, steps = (data.draw(st.integers(*it)) for it in [(1, 3), (1, 5), (0, 9)])
        ahead = packing == "concat" and data.draw(st.booleans())
        job = {"seq_len": seq_len, "batch_size": batch_size, "lookahead": ahead, **order | cut}
        rows, state = run_job(
            sources, ranks, steps, state, **job, **data.draw(strategies.resources)
        )
        if not expected:
            lanes = {name: it.lanes for name, it in Checkpoint.from_bytes(state).sources.items()}
            shuffling = {name: order[name] for name in ("seed", "visits", "shuffle")}
            expected = model.Model(files, seq_len, lanes, **shuffling, **cut)
            fim_model.with_room(expected, "code", files["code"], seq_len, **cut)
        first, wanted = expected.sequences, []
        for number, row in enumerate(expected.rows(len(rows), seq_len, {"code": 3, "web": 1})):
            if None in row.tokens:
                draw = first + number, order["seed"], *rates, order["eos"]
                row = row._replace(tokens=fim_model.filled(row.tokens, *draw), ahead=[])
            wanted.append(model.padded(row, seq_len, ahead))
        assert rows == wanted


@pytest.mark.parametrize(
    "settings",
    [
        {"packing": "concat"},
        {"packing": "best_fit"},
        {"packing": "best_fit", "piece_multiple": 8},
        {"max_documents": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("choice", [{}, {"where": "_row % 3 > 0"}, {"times": 2}], ids=str)
def test_an_epoch_has_each_token_once_and_says_where_it_came_from(tmp_path, settings, choice):
    write_folder(tmp_path, longest=90, first=1)
    plain = Counter(itertools.chain(*epoch_of(Source(tmp_path, **choice), 32, eos=EOS)))
    loader = Loader(Source(tmp_path, fim=HALF, **choice), 32, 4, eos=EOS, repeat=False, **settings)
    given = Counter()
    for batch in loader:
        tokens, mask, edges = np.ravel(batch.tokens), batch.mask.ravel(), batch.cu_seqlens
        pieces = [tokens[a:b][mask[a:b]].tolist() for a, b in itertools.pairwise(edges) if mask[a]]
        places, is_real = loader.documents(batch.step), ~batch.pieces.is_padding
        assert [it.start for it in places] == batch.pieces.start[is_real].tolist()
        for piece, place in zip(pieces, places, strict=True):
            given.update(piece := as_stored(piece, EOS))
            assert len(piece) == place.end - place.start
            text = [it % 1000 for it in piece if it != EOS]
            assert text == list(range(place.start, place.start + len(text)))
    assert given == plain


@pytest.mark.parametrize("packing", CUTTING)
@pytest.mark.parametrize("longest", [12, 900])
def test_the_rates_hold_for_documents_of_any_length(tmp_path, packing, longest):
    write(tmp_path / "a.parquet", documents(random_lengths(150_000 // longest, longest), 1))
    fim = FillInTheMiddle(0.7, spm_rate=0.2, **IDS)
    pieces = epoch_of(Source(tmp_path, fim=fim), 32, packing=packing)
    filled = [it for it in pieces if PREFIX in it]
    assert all([it for it in of if it < 1000] == [PREFIX, SUFFIX, MIDDLE] for of in filled)
    assert len(filled) / len(pieces) == pytest.approx(0.7, abs=0.03)
    with_prefix = np.mean([1 - (2 * n + 1) / (n + 1) ** 2 for n in (len(it) - 3 for it in filled)])
    is_psm = [it[1] != SUFFIX for it in filled]
    assert np.mean(is_psm) == pytest.approx(0.8 * with_prefix, abs=0.03)


def test_each_epoch_draws_anew(tmp_path):
    write(tmp_path / "a.parquet", documents([20], 1))
    rows = take(Loader(Source(tmp_path, fim=ALWAYS), 32, 1, packing="rows"), 20)
    assert len({tuple(it) for it in rows}) > 15


@pytest.mark.parametrize("packing", CUTTING)
@pytest.mark.parametrize("eos", [None, EOS])
def test_a_stored_bos_and_eos_stay_where_they_are(tmp_path, packing, eos):
    rows = [[BOS, *it, EOS] for it in documents(random_lengths(200, 200), 1)]
    write(tmp_path / "a.parquet", rows)
    pieces = epoch_of(Source(tmp_path, fim=ALWAYS), 32, packing=packing, eos=eos)
    assert not any(BOS in it[1:] or EOS in it[:-1] for it in pieces)
    assert sum(it[:2] == [BOS, PREFIX] for it in pieces) > 180
    assert Counter(it for of in pieces for it in as_stored(of, EOS)) == Counter(
        itertools.chain(*rows)
    )


def test_an_id_that_ends_every_line_is_not_taken_for_the_eos(tmp_path):
    write(tmp_path / "a.parquet", [[it, 5, it, 5, it, 5] for it in range(1000, 1100)])
    assert any(it[-1] != 5 for it in epoch_of(Source(tmp_path, fim=ALWAYS), 9))


def test_no_span_moves_past_an_eos_inside_a_row(tmp_path):
    write(tmp_path / "a.parquet", [[*it[:4], EOS, *it[4:], EOS] for it in documents([9] * 50, 1)])
    for piece in epoch_of(Source(tmp_path, fim=ALWAYS), 16, packing="rows", eos=EOS):
        assert [it % 1000 for it in piece[7:]] == [EOS, 4, 5, 6, 7, 8, EOS]


def test_a_row_keeps_room_for_the_sentinels(tmp_path):
    write(tmp_path / "a.parquet", documents([13, 14, 40], 1))
    source = Source(tmp_path, fim=ALWAYS)
    with pytest.raises(DataError, match="14 tokens, more than seq_len=16 holds beside the three"):
        epoch_of(source, 16, packing="rows", shuffle=False)
    for packing in ("rows", "best_fit"):
        loader = Loader(source, 16, 3, packing=packing, truncate=True)
        assert sorted(map(as_stored, take(loader, 1))) == documents([13] * 3, 1)
        assert loader.stats.truncated_tokens == 28
        assert loader.seen().read_all()["tokens_seen"].to_pylist() == [13] * 3


def test_columns_move_with_their_tokens(tmp_path):
    rows = documents(random_lengths(40), 1)
    tags, pairs = [[-n for n in it] for it in rows], [[[n / 2, n] for n in it] for it in rows]
    write(tmp_path / "a.parquet", {"input_ids": rows, "tag": tags, "pair": pairs})
    fills = {"tag": 7, "pair": 0}
    batch = next(Loader(Source(tmp_path, fim=HALF), 32, 64, eos=EOS, extra_columns=fills).stream())
    tokens = np.asarray(batch.tokens)
    assert PREFIX in tokens
    assert np.array_equal(batch.extra["tag"], np.where(tokens >= 1000, -tokens, 7))
    assert np.array_equal(batch.extra["pair"], (tokens * (tokens >= 1000))[..., None] * [0.5, 1])


def test_sentinels_are_targets_beside_a_source_with_labels(tmp_path):
    write_folder(tmp_path / "code", first=1)
    chat = {"input_ids": [[5, 6]] * 9, "labels": [[-100, 6]] * 9, "loss_mask": [[0, 1]] * 9}
    write(tmp_path / "chat/a.parquet", chat)
    sources = {"code": Source(tmp_path / "code", 1, fim=HALF), "chat": Source(tmp_path / "chat", 1)}
    batch = next(Loader(sources, 32, 16).stream())
    tokens = np.asarray(batch.tokens)
    assert PREFIX in tokens
    assert np.array_equal(batch.labels, np.where(batch.mask & (tokens != 5), tokens, -100))


def test_a_shifted_label_is_the_next_token_in_the_row_or_none(tmp_path):
    needs.module("torch")
    from tokenlane.torch import Dataset

    write_folder(tmp_path, first=1)
    source = Source(tmp_path, fim=HALF)
    for item in itertools.islice(Dataset(source, 32, 8, eos=EOS, format="shifted"), 20):
        following = np.roll(item["input_ids"], -1, axis=1)
        following[:, -1] = 0
        assert np.array_equal(item["labels"], np.where(following, following, -100))
    full = Source(write(tmp_path / "a.parquet", documents([58], 1)), fim=ALWAYS)
    assert next(iter(Dataset(full, 32, 2)))["attention_mask"].all()


@pytest.mark.parametrize("packing", CUTTING)
def test_an_exclusion_changes_no_other_piece(tmp_path, packing):
    write(path := tmp_path / "a.parquet", documents(random_lengths(40, 9), 1))
    before = epoch_of(source := Source(path, fim=HALF), 32, packing=packing)
    loader = Loader(source, 32, 4, packing=packing, repeat=False)
    loader.exclude(documents=[(path, 5)])
    after = [piece for batch in loader for piece in pieces_of(batch)]
    assert after == [it for it in before if not 6000 <= max(it) < 7000] != before


@pytest.mark.parametrize("other", [None, ALWAYS])
def test_a_resume_with_another_is_a_change_of_course(tmp_path, other):
    write_folder(tmp_path, first=1)
    rows, state = run_job(Source(tmp_path, fim=HALF), 1, 3, seq_len=32, batch_size=4)
    loader = Loader(Source(tmp_path, fim=other), 32, 4)
    with pytest.raises(CheckpointError, match=r"fim of source 'default' was .*0\.5.*allow_changes"):
        loader.resume(state)
    loader.resume(state, allow_changes=True)
    assert {PREFIX in it for it in pieces_of(next(loader.stream())) if len(it) > 1} == {bool(other)}
    assert rows_of(loader.batch_at(1)) == rows[4:8]

    state = Loader(Source(tmp_path, fim=HALF), 32, 4, repeat=False).checkpoint()
    with pytest.raises(CheckpointError, match="the checkpoint has fim="):
        Loader(Source(tmp_path, fim=other), 32, 4, repeat=False).resume(state, allow_changes=True)


def test_a_dropped_source_keeps_its_rows_through_another_seq_len(tmp_path):
    rows = write_folder(tmp_path / "code", first=1)
    write_folder(tmp_path / "web", first=500)
    code, web = Source(tmp_path / "code", 1, max_epochs=1, fim=HALF), Source(tmp_path / "web", 1)
    state, given = None, []
    for sources, seq_len, steps in [
        ({"code": code}, 32, 5),
        ({}, 20, 3),
        ({"code": code}, 16, 200),
    ]:
        job = {"seq_len": seq_len, "batch_size": 4, "allow_changes": True}
        more, state = run_job({"web": web, **sources}, 1, steps, state, **job)
        given += [it for row in more for it in row if 1000 <= it < 500_000]
    assert sorted(given) == list(itertools.chain(*rows))


def test_recipes_flags_and_pickles_give_the_same_rows(tmp_path):
    write_folder(tmp_path / "data", first=1)
    arguments = {"rate": 0.9, "spm_rate": 0.1, **IDS}
    source = Source(tmp_path / "data", fim=FillInTheMiddle(**arguments))
    recipe = {"source": {"path": "data", "fim": arguments}, "seq_len": 32, "batch_size": 4}
    (tmp_path / "run.json").write_text(json.dumps(recipe))
    rows = take(loader := Loader(source, 32, 4), 3)
    assert take(Loader.from_recipe(tmp_path / "run.json"), 3) == rows
    assert take(Loader(pickle.loads(pickle.dumps(source)), 32, 4), 3) == rows

    (tmp_path / "saved").write_bytes(loader.checkpoint())
    flag = ",".join(f"{name}={it}" for name, it in arguments.items())
    sizes = ["--fim", flag, "--seq-len", 32, "--global-batch-size", 4]
    for flags in (sizes, ["--checkpoint", tmp_path / "saved"]):
        done = command("explain", tmp_path / "data", "--step", 1, "--json", *flags)
        assert json.loads(done.stdout) == [it._asdict() for it in loader.documents(1)]
    assert command("plan", tmp_path / "data", *sizes).returncode == 0


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"labels": [[-100, 2, 3]] * 4}, {}, "labels may mark prompts and answers"),
        ({"seq_lengths": [[1, 2]] * 4}, {}, "packed already, and have no room"),
        ({}, {"eos": PREFIX}, "991 begins or ends its documents"),
        ({}, {"seq_len": 3}, "no room in seq_len=3"),
        ({}, {"order": 1}, "order 1 has no fim"),
    ],
)
def test_what_it_would_spoil_is_refused(tmp_path, columns, settings, message):
    write(tmp_path / "a.parquet", {"input_ids": [[1, 2, 3]] * 4, **columns})
    with pytest.raises(ConfigError, match=message):
        Loader(Source(tmp_path, fim=HALF), **{"seq_len": 8, "batch_size": 2} | settings)


def test_what_gives_documents_as_they_are_stored_refuses_it(tmp_path):
    write_folder(tmp_path)
    with pytest.raises(ConfigError, match="and fim"):
        tokenlane.Documents(Source(tmp_path, fim=HALF))


def test_the_commands_count_the_room_for_sentinels(tmp_path):
    write(tmp_path / "a.parquet", documents([13, 13, 14], 1))
    flags = tmp_path, "--fim", "prefix=1,middle=2,suffix=3", "--seq-len", 16
    assert "37.5% with concat" in command("inspect", *flags).stdout
    assert "it has 14 tokens, more than 13" in command("verify", *flags).stdout


def test_a_saved_index_has_the_bins_and_a_lost_file_becomes_padding(tmp_path):
    write_folder(tmp_path / "data", first=1)
    source, index = Source(tmp_path / "data", fim=HALF), tmp_path / "run.index"
    before = epoch_of(source, 32)
    Loader(source, 32, 4).save_index(index)
    (lost := tmp_path / "data/part-1.parquet").unlink()
    loader = Loader(source, 32, 4, repeat=False, index=index, cache_dir=tmp_path / "empty")
    loader.exclude(files=[lost])
    kept = [it for it in before if not 31_000 <= max(it) < 38_000]
    assert [piece for batch in loader for piece in pieces_of(batch)] == kept != before


def test_packed_rows_that_samples_miss_stop_the_reading(tmp_path):
    columns = {"input_ids": [[1, 2, 3]] * 40, "position_ids": [[0, 1, 2]] * 39 + [[0, 0, 0]]}
    write(tmp_path / "a.parquet", columns)
    with pytest.raises(ConfigError, match="packed already, and have no room"):
        epoch_of(Source(tmp_path, fim=ALWAYS), 6)


@pytest.mark.parametrize(
    ("fim", "message"),
    [
        (IDS | {"rate": 50}, "rate is 50; give a share"),
        (IDS | {"spm_rate": float("nan")}, "spm_rate is nan"),
        (IDS | {"middle": PREFIX}, "three different ids"),
        (IDS | {"suffix": "<fim_suffix>"}, "suffix is"),
        ({"rate": 0.5}, "prefix, middle and suffix"),
        (True, "give a tokenlane.FillInTheMiddle"),
    ],
)
def test_wrong_arguments_are_refused(fim, message):
    with pytest.raises(ConfigError, match=message):
        Source("data", fim=fim)
