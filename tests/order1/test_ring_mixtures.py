"""In order 1 a lane owns a stream in every source, and the weights hold in each round of lanes."""

import itertools

import numpy as np
import pytest

from making import documents, run_job, take, write
from tokenlane import Loader, Source, TokenlaneWarning

FIRST = {"short": 0, "long": 1000, "tiny": 2000}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    lengths = {"short": [9, 11] * 300, "long": [1000] * 12, "tiny": [3]}
    return {
        name: write(folder / f"{name}.parquet", documents(it, FIRST[name]), row_group_size=50)
        for name, it in lengths.items()
    }


def mixture(data, **weights):
    return {name: Source(data[name], weight) for name, weight in weights.items()}


def test_a_round_is_within_one_sequence_of_the_weights(data):
    weights = {"short": 0.63, "long": 0.3, "tiny": 0.07}
    loader = Loader(mixture(data, **weights), 2, 64, order=1, lanes=64)
    rounds = [batch.sources for batch in itertools.islice(loader.stream(), 100)]
    for name, weight in weights.items():
        assert np.abs([it.count(name) - 64 * weight for it in rounds]).max() < 1


def lanes_of(rows, name):
    return [
        [token for row in rows[lane::4] for token in row if token // 10**6 * 1000 == FIRST[name]]
        for lane in range(4)
    ]


def test_longer_rows_go_on_at_each_lanes_next_token_and_need_no_partly_read(data):
    rows, state = run_job(mixture(data, short=1), 2, 7, seq_len=8, batch_size=2, order=1, lanes=4)
    for weights in [{"short": 1, "long": 2}, {"long": 1}, {"short": 3, "long": 1}]:
        more, state = run_job(
            mixture(data, **weights), 1, 20, state, True, seq_len=16, batch_size=2
        )
        rows += more
    for name in ("short", "long"):
        alone = take(Loader({name: data[name]}, 8, 4, order=1, lanes=4), 99)
        for found, expected in zip(lanes_of(rows, name), lanes_of(alone, name), strict=True):
            assert found == expected[: len(found)] != []


def test_a_lookahead_is_the_next_token_of_the_same_lane_and_source(data):
    loader, last = (
        Loader(mixture(data, short=2, long=1), 8, 3, order=1, lanes=3, lookahead=True),
        {},
    )
    for number, row in enumerate(take(loader, 400)):
        place = number % 3, row[0] // 10**6
        assert last.get(place, row[0]) == row[0]
        last[place] = row[8]


@pytest.mark.parametrize("lanes", [None, "auto", 256])
def test_a_source_that_stops_short_is_named_whoever_picks_the_lanes(data, lanes):
    sources = {"long": Source(data["long"], 0.9), "tiny": Source(data["tiny"], 0.1, max_epochs=1)}
    with pytest.warns(TokenlaneWarning, match="source 'tiny' stops after 0.00 of its max_epochs=1"):
        Loader(sources, 16, 8, order=1, lanes=lanes)
