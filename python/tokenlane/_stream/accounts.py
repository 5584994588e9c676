"""What became of the tokens that a run's order has dealt out."""

from collections import Counter
from typing import NamedTuple

from tokenlane._state.ledger import Lost, added_up
from tokenlane._stream.course import Course
from tokenlane.checkpoint import Checkpoint


class Account(NamedTuple):
    trained: int
    skipped: int
    excluded: int
    damaged: int


def accounts_of(course: Course, saved: Checkpoint) -> dict[str, Account]:
    """By source. Rows and bins count as holding their source's mean, so "concat" alone is exact."""

    def tokens_before(step: int) -> Counter[str]:
        taken = zip(course.names, course.units_taken(min(step, saved.step)), strict=True)
        sizes = saved.sources
        return Counter({name: it * sizes[name].tokens // sizes[name].units for name, it in taken})

    skipped: Counter[str] = Counter()
    for steps in saved.skipped:
        skipped += tokens_before(steps.stop) - tokens_before(steps.start)
    dealt, lost = tokens_before(saved.step), added_up(saved.lost.values())
    return {
        name: Account(max(dealt[name] - skipped[name] - sum(it), 0), skipped[name], *it)
        for name in course.names
        for it in [lost.get(name, Lost())]
    }
