"""What a run has left out on its way: exclusions, skipped steps, and the tokens that were lost."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

MAX_EXCLUDED = 100_000
_STEPS_RECALLED = 4096


@dataclass(frozen=True)
class Exclusion:
    """What batches leave out from `step` on. Files go by their numbers in storage order."""

    step: int
    dataset: str  # Its fingerprint's digest. Sources with the same files share their exclusions.
    files: frozenset[int] = frozenset()
    row_groups: frozenset[tuple[int, int]] = frozenset()
    documents: frozenset[tuple[int, int]] = frozenset()

    @property
    def last_file(self) -> int:
        return max([*self.files, *(file for file, _ in self.row_groups | self.documents)])

    def __len__(self) -> int:
        return len(self.files) + len(self.row_groups) + len(self.documents)

    def __or__(self, other: Self) -> Self:
        return replace(
            self,
            files=self.files | other.files,
            row_groups=self.row_groups | other.row_groups,
            documents=self.documents | other.documents,
        )

    def __sub__(self, other: Self) -> Self:
        return replace(
            self,
            files=self.files - other.files,
            row_groups=self.row_groups - other.row_groups,
            documents=self.documents - other.documents,
        )

    def renumbered(self, step: int, dataset: str, numbers: Sequence[int | None]) -> "Exclusion":
        """For a dataset in which each file has another number, or is not."""

        def moved(places: Iterable[tuple[int, int]]) -> frozenset[tuple[int, int]]:
            return frozenset((to, it) for file, it in places if (to := numbers[file]) is not None)

        files = frozenset(to for file in self.files if (to := numbers[file]) is not None)
        return Exclusion(step, dataset, files, moved(self.row_groups), moved(self.documents))


class Lost(NamedTuple):
    excluded: int = 0
    damaged: int = 0


# Each rank counts what its own batches lacked: by rank and stint, then by source.
Counts = Mapping[str, Mapping[str, Lost]]


def added_up(counts: Iterable[Mapping[str, Lost]]) -> dict[str, Lost]:
    total: dict[str, Lost] = {}
    for of_rank in counts:
        for name, lost in of_rank.items():
            before = total.get(name, Lost())
            total[name] = Lost(before.excluded + lost.excluded, before.damaged + lost.damaged)
    return total


class Ledger:
    """A loader and its batches share one, so that any checkpoint has all that is known.

    Args:
        stint: The name under which this rank counts, which no other rank or resume has.
    """

    def __init__(
        self,
        stint: str,
        exclusions: Iterable[Exclusion] = (),
        skipped: Iterable[range] = (),
        counts: Counts | None = None,
    ) -> None:
        self.exclusions = tuple(exclusions)  # By step. None repeats what an earlier one has.
        self.presets: tuple[Exclusion, ...] = ()  # Made before the first batch and the resume.
        self.skipped = tuple(skipped)  # Rising, and apart.
        self._stint = stint
        self._earlier = dict(counts or {})
        # Running totals, each with the step that made it so. A seek back forgets the later ones.
        self._totals: collections.deque[tuple[int, Mapping[str, Lost]]]
        self._totals = collections.deque([(-1, self._earlier.pop(stint, {}))], _STEPS_RECALLED)

    # Exclusions

    def with_exclusions(self, more: Iterable[Exclusion]) -> tuple[Exclusion, ...]:
        known: dict[str, Exclusion] = {}
        joined: dict[tuple[int, str], Exclusion] = {}
        for it in sorted([*self.exclusions, *more], key=lambda it: (it.step, it.dataset)):
            nothing = Exclusion(it.step, it.dataset)
            if new := it - known.get(it.dataset, nothing):
                known[it.dataset] = known.get(it.dataset, nothing) | new
                joined[it.step, it.dataset] = joined.get((it.step, it.dataset), nothing) | new
        return tuple(joined.values())

    def excluded_at(self, step: int, dataset: str) -> list[Exclusion]:
        return [it for it in self.exclusions if it.step <= step and it.dataset == dataset]

    def next_exclusion(self, step: int) -> int | None:
        return next((it.step for it in self.exclusions if it.step > step), None)

    # Skipped steps

    def skip(self, steps: range) -> None:
        apart = [it for it in self.skipped if it.stop < steps.start or it.start > steps.stop]
        touching = [steps, *(it for it in self.skipped if it not in apart)]
        joined = range(min(it.start for it in touching), max(it.stop for it in touching))
        self.skipped = tuple(sorted(filter(None, [*apart, joined]), key=lambda it: it.start))

    def unskipped(self, step: int) -> int:
        """The first step from this one on that is handed out."""
        return next((it.stop for it in self.skipped if step in it), step)

    def step_after(self, batches: int) -> int:
        """Where a run stands that has handed out so many."""
        step = batches
        for it in self.skipped:
            step += len(it) if it.start <= step else 0
        return step

    def rewind(self, steps: range) -> None:
        """Those steps will come again: with all that is excluded by now, and none skipped."""
        moved = [replace(it, step=steps.start) for it in self.exclusions if it.step - 1 in steps]
        self.exclusions = self.with_exclusions(moved) if moved else self.exclusions
        parts = (
            it if it.start >= steps.stop else range(it.start, min(it.stop, steps.start))
            for it in self.skipped
        )
        self.skipped = tuple(filter(None, parts))
        while len(self._totals) > 1 and self._totals[-1][0] >= steps.start:
            self._totals.pop()

    # Lost tokens

    def count(self, step: int, lost: Iterable[Mapping[str, Lost]]) -> None:
        if self._totals[-1][0] == step:  # It was put back.
            self._totals.pop()
        self._totals.append((step, added_up([self._totals[-1][1], *lost])))

    def counts_before(self, step: int) -> Counts:
        totals = list(self._totals)  # Another thread may be taking batches.
        own = next((it for at, it in reversed(totals) if at < step), totals[0][1])
        return self._earlier | ({self._stint: own} if own else {})
