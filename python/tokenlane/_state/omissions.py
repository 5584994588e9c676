"""What a run has left out on its way: exclusions, skipped steps, and the tokens that were lost."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

from tokenlane._state.fingerprint import Fingerprint
from tokenlane._state.sealed import Pair, read_count

MAX_EXCLUDED = 100_000
_EXCLUDED = ("files", "row_groups", "documents")


@dataclass(frozen=True)
class Exclusion:
    """What batches leave out from `step` on. Files go by their numbers in storage order."""

    step: int
    dataset: str  # Its fingerprint's key. Sources with the same files share their exclusions.
    files: frozenset[int] = frozenset()
    row_groups: frozenset[Pair] = frozenset()
    documents: frozenset[Pair] = frozenset()
    source: str | None = None  # The only one that it is for, if others' files only look the same.

    @property
    def last_file(self) -> int:
        return max([*self.files, *(file for file, _ in self.row_groups | self.documents)])

    def __len__(self) -> int:
        return len(self.files) + len(self.row_groups) + len(self.documents)

    def is_for(self, name: str, fingerprint: Fingerprint) -> bool:
        return self.dataset in (fingerprint.digest, fingerprint.key) and self.source in (None, name)

    def by_file(self) -> dict[int, Self]:
        parts: dict[int, dict[str, set[Any]]] = defaultdict(lambda: {it: set() for it in _EXCLUDED})
        for kind in _EXCLUDED:
            for it in vars(self)[kind]:
                parts[it if kind == "files" else it[0]][kind].add(it)
        return {file: replace(self, **own) for file, own in parts.items()}  # type: ignore[arg-type]

    def renumbered(self, onto: "Exclusion", numbers: Sequence[int | None]) -> "Exclusion":
        """For the step and the dataset of another, where each file has that number, or is not."""

        def moved(places: Iterable[tuple[int, int]]) -> frozenset[tuple[int, int]]:
            return frozenset((to, it) for file, it in places if (to := numbers[file]) is not None)

        files = frozenset(to for file in self.files if (to := numbers[file]) is not None)
        groups, documents = moved(self.row_groups), moved(self.documents)
        return replace(onto, files=files, row_groups=groups, documents=documents)


def _step(exclusion: Exclusion) -> int:
    return exclusion.step


def _place(exclusion: Exclusion) -> tuple[int, str, str]:
    return exclusion.step, exclusion.dataset, exclusion.source or ""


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


def counter_name(rank: int, world_size: int, first_step: int) -> str:
    """Each rank counts under a name that no other rank or resume has."""
    return f"rank {rank} of {world_size} from step {first_step}"


def gathered(parts: Sequence[Counts]) -> Counts:
    """The counts of all those checkpoints. If every rank has given one, theirs become one sum."""
    jobs: dict[str, dict[str, Mapping[str, Lost]]] = defaultdict(dict)
    for name, counts in (it for part in parts for it in part.items()):
        own = jobs[name.partition(" of ")[2]]
        own[name] = max(counts, own.get(name, {}), key=lambda it: sum(map(sum, it.values())))
    found: dict[str, Mapping[str, Lost]] = {}
    for job, own in jobs.items():
        if (whole := f"all of {job}") in own:
            found[whole] = own[whole]
        else:
            found |= (
                {whole: added_up(own.values())}
                if job.startswith(f"{len(parts)} ") and len(own) > 1
                else own
            )
    return found


@dataclass(frozen=True)
class Omissions:
    exclusions: tuple[Exclusion, ...] = ()  # By step. None repeats what an earlier one has.
    skipped: tuple[range, ...] = ()  # Steps, rising and apart.

    def excluding(self, more: Iterable[Exclusion]) -> Self:
        """Those that come before all of the new ones are only looked at."""
        more = sorted(more, key=_place)
        first = bisect.bisect_left(self.exclusions, more[0].step, key=_step) if more else None
        settled, known = self.exclusions[:first], defaultdict[Any, set[Any]](set)
        later = sorted([*self.exclusions[len(settled) :], *more], key=_place)
        joined = []
        for (step, dataset, source), alike in itertools.groupby(later, _place):
            of_step, new = list(alike), {}
            for kind in _EXCLUDED:
                if (key := (dataset, source, kind)) not in known:
                    before = (it for it in settled if _place(it)[1:] == (dataset, source))
                    known[key].update(*(vars(it)[kind] for it in before))
                new[kind] = frozenset().union(*(vars(it)[kind] for it in of_step)) - known[key]
                known[key] |= new[kind]
            joined.append(Exclusion(step, dataset, **new, source=source or None))
        return replace(self, exclusions=(*settled, *filter(None, joined)))

    def skipping(self, steps: range) -> Self:
        first = bisect.bisect_left(self.skipped, steps.start, key=lambda it: it.stop)
        end = bisect.bisect_right(self.skipped, steps.stop, key=lambda it: it.start)
        touching = [steps, *self.skipped[first:end]]
        joined = range(min(it.start for it in touching), max(it.stop for it in touching))
        skipped = *self.skipped[:first], *filter(None, [joined]), *self.skipped[end:]
        return replace(self, skipped=skipped)

    def rewound(self, steps: range) -> Self:
        """Those steps will come again: with all that is excluded by now, and none skipped."""
        moved = [replace(it, step=steps.start) for it in self.exclusions if it.step - 1 in steps]
        parts = (
            it if it.start >= steps.stop else range(it.start, min(it.stop, steps.start))
            for it in self.skipped
        )
        return replace(self.excluding(moved) if moved else self, skipped=tuple(filter(None, parts)))

    def excluded_at(self, step: int, name: str, fingerprint: Fingerprint) -> list[Exclusion]:
        return [it for it in self.exclusions if it.step <= step and it.is_for(name, fingerprint)]

    def next_change(self, step: int) -> int | None:
        """The first later step that is skipped, or from which more is excluded."""
        changes = [*(it.step for it in self.exclusions), *(it.start for it in self.skipped)]
        return min((it for it in changes if it > step), default=None)

    def unskipped(self, step: int) -> int:
        """The first step from this one on that is handed out."""
        last = bisect.bisect_right(self.skipped, step, key=lambda it: it.start) - 1
        return max(step, self.skipped[last].stop) if last >= 0 else step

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
