"""One stream, whatever the ranks, batch sizes, threads, budgets, resumes and changes."""

import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import model
import strategies
from making import WASTEFUL, documents, pieces_of, quiet_loader, rows_of, run_job, write
from tokenlane import Source
from tokenlane.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)

NAMES = ("web", "code", "é")
CHANGING = {"allow_changes": True, "partly_read": "rest"}


def lanes_in(state):
    return {name: it.lanes for name, it in Checkpoint.from_bytes(state).sources.items()}


def model_of(files, seq_len, lanes, order):
    return model.Model(files, seq_len, lanes, **{k: it for k, it in order.items() if k != "lanes"})


def write_sources(data, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("data") for name in NAMES}
    files = {
        name: data.draw(strategies.datasets).write_files(folder, first=100 * number + 1)
        for number, (name, folder) in enumerate(folders.items())
    }
    return folders, files


def stored_tokens(files, eos):
    rows = [row for file in files for group in file for row in group if row]
    return Counter([*itertools.chain(*rows), *[eos] * (len(rows) * bool(eos))])


@settings(max_examples=150)
@given(st.data(), strategies.datasets, strategies.orders, strategies.packings)
def test_a_chain_of_resumes_gives_the_models_stream(
    tmp_path_factory, data, dataset, order, packing
):
    folder, order = tmp_path_factory.mktemp("data"), order | {"packing": packing}
    files, seq_len = (
        {"default": dataset.write_files(folder)},
        data.draw(strategies.seq_lens(packing)),
    )
    state = expected = None
    for _ in range(3):
        ranks, batch_size, steps = (data.draw(st.integers(*it)) for it in [(1, 3), (1, 5), (0, 9)])
        job = {"seq_len": seq_len, "batch_size": batch_size, **order}
        job["lookahead"] = ahead = packing == "concat" and data.draw(st.booleans())
        rows, state = run_job(folder, ranks, steps, state, **job, **data.draw(strategies.resources))
        expected = expected or model_of(files, seq_len, lanes_in(state), order)
        wanted = expected.rows(ranks * batch_size * steps, seq_len)
        assert rows == [model.padded(it, seq_len, ahead) for it in wanted]


@settings(max_examples=120)
@given(st.data(), strategies.orders, strategies.packings)
def test_a_chain_of_changes_gives_the_models_stream(tmp_path_factory, data, order, packing):
    (folders, files), order = write_sources(data, tmp_path_factory), order | {"packing": packing}
    weighted = st.dictionaries(st.sampled_from(NAMES), st.sampled_from([0, 0.1, 0.7, 3]))
    state = expected = seq_len = None
    history = []
    for _ in range(5):
        if packing != "best_fit" or seq_len is None:
            seq_len = data.draw(strategies.seq_lens(packing))
        weights = data.draw(weighted.filter(lambda it: any(it.values())))
        endless = max(weights, key=weights.get)
        caps = data.draw(st.dictionaries(st.sampled_from(list(weights)), st.integers(1, 2)))
        caps.pop(endless, None)
        ranks, batch_size, steps = (data.draw(st.integers(1, most)) for most in (3, 4, 4))
        sources = {n: Source(folders[n], it, max_epochs=caps.get(n)) for n, it in weights.items()}
        job = {"seq_len": seq_len, "batch_size": batch_size, **order}
        resources = data.draw(strategies.resources)
        rows, state = run_job(sources, ranks, steps, state, **CHANGING, **job, **resources)
        expected = expected or model_of(files, seq_len, {}, order)
        expected.lanes = lanes_in(state)
        assert rows == expected.take(ranks * batch_size * steps, seq_len, weights, caps)
        history += model.cut_evenly(rows, steps)

    with quiet_loader({name: Source(it, 1) for name, it in folders.items()}, **job) as loader:
        loader.resume(state, **CHANGING)
        for step in data.draw(st.sets(st.integers(0, len(history) - 1), min_size=1, max_size=3)):
            assert rows_of(loader.batch_at(step, world_size=1)) == history[step]


