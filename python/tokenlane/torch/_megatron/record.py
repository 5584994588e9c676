"""Megatron stores only a count of samples. The record says which checkpoint each count stands for.

docs/formats.md describes the file.
"""

import contextlib
import hashlib
import importlib
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenlane._config.schedule import Schedule
from tokenlane._run.orders import plan_epochs
from tokenlane._run.tokens import TokenRun
from tokenlane._state.omissions import Omissions
from tokenlane._state.timeline import Weights, count_tokens
from tokenlane._support.atomic import written_whole
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError, ConfigError
from tokenlane.torch.dataset import Dataset

RECORD = "tokenlane-checkpoint.json"
_FORMAT, _VERSION = "tokenlane-megatron-record", 2


class Record:
    """Read from the folder of `--load`, and written to that of `--save`.

    A run that begins takes that of `--save`, if that folder has checkpoints already.

    Attributes:
        states: By the samples before it, the checkpoint at the start and after each change.
    """

    def __init__(self, args: Any, samples: int) -> None:
        self.file = _folder(args, (args.load if samples else None) or args.save) / RECORD
        writes = args.save and args.rank == 0 and not args.skip_train
        self._target = _folder(args, args.save) / RECORD if writes else None
        self.states: dict[int, Checkpoint] = {}
        self._places: dict[str, str] = {}  # A digest of each source's path, by its name.
        tracker = self.file.with_name("latest_checkpointed_iteration.txt")
        if (samples or (args.save and tracker.exists())) and self.file.exists():
            self._read(self.file.read_bytes())

    def _read(self, data: bytes) -> None:
        try:
            content = json.loads(data)
            if content["format"] != _FORMAT:  # Version 1 is the checkpoint at the start.
                content = {"version": 1, "states": {"0": data}, "places": {}}
            if content["version"] > _VERSION:
                raise CheckpointError("a later release wrote it. Install that one.")
            states = content["states"].items()
            self.states = {int(samples): Checkpoint.from_bytes(it) for samples, it in states}
            self._places = dict(content["places"])
        except CheckpointError as error:
            raise CheckpointError(f"{self.file}: {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CheckpointError(f"{self.file}: is damaged. Use another copy of it.") from None

    def state_at(self, samples: int, run: TokenRun) -> Checkpoint | None:
        """Where it stood after so many, if that is known. `run` has today's data and settings."""
        last = max((it for it in self.states if it <= samples), default=None)
        return None if last is None else _later(self.states[last], samples - last, run)

    def resume(self, dataset: Dataset, state: Checkpoint, may_change: bool = False) -> None:
        """Without all that the run has ever excluded of those files, even after that state."""
        prints = [
            (name, it.fingerprint) for name in state.sources for it in state.versions_of(name)
        ]
        every = {it for of in self.states.values() for it in of.exclusions}.difference(
            state.exclusions
        )
        more = [
            replace(it, step=state.step) for it in every if any(it.is_for(*of) for of in prints)
        ]
        if more:
            state = replace(
                state, exclusions=Omissions(state.exclusions).excluding(more).exclusions
            )
        dataset.resume(state.to_bytes(), may_change)

    def seek(self, dataset: Dataset, samples: int) -> None:
        """For a stream that it does not describe. The exclusions hold there too."""
        dataset.seek(samples)
        self.resume(dataset, _state_of(dataset))

    def note(self, samples: int, dataset: Dataset) -> None:
        """The run goes on from where that stands. What was noted after those samples is undone."""
        self.states = {at: it for at, it in self.states.items() if at < samples}
        if (own := replace(_state_of(dataset), lost={})) != self.state_at(samples, dataset._run):
            self.states[samples] = own
        self._places |= _places_of(dataset._run)
        if self._target is None:
            return
        states = {samples: it.to_bytes().decode() for samples, it in self.states.items()}
        content = {"format": _FORMAT, "version": _VERSION, "places": self._places, "states": states}
        data = json.dumps(content, indent=1).encode()
        if isinstance(self._target, Path):
            self._target.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(self._target) as file:
                file.write(data)
        else:
            self._target.write_bytes(data)  # An object appears whole.

    def names_for(
        self, run: TokenRun, saved: Checkpoint, *, others_are_new: bool
    ) -> dict[str, str]:
        """The name under which each source of a blend has been read, wherever it now stands in it.

        Args:
            others_are_new: Whether one that only has another's name must be told from that one.
        """
        ours = {name: it.catalog.fingerprint.digest for name, it in run.sources.items()}
        theirs = {name: it.fingerprint.digest for name, it in saved.sources.items()}
        names = {name: name for name, it in ours.items() if theirs.get(name) == it}
        for now, then in ((ours, theirs), (_places_of(run), self._places)):
            free: dict[str | None, list[str]] = defaultdict(list)
            for name in sorted(theirs.keys() - names.values()):
                free[then.get(name)].append(name)
            for name in sorted(ours.keys() - names.keys()):
                names |= {name: free[now[name]].pop(0)} if free[now[name]] else {}
        taken = {*names.values(), *(theirs if others_are_new else ())}
        return {it: f"{it}@{saved.sequences}" if it in taken else it for it in ours} | names


def differs_only_ahead(run: TokenRun, saved: Checkpoint) -> bool:
    """Whether a new `run` has the settings, the sources and the weights of the last sample."""

    def in_use(weights: Weights) -> Weights:
        return {name: it for name, it in weights.items() if it}

    ours, phases = run.laid_out_as(saved).history(0), saved.phases
    begun = {name for it in phases for name in in_use(it.weights)} & ours.sources.keys()
    return (
        bool(phases)
        and (ours.settings, ours.seq_len) == (saved.settings, saved.seq_len)
        and in_use(ours.weights.at(count_tokens(phases) - phases[-1].seq_len))
        == in_use(phases[-1].weights)
        and all(
            replace(saved.sources[it], since=None, shape=None) == ours.sources[it] for it in begun
        )
    )


def _state_of(dataset: Dataset) -> Checkpoint:
    return Checkpoint.from_bytes(dataset.checkpoint())


def _later(state: Checkpoint, samples: int, run: TokenRun) -> Checkpoint | None:
    """By arithmetic, since its data and settings may be those of `run` no more."""
    blocks, live = None, state.weights.values[0]
    if state.order == 1 and any(state.sources[it].max_epochs for it in live):
        own = run.laid_out_as(state)  # There a source's blocks decide where it stops.
        blocks = {name: it for name, it in zip(own.names, own.blocks, strict=True) if name in live}
        if len(blocks) < len(live):
            return None
    timeline = plan_epochs(state, Schedule.of([(0, 1)]), blocks).timeline
    phases, spent = (
        timeline.before(state.step + samples),
        {**state.spent, **timeline.schedules.spent},
    )
    return replace(
        state,
        phases=phases,
        weights=state.weights.ahead_of(count_tokens(phases)),
        spent={name: it for name, it in spent.items() if it <= state.sequences + samples},
    )


def _places_of(run: TokenRun) -> Mapping[str, str]:
    """Digests, since a URL may hold a secret."""
    paths = ((name, json.dumps(it.given.paths).encode()) for name, it in run.sources.items())
    return {name: hashlib.sha256(it).hexdigest()[:16] for name, it in paths}


def _folder(args: Any, name: str | None) -> Any:
    if "://" not in (name or ""):
        return Path(name or "")
    if getattr(args, "enable_msc", False):
        with contextlib.suppress(ModuleNotFoundError):
            return importlib.import_module("multistorageclient").Path(name)
    raise ConfigError(
        f"{name}: Megatron would take this URL for a local folder. Give it --enable-msc, and run "
        "`pip install multi-storage-client`."
    )
