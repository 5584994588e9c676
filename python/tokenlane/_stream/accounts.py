"""What became of the tokens that a run's order has dealt out."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tokenlane._state.ledger import Counts, Lost, added_up
from tokenlane._stream.course import Course


class Account(NamedTuple):
    trained: int
    skipped: int
    excluded: int
    damaged: int


def accounts_of(
    course: Course, step: int, skipped_steps: Iterable[range], counts: Counts
) -> dict[str, Account]:
    """By source. Rows and bins count as holding their source's mean, so "concat" alone is exact."""

    def tokens_in(units: list[int]) -> Counter[str]:
        taken = zip(course.names, units, course.records, strict=True)
        return Counter({name: it * of.tokens // of.units for name, it, of in taken})

    skipped: Counter[str] = Counter()
    for steps in (it for it in skipped_steps if it.start < step):
        before, after = (course.units_at_edge(min(it, step)) for it in (steps.start, steps.stop))
        skipped += tokens_in(after) - tokens_in(before)
    dealt, lost = tokens_in(course.units_taken(step)), added_up(counts.values())
    return {
        name: Account(max(dealt[name] - skipped[name] - sum(it), 0), skipped[name], *it)
        for name in course.names
        for it in [lost.get(name, Lost())]
    }
