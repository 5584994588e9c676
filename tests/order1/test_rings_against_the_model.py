"""In order 1: one stream, whatever the ranks, batch sizes, budgets, resumes and changes."""

import itertools

import pytest
import ring_model as model
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
from making import WASTEFUL, pieces_of, quiet_loader, rows_of, run_job
from tokenlane import Source

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)

ORDERS = strategies.order_settings.map(lambda it: it | {"order": 1})


@settings(max_examples=150)
@given(st.data(), strategies.datasets, ORDERS, strategies.packings)
def test_a_chain_of_resumes_gives_the_models_stream(
    tmp_path_factory, data, dataset, order, packing
):
    folder = tmp_path_factory.mktemp("data")
    seq_len = data.draw(strategies.seq_lens(packing))
    expected = model.Model({"default": dataset.write(folder)}, seq_len, packing=packing, **order)
    state = None
    for _ in range(3):
        ranks, batch_size, steps = (data.draw(st.integers(*it)) for it in [(1, 3), (1, 5), (0, 9)])
        job = {"seq_len": seq_len, "batch_size": batch_size, "packing": packing, **order}
        rows, state = run_job(folder, ranks, steps, state, **job, **data.draw(strategies.resources))
        assert rows == expected.take(ranks * batch_size * steps, seq_len)


@settings(max_examples=80)
@given(st.data(), ORDERS, strategies.packings)
def test_a_chain_of_changes_gives_the_models_stream(tmp_path_factory, data, order, packing):
    folders = {name: tmp_path_factory.mktemp("data") for name in ("web", "code", "é")}
    groups = {
        name: data.draw(strategies.datasets).write(folder, first=100 * number)
        for number, (name, folder) in enumerate(folders.items())
    }
    weighted = st.dictionaries(st.sampled_from(list(folders)), st.sampled_from([0, 0.1, 0.7, 3]))
    state = expected = seq_len = None
    history = []
    for _ in range(4):
        if packing != "best_fit" or seq_len is None:
            seq_len = data.draw(strategies.seq_lens(packing))
        weights = data.draw(weighted.filter(lambda it: any(it.values())))
        ranks, batch_size, steps = (data.draw(st.integers(1, most)) for most in (3, 4, 6))
        expected = expected or model.Model(groups, seq_len, packing=packing, **order)
        sources = {name: Source(folders[name], weight) for name, weight in weights.items()}
        job = {"seq_len": seq_len, "batch_size": batch_size, "packing": packing, **order}
        rows, state = run_job(sources, ranks, steps, state, allow_changes=True, **job)
        assert rows == expected.take(ranks * batch_size * steps, seq_len, weights)
        history += model.cut_evenly(rows, steps)

    with quiet_loader({name: Source(it, 1) for name, it in folders.items()}, **job) as loader:
        loader.resume(state, allow_changes=True)
        for step in data.draw(st.sets(st.integers(0, len(history) - 1), min_size=1, max_size=3)):
            assert rows_of(loader.batch_at(step, world_size=1)) == history[step]


@given(strategies.datasets, ORDERS, st.integers(1, 24), st.integers(1, 5))
def test_each_epoch_holds_each_token_once(tmp_path_factory, dataset, order, seq_len, batch_size):
    folder = tmp_path_factory.mktemp("data")
    rows = [row for group in dataset.write(folder) for row in group if row]
    stored = sorted([*itertools.chain(*rows), *[order["eos"]] * (len(rows) * bool(order["eos"]))])
    with quiet_loader(folder, seq_len=seq_len, batch_size=batch_size, **order) as loader:
        assert loader.num_tokens == len(stored)
        tokens = (token for batch in loader.stream() for row in rows_of(batch) for token in row)
        for _ in range(3):
            assert sorted(itertools.islice(tokens, len(stored))) == stored


@given(st.integers(1, 20), st.integers(1, 6), st.integers(1, 7))
def test_ranks_get_the_models_share(small, lanes, ranks, batch_size):
    size = ranks * batch_size
    for rank in range(ranks):
        job = {"order": 1, "lanes": lanes, "rank": rank, "world_size": ranks}
        with quiet_loader(small.folder, seq_len=4, batch_size=batch_size, **job) as loader:
            for step, batch in zip(range(5), loader.stream(), strict=False):
                sequences = range(step * size, (step + 1) * size)
                assert batch.sequence_ids.tolist() == model.deal(sequences, lanes, rank, ranks)


@settings(max_examples=80)
@given(st.data(), strategies.datasets, ORDERS, strategies.packings)
def test_boundaries_and_origins_do_not_depend_on_the_budget(
    tmp_path_factory, data, dataset, order, packing
):
    folder = tmp_path_factory.mktemp("data")
    groups = dataset.write(folder)
    files = {f"{n // 2}.parquet": [*itertools.chain(*groups[n : n + 2])] for n in range(0, 6, 2)}
    job = {"seq_len": data.draw(strategies.seq_lens(packing)), "packing": packing, **order}
    job["lookahead"] = packing == "concat" and data.draw(st.booleans())
    with quiet_loader(folder, batch_size=3, memory_budget=2500, **job) as tight:
        roomy = quiet_loader(folder, batch_size=3, **job)
        for batch, other in itertools.islice(zip(tight.stream(), roomy.stream(), strict=True), 8):
            stored = [
                [*files[it.file.rpartition("/")[2]][it.row], order["eos"]][it.start : it.end]
                for it in tight.documents(batch.step)
            ]
            assert pieces_of(batch) == pieces_of(other) == stored


@given(st.data(), strategies.datasets, ORDERS, strategies.packings)
def test_find_gives_the_steps_whose_documents_hold_the_row(
    tmp_path_factory, data, dataset, order, packing
):
    folder = tmp_path_factory.mktemp("data")
    rows = sum(map(len, dataset.write(folder)[:2]))
    seq_len = data.draw(strategies.seq_lens(packing))
    order |= {"packing": packing, "lookahead": packing == "concat" and data.draw(st.booleans())}
    with quiet_loader(folder, seq_len=seq_len, batch_size=4, **order) as loader:
        seen = [{(it.file, it.row) for it in loader.documents(step)} for step in range(12)]
        for row in range(rows):
            steps = [n for n, it in enumerate(seen) if (str(folder / "0.parquet"), row) in it]
            assert loader.find("0.parquet", row, before=12) == steps
