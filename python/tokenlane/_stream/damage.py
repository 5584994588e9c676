"""Keeping watch on the damage that `on_damage="pad"` goes past."""

from tokenlane import _core
from tokenlane._state.ledger import Lost
from tokenlane._stream.token_run import TokenRun
from tokenlane._support.warn import warn
from tokenlane.errors import DataError

MAX_DAMAGED = 100


def lost_in(packed: _core.TokenBatch, run: TokenRun) -> list[dict[str, Lost]]:
    """The batch's excluded and damaged tokens, by source."""
    losses = packed.losses()
    return [{run.names[it]: Lost(0, n) if damage else Lost(n)} for it, _, _, n, damage in losses]


class Damage:
    """The damaged row groups that one rank has met."""

    def __init__(self) -> None:
        self._met: set[tuple[str, int, int]] = set()

    def meet(self, packed: _core.TokenBatch, run: TokenRun) -> None:
        """Raises DataError past the limit."""
        for source, file, row_group, _, damage in packed.losses():
            place = run.records[run.names[source]].fingerprint.digest, file, row_group
            if not damage or place in self._met:
                continue
            if len(self._met) == MAX_DAMAGED:
                raise DataError(
                    f"{damage} This rank has padded {MAX_DAMAGED} damaged row groups already, so "
                    "more is wrong than a few pages. Find them all with `tokenlane verify`, and "
                    "restore or exclude() them."
                )
            self._met.add(place)
            warn(f'{damage} With on_damage="pad", what cannot be read becomes padding.')
