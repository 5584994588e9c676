"""Which rows a holdout takes, in plain Python."""

import itertools
from fractions import Fraction

import model
from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._storage.access import Access


def rows_held_out(rows, size, content_hash, share):
    """The rule, as docs/formats.md has it."""
    key = model.state_of([size, content_hash])
    runs = min(rows, 2**14)
    order = sorted(range(runs), key=lambda run: model.mix((key + (run + 1) * model.GAMMA) % 2**64))
    in_order = (row for it in order for row in range(rows * it // runs, rows * (it + 1) // runs))
    return sorted(
        itertools.islice(in_order, int(rows * Fraction(str(share)) + Fraction(key, 2**64)))
    )


def held_out_of(path, share):
    """The rows of one file that the rule holds out."""
    (file,) = Catalog(
        Access(path.parent / ".cache", None), [str(path)], [(None, _core.Role.TOKENS)]
    ).files
    return rows_held_out(file.rows, file.info.size, file.content_hash, share)
