"""An id that ends a document inside a stored one."""

import pytest

import making
import tokenlane

EOS, EOD = 1, 2
FIM = tokenlane.FillInTheMiddle(1.0, prefix=91, middle=92, suffix=93)


def test_fim_moves_nothing_across_an_eos_or_an_eod(tmp_path):
    text = list(range(10, 20))
    making.write(tmp_path / "a.parquet", [[*text, EOS], [*text, EOD, 7, 8, EOS]] * 40)
    source = tokenlane.Source(tmp_path, fim=FIM)
    loader = tokenlane.Loader(source, 64, 2, packing="best_fit", eod=EOD, repeat=False)
    pieces = [it for batch in loader for it in making.pieces_of(batch)]
    filled = [it for it in pieces if it != [7, 8, EOS]]
    assert (len(pieces), [it[-1] for it in filled].count(EOD)) == (120, 40)
    assert all(sorted(it[:-1]) == [*text, 91, 92, 93] for it in filled)


def test_piece_multiple_is_refused_before_the_first_batch(small):
    with pytest.raises(tokenlane.ConfigError, match="Leave out piece_multiple or eod"):
        tokenlane.Loader(small.folder, 8, 2, packing="best_fit", piece_multiple=2, eod=EOD)