@settings(max_examples=60)
@given(st.data(), strategies.orders, strategies.packings)
def test_whole_epochs_are_the_models(tmp_path_factory, data, order, packing):
    (folders, files), order = write_sources(data, tmp_path_factory), order | {"packing": packing}
    seq_len, batch_size = data.draw(strategies.seq_lens(packing)), data.draw(st.integers(1, 9))
    caps = data.draw(st.dictionaries(st.sampled_from(NAMES[1:]), st.integers(1, 2)))
    kind = data.draw(
        st.sampled_from([{"whole_epochs": True}, {"epoch_of": "web"}, {"repeat": False}])
    )
    weights = dict(zip(NAMES, (4, 1, 3), strict=True)) if "epoch_of" in kind else {}
    sources = {n: Source(it, weights.get(n), max_epochs=caps.get(n)) for n, it in folders.items()}
    with quiet_loader(sources, seq_len=seq_len, batch_size=batch_size, **kind, **order) as loader:
        expected = model_of(files, seq_len, lanes_in(loader.checkpoint()), order)
        rows = -(-len(expected.sources["web"].whole) // (seq_len if packing == "concat" else 1))
        on_top = {name: max(round(rows * weights[name] / 4), 1) for name in list(weights)[1:]}
        for epoch in range(1 if "repeat" in kind else 3):
            rules = {"in_turn": "repeat" in kind, "on_top": on_top, "max_epochs": caps}
            wanted = [
                model.padded(it, seq_len) for it in expected.whole_epoch(epoch, seq_len, **rules)
            ]
            filler = [[0] * seq_len] * (-len(wanted) % batch_size)
            assert [row for batch in loader for row in rows_of(batch)] == wanted + filler


@given(st.data(), strategies.datasets, strategies.orders)
def test_each_epoch_holds_each_token_once_through_changes_of_seq_len(
    tmp_path_factory, data, dataset, order
):
    folder, state, tokens = tmp_path_factory.mktemp("data"), None, []
    stored = stored_tokens(dataset.write_files(folder), order["eos"])
    while len(tokens) < 3 * stored.total():
        job = {"seq_len": data.draw(st.integers(1, 24)), "batch_size": 3, **order}
        steps = data.draw(st.integers(1, 2 + stored.total() // job["seq_len"] // 4))
        rows, state = run_job(folder, 1, steps, state, **CHANGING, **job)
        tokens += itertools.chain(*rows)
    for epoch in itertools.batched(tokens[: 3 * stored.total()], stored.total()):
        assert Counter(epoch) == stored


@given(st.data(), strategies.orders, st.integers(1, 60), st.integers(1, 9))
def test_each_token_comes_exactly_max_epochs_times(tmp_path_factory, data, order, seq_len, size):
    folders, files = write_sources(data, tmp_path_factory)
    caps = {name: data.draw(st.integers(1, 3)) for name in NAMES}
    sources = {
        name: Source(it, data.draw(st.sampled_from([1e-6, 1, 3])), max_epochs=caps[name])
        for name, it in folders.items()
    }
    with quiet_loader(sources, seq_len=seq_len, batch_size=size, **order) as loader:
        batches = list(loader.stream())
        assert loader.stats.epochs == caps
    found = Counter(token for it in batches for piece in pieces_of(it) for token in piece)
    wanted = [stored_tokens(files[name], order["eos"]) for name in NAMES for _ in range(caps[name])]
    assert found == sum(wanted, Counter())
    assert batches[-1].lengths.any()


@given(st.data(), strategies.orders, st.integers(1, 6), st.integers(1, 7))
def test_ranks_get_the_models_share(tmp_path_factory, data, order, ranks, batch_size):
    (folders, files), size = write_sources(data, tmp_path_factory), ranks * batch_size
    for rank in range(ranks):
        job = {"rank": rank, "world_size": ranks, **order}
        with quiet_loader(folders, seq_len=4, batch_size=batch_size, **job) as loader:
            expected = model_of(files, 4, lanes_in(loader.checkpoint()), order)
            for step, batch in zip(range(5), loader.stream(), strict=False):
                places = model.deal(expected.rows(size, 4), rank, ranks)
                assert (batch.sequence_ids - step * size).tolist() == places


def changed_loader(data, folder, job):
    """Maybe in the rest of an epoch that began with another `seq_len`."""
    loader = quiet_loader(folder, **job)
    if job["packing"] == "concat" and data.draw(st.booleans()):
        earlier = job | {"seq_len": data.draw(st.integers(1, 9))}
        loader.resume(run_job(folder, 1, 2, **earlier)[1], **CHANGING)
    return loader


@settings(max_examples=80)
@given(st.data(), strategies.datasets, strategies.orders, strategies.packings)
def test_pieces_are_runs_of_one_document_whatever_the_budget(
    tmp_path_factory, data, dataset, order, packing
):
    folder = tmp_path_factory.mktemp("data")
    files = [list(itertools.chain(*it)) for it in dataset.write_files(folder)]
    job = {"seq_len": data.draw(strategies.seq_lens(packing)), "packing": packing, **order}
    job |= {"lookahead": packing == "concat" and data.draw(st.booleans()), "batch_size": 3}
    with changed_loader(data, folder, job) as roomy:
        tight = quiet_loader(folder, memory_budget=2500, **job)
        tight.resume(roomy.checkpoint())
        for batch, other in itertools.islice(zip(tight.stream(), roomy.stream(), strict=True), 8):
            origins = tight.documents(batch.step)
            stored = [
                [*files[int(it.file[-9])][it.row], order["eos"]][it.start : it.end]
                for it in origins
            ]
            assert pieces_of(batch) == pieces_of(other) == stored
            for one, later in itertools.pairwise(origins) if packing == "concat" else ():
                assert (*one[:4], one.end) != later[:5]  # No edge of a block shows.


@given(st.data(), strategies.datasets, strategies.orders, strategies.packings)
def test_find_gives_the_steps_whose_documents_hold_the_row(
    tmp_path_factory, data, dataset, order, packing
):
    folder = tmp_path_factory.mktemp("data")
    rows = sum(map(len, dataset.write_files(folder)[0]))
    job = {"seq_len": data.draw(strategies.seq_lens(packing)), "packing": packing, **order}
    job |= {"lookahead": packing == "concat" and data.draw(st.booleans()), "batch_size": 4}
    with changed_loader(data, folder, job) as loader:
        seen = [{(it.file, it.row) for it in loader.documents(step)} for step in range(12)]
        for row, before in itertools.product(range(rows), (1, 3, 7, 12)):
            steps = [n for n in range(before) if (str(folder / "0.parquet"), row) in seen[n]]
            assert loader.find("0.parquet", row, before=before) == steps


def test_find_knows_of_a_lookahead_into_an_epoch_that_has_not_begun(tmp_path):
    path = write(tmp_path / "a.parquet", documents([8] * 50))
    with quiet_loader(path, seq_len=4, batch_size=1, lookahead=True) as loader:
        steps = [n for n in range(100) if 0 in (it.row for it in loader.documents(n))]
        assert len(steps) == 3
        for count, step in enumerate(steps, 1):
            assert loader.find(path, 0, before=step + 1) == steps[:count]
