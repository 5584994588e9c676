"""Order 1 holds out evenly spaced documents, of each source by itself."""

from fractions import Fraction

import pytest
import ring_model

from making import documents, pieces_of, write
from tokenlane import Documents, Loader, Source
from tokenlane._selection import chooser


@pytest.mark.parametrize("edge_tokens", [2**40, 0], ids=["by row", "by range"])
@pytest.mark.parametrize("share", ["0.01", "0.1", "0.9"])
def test_it_has_its_own_rule_and_shares_nothing(tmp_path, monkeypatch, edge_tokens, share):
    monkeypatch.setattr(chooser, "_EDGE_TOKENS", edge_tokens)
    rows = documents([2, 2, 0] * 100)
    for number in range(2):
        write(tmp_path / f"{number}.parquet", rows[150 * number :][:150])
    source, full = Source(tmp_path, holdout=float(share)), list(filter(None, rows))
    held = [full[it] for it in ring_model.held_out(200, Fraction(share))]
    assert [it.tolist() for it in Documents(source.held_out(), order=1)] == held
    loader = Loader({"a": source, "b": tmp_path}, 2, 4, packing="rows", repeat=False, order=1)
    trained = [it for it in full if it not in held]
    assert sorted(it for batch in loader for it in pieces_of(batch)) == sorted(full + trained)
