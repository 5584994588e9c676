"""Chains of changes, on other numbers of ranks, against an oracle that counts each token."""

import os
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from changing.counting import EOS, Corpus, epoch_of, run, seen_of, tokens_of
from loading.fim_model import IDS
from making import WASTEFUL, quiet_loader
from tokenlane import FillInTheMiddle, Source
from tokenlane.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)

FIM = FillInTheMiddle(**IDS)
OF_A_SOURCE = {
    "files": [(0, 1), (0, 1, 2), (1, 2), (0, 2, 3), (0, 1, 2, 3)],
    "where": [None, None, "score >= 2", "score < 3", "_tokens > 20"],
    "without": [None, None, pa.table({"id": [3, 4, 1007, 2001, 2030]})],
    "times": [
        None,
        None,
        None,
        2,
        "case when score >= 4 then 6 when score >= 2 then 1 else 0.5 end",
    ],
    "fraction": [None, None, None, 0.4, 0.7],
}
OF_THE_LOADER = {
    "seq_len": [8, 13, 32, 80],
    "packing": ["concat", "concat", "best_fit", "rows"],
    "visits": [1, 3, 4],
    "lanes": [1, 3, 8],
    "block_tokens": [100, 100, 350],
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("data"))


def chain_of(rng):
    """Each link changes one to three settings."""
    everything = OF_A_SOURCE | OF_THE_LOADER
    now = {name: rng.choice(values) for name, values in everything.items()}
    for _ in range(rng.randint(3, 6)):
        yield now | ({"seq_len": 80} if now["packing"] == "rows" else {})
        now = now | {
            it: rng.choice(everything[it]) for it in rng.sample(list(everything), rng.randint(1, 3))
        }


class Oracle:
    """It holds each token to the rule: an epoch has what is chosen now, less what it has given."""

    def __init__(self, corpus):
        self.corpus, self.given, self.repeats = corpus, Counter(), 0
        self.ended = Counter()

    def change(self, chosen):
        self.chosen = chosen
        self.left = chosen - self.given

    def again_whole(self, longer_than, has_eos):
        before = self.left.total()
        for tokens in self.corpus.documents.values():
            if len(tokens) + has_eos > longer_than and self.chosen[tokens[0]]:
                least = min(self.given[it] for it in tokens)
                for it in tokens:
                    self.given[it] = least
        self.left = self.chosen - self.given
        self.repeats = self.left.total() - before

    def take(self, tokens):
        self.go_on()
        for token in tokens:
            assert self.left[token] > 0, f"{token} is repeated, or comes before its epoch"
            self.given[token] += 1
            self.left[token] -= 1
            if not self.left[token]:
                del self.left[token]
            self.go_on()

    def go_on(self):
        if not self.left:
            self.ended, self.given, self.left = self.given, Counter(), self.chosen.copy()


@pytest.mark.parametrize("whole_epochs", [False, True])
@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAINS", 18))))
def test_no_token_is_lost_or_repeated_and_each_is_accounted_for(
    corpus, seed, whole_epochs, tmp_path, monkeypatch
):
    monkeypatch.setattr("tokenlane._run.seen._ROWS_AT_ONCE", 7 + seed)
    rng, oracle, state, sequences = random.Random(seed), Oracle(corpus), None, []
    fixed = {"eos": rng.choice([None, EOS]), "shuffle": seed % 8 != 7, "cache_dir": tmp_path}
    holdout, choice = (
        rng.choice([None, 0.2]),
        "rest" if fixed["eos"] == EOS else rng.choice(["rest", "whole"]),
    )
    other = {"other": Source(corpus.paths[3], 1, where="id < 3005")} if seed % 3 == 0 else {}
    fills = random.Random(seed)
    for link in chain_of(rng):
        own = {name: link[name] for name in OF_A_SOURCE if name != "files"}
        paths = [corpus.paths[it] for it in link["files"] if it != 3 or not other]
        own["fim"] = fills.choice([None, FIM, FIM]) if seed % 4 > 1 else None
        source = Source(paths, 3 if other else None, holdout=holdout, **own)
        settings = fixed | {name: link[name] for name in OF_THE_LOADER}
        settings["global_batch_size"] = rng.choice([6, 12])
        if link["packing"] == "best_fit" and seed % 2:
            settings["max_documents"] = 1 + (len(sequences) + seed) % 3
        if whole_epochs:
            named = rng.choice([["default"], ["other"], ["default", "other"]])
            settings |= {"epoch_of": named} if other else {"whole_epochs": True}
        sources, steps = {"default": source, **other}, rng.choice([0, 1, 2, 3, 5, 9, 25])
        more, state = run(sources, rng.choice([1, 2, 3]), steps, state, choice, **settings)

        since = Checkpoint.from_bytes(state).sources["default"].since
        is_new = since and since.sequence == len(sequences)
        if whole_epochs and other and is_new and since.left is not None and not oracle.given:
            oracle.given = oracle.ended  # It waited for the other source to end the epoch.
        oracle.change(epoch_of(source, cache_dir=tmp_path))
        if is_new and since.whole_over:
            oracle.again_whole(since.whole_over, False)
            assert (since.repeats or 0) == oracle.repeats or not steps or not oracle.repeats
        oracle.take(tokens_of(more))
        sequences += more

    loader = quiet_loader(sources, **settings)
    loader.resume(state)
    assert seen_of(loader, "default") == corpus.seen(tokens_of(sequences))
    for step, _, row in rng.sample(sequences, min(len(sequences), 4)):
        batch = loader.batch_at(step, world_size=1)
        rows = [
            it[mask].tolist() for it, mask in zip(np.asarray(batch.tokens), batch.mask, strict=True)
        ]
        assert rows == [it for at, _, it in sequences if at == step]
        for place in list(corpus.seen(row))[:1]:
            held = {at for at, _, it in sequences if place in corpus.seen(it)}
            found = set(loader.find(*place))
            assert held <= found and (found == held or fixed["eos"] == EOS)
    # The run goes on through two epochs with no change.
    more, _ = run(sources, 1, 2 * len(loader) // 3 + 1, state, **settings)
    oracle.take(tokens_of(more))
