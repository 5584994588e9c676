"""What a run has left out on its way: exclusions, skipped steps, and the tokens that were lost."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

from tokenlane._state.sealed import Pair, read_count

MAX_EXCLUDED = 100_000
_EXCLUDED = ("files", "row_groups", "documents")


@dataclass(frozen=True)
class Exclusion:
    """What batches leave out from `step` on. Files go by their numbers in storage order."""

    step: int
    dataset: str  # Its fingerprint's digest. Sources with the same files share their exclusions.
    files: frozenset[int] = frozenset()
    row_groups: frozenset[Pair] = frozenset()
    documents: frozenset[Pair] = frozenset()

    @property
    def last_file(self) -> int:
        return max([*self.files, *(file for file, _ in self.row_groups | self.documents)])

    def __len__(self) -> int:
        return len(self.files) + len(self.row_groups) + len(self.documents)

    def __or__(self, other: Self) -> Self:
        return replace(self, **{it: vars(self)[it] | vars(other)[it] for it in _EXCLUDED})

    def __sub__(self, other: Self) -> Self:
        return replace(self, **{it: vars(self)[it] - vars(other)[it] for it in _EXCLUDED})

    def renumbered(self, step: int, dataset: str, numbers: Sequence[int | None]) -> "Exclusion":
        """For a dataset in which each file has another number, or is not."""

        def moved(places: Iterable[tuple[int, int]]) -> frozenset[tuple[int, int]]:
            return frozenset((to, it) for file, it in places if (to := numbers[file]) is not None)

        files = frozenset(to for file in self.files if (to := numbers[file]) is not None)
        return Exclusion(step, dataset, files, moved(self.row_groups), moved(self.documents))


class Lost(NamedTuple):
    excluded: int = 0
    damaged: int = 0


# Each rank counts what its own batches lacked: by rank and resume, then by source.
Counts = Mapping[str, Mapping[str, Annotated[Lost, lambda it: Lost(*map(read_count, it))]]]


def added_up(counts: Iterable[Mapping[str, Lost]]) -> dict[str, Lost]:
    total: dict[str, Lost] = {}
    for of_rank in counts:
        for name, lost in of_rank.items():
            before = total.get(name, Lost())
            total[name] = Lost(before.excluded + lost.excluded, before.damaged + lost.damaged)
    return total


@dataclass(frozen=True)
class Omissions:
    exclusions: tuple[Exclusion, ...] = ()  # By step. None repeats what an earlier one has.
    skipped: tuple[range, ...] = ()  # Steps, rising and apart.

    def excluding(self, more: Iterable[Exclusion]) -> Self:
        known: dict[str, Exclusion] = {}
        joined: dict[tuple[int, str], Exclusion] = {}
        for it in sorted([*self.exclusions, *more], key=lambda it: (it.step, it.dataset)):
            nothing = Exclusion(it.step, it.dataset)
            if new := it - known.get(it.dataset, nothing):
                known[it.dataset] = known.get(it.dataset, nothing) | new
                joined[it.step, it.dataset] = joined.get((it.step, it.dataset), nothing) | new
        return replace(self, exclusions=tuple(joined.values()))

    def skipping(self, steps: range) -> Self:
        apart = [it for it in self.skipped if it.stop < steps.start or it.start > steps.stop]
        touching = [steps, *(it for it in self.skipped if it not in apart)]
        joined = range(min(it.start for it in touching), max(it.stop for it in touching))
        skipped = sorted(filter(None, [*apart, joined]), key=lambda it: it.start)
        return replace(self, skipped=tuple(skipped))

    def rewound(self, steps: range) -> Self:
        """Those steps will come again: with all that is excluded by now, and none skipped."""
        moved = [replace(it, step=steps.start) for it in self.exclusions if it.step - 1 in steps]
        parts = (
            it if it.start >= steps.stop else range(it.start, min(it.stop, steps.start))
            for it in self.skipped
        )
        return replace(self.excluding(moved) if moved else self, skipped=tuple(filter(None, parts)))

    def excluded_at(self, step: int, dataset: str) -> list[Exclusion]:
        return [it for it in self.exclusions if it.step <= step and it.dataset == dataset]

    def next_change(self, step: int) -> int | None:
        """The first later step that is skipped, or from which more is excluded."""
        changes = [*(it.step for it in self.exclusions), *(it.start for it in self.skipped)]
        return min((it for it in changes if it > step), default=None)

    def unskipped(self, step: int) -> int:
        """The first step from this one on that is handed out."""
        for steps in self.skipped:
            if step in steps:
                return steps.stop
        return step

    def count_batches(self, steps: range) -> int:
        """How many of those steps are handed out."""
        both = (range(max(it.start, steps.start), min(it.stop, steps.stop)) for it in self.skipped)
        return len(steps) - sum(map(len, both))

    def step_after(self, batches: int) -> int:
        """Where a run stands that has handed out so many."""
        step = batches
        for it in self.skipped:
            step += len(it) if it.start <= step else 0
        return step
