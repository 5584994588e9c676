"""Runs that were stored in order 2. These files pin the order: never write them again."""

import itertools
import json
from pathlib import Path

import pytest

from making import WASTEFUL, rows_of
from tokenlane import FillInTheMiddle, Loader, Source, TableLoader

FIXTURES = Path(__file__).parent.parent / "fixtures"
FOLDER, WEB, CODE = FIXTURES / "order2", FIXTURES / "tokens/web", FIXTURES / "tokens/code"
BOTH = {"web": WEB, "code": CODE}
SMALL = {"block_tokens": 40}  # So that there are several stretches and lanes.
FIM = FillInTheMiddle(0.7, prefix=991, middle=992, suffix=993)
# Each run is a list of loaders. Each took a few steps and handed its checkpoint to the next.
RUNS = {
    "defaults": [(WEB, {})],
    "concat": [(WEB, {"lanes": 5, "seed": 2**63 + 1, "eos": 999, "visits": 3, **SMALL})],
    "unshuffled": [(WEB, {"shuffle": False})],
    "best_fit": [(WEB, {"packing": "best_fit", "piece_multiple": 4, "block_tokens": 150})],
    "rows": [(WEB, {"packing": "rows", "truncate": True, "visits": 1, **SMALL})],
    "single_pass": [(BOTH, {"repeat": False, **SMALL})],
    "capped": [
        ({"web": Source(WEB, {0: 1, 200: 3}), "code": Source(CODE, 5, max_epochs=1)}, SMALL)
    ],
    "whole_epochs": [(BOTH, {"whole_epochs": True, **SMALL})],
    "epoch_of": [({"web": Source(WEB, 1), "code": Source(CODE, 4)}, {"epoch_of": "code", **SMALL})],
    "holdout": [(Source(WEB, holdout=0.2), SMALL)],
    "max_documents": [
        (WEB, {"max_documents": 3, "seq_len": 40}),
        (WEB, {"max_documents": 2, "seq_len": 40}),
    ],
    "fim": [
        ({"web": Source(WEB, 1), "code": Source(CODE, 3, fim=FIM)}, {"eos": 999, "seq_len": it})
        for it in (19, 12)
    ],
    "changed": [(WEB, {"seq_len": 5, **SMALL}), (WEB, {"seq_len": 19}), (WEB, {})],
}

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)


def open_loader(source, settings, **ranks):
    return Loader(source, **{"seq_len": 12, "batch_size": 4, **settings, **ranks})


def following(name, state):
    """The next three batches of rank 1 of 3."""
    loader = open_loader(*RUNS[name][-1], rank=1, world_size=3)
    loader.resume(state)
    return [
        [batch.sequence_ids.tolist(), batch.cu_seqlens.tolist(), rows_of(batch)]
        for batch in itertools.islice(loader.stream(), 3)
    ]


def following_rows(state):
    loader = TableLoader(FIXTURES / "table/data", ["id"], 3, rank=1, world_size=2)
    loader.resume(state)
    return [it["id"].tolist() for it in itertools.islice(loader.stream(), 12)]


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_checkpoint_resumes_with_the_same_tokens(name):
    expected = json.loads((FOLDER / f"{name}.batches.json").read_text())
    assert following(name, (FOLDER / f"{name}.checkpoint").read_bytes()) == expected


def test_a_tables_checkpoint_resumes_with_the_same_rows():
    expected = json.loads((FOLDER / "table.batches.json").read_text())
    assert following_rows((FOLDER / "table.checkpoint").read_bytes()) == expected
