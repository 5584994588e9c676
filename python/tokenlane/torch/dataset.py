"""Packed token batches as tensors, whole or cut into micro-batches."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import torch

from tokenlane import _core
from tokenlane._base_loader import Track
from tokenlane._config.spec import constructor_of
from tokenlane._run.formats import Format, most_documents
from tokenlane._run.origins import Origins
from tokenlane._run.run import Cursor, Position
from tokenlane._run.tokens import TokenRun
from tokenlane._spec.dataset import DatasetSpec
from tokenlane._spec.loader import PartlyRead
from tokenlane._support import frameworks
from tokenlane.errors import ConfigError
from tokenlane.loader import TokenLoader
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._items import Item


class Dataset(BaseDataset[TokenRun], TokenLoader[Item]):
    """A `Loader` whose items are whole batches: dicts of tensors, for this rank.

    Iterate over it directly, which is fastest, or in a `tokenlane.torch.DataLoader`. An item also
    has the attributes `step`, `real_rows` (those that are not filler), `micro_step` (its number in
    the step), `ends_step`, and `step_targets` (this rank's, in the whole step).
    """

    _spec: DatasetSpec
    _SPEC = DatasetSpec

    @constructor_of(DatasetSpec)
    def __init__(self, spec: DatasetSpec) -> None:
        super().__init__(spec)

    def __len__(self) -> int:
        """The items in the whole of the current epoch."""
        run, size = self._run, self._spec.micro_batch_size
        steps = run.epoch_around(self._track.cursor.position.step)
        return len(steps) if size is None else count_micro_batches(run, steps, size)

    def resume(
        self, state: bytes | str, allow_changes: bool = False, partly_read: PartlyRead | None = None
    ) -> None:
        """As `Loader.resume`. The dataset's own `allow_changes` and `partly_read` hold too."""
        spec = self._spec
        super().resume(state, allow_changes or spec.allow_changes, partly_read or spec.partly_read)

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """As `Loader.set_weights`, from the first step that has not been handed out."""
        super().set_weights(weights)
        self._amend(self._track, self._track.run, self._position)  # Workers have the old ones.

    @property
    def _has_whole_epochs(self) -> bool:
        return bool(self._run.spec.whole_epochs)

    def _make_epochs_whole(self, by_steps: str) -> None:
        """As if it had begun so. The run's history carries that to copies and to other ranks."""
        run, position, sources = self._run, self._position, self._spec.source
        if any(it.weight for it in sources.values()):
            raise ConfigError(
                "the trainer counts epochs, and with weights each source has epochs of another "
                "length. Name the sources of which one pass is an epoch, among "
                f"{', '.join(sources)}, as the dataset's epoch_of=[...]. Or {by_steps}."
            )
        past = run.history(run.first_new_step)
        past = replace(past, settings={**past.settings, "whole_epochs": True})
        whole = run.on_ranks(run.ranks).resumed(past)
        if self._epoch_set:
            position = position._replace(step=whole.first_step_of(self._epoch_set))
        elif self._has_read and whole.progress(position.step) != run.progress(position.step):
            raise ConfigError(
                f"the trainer counts epochs, and the dataset was read up to step {position.step:,} "
                "with one epoch running into the next. Start it again with seek(0), or give it "
                f"whole_epochs=True from the start. Or {by_steps}."
            )
        self._amend(Track(whole, Cursor(position)), whole, position)

    def _between_steps(self) -> Position:
        self._forget_what_workers_read()
        return super()._between_steps()

    def _items_of(
        self, track: Track[TokenRun], packed: _core.FinishedBatch, after: Position
    ) -> list[Item]:
        run, include = track.run, self._spec.include
        format_ = cast(Format, run.format)
        items: list[Item] = format_.maker.make(packed, Item, torch.from_numpy)
        if not include:
            return items
        origins = Origins(run, packed)
        for item, key in itertools.product(items, include):
            match key:
                case "pieces":
                    item[key] = origins.pieces(item[key].numpy())
                    item[key]._labels_are_aligned = format_.labels_are_aligned
                case "sources":
                    item[key] = origins.names(item[key].tolist())
                case "step":
                    item[key] = packed.step
                case "epoch":
                    item[key] = run.epoch_of(packed.step)
                case "ends_step":
                    item[key] = item is items[-1]
                case "step_targets":
                    item[key] = item.step_targets
        return items

    @property
    def _packs_documents(self) -> bool:
        run = self._track.run
        return run.spec.eod is not None or most_documents(run.spec, run.sources.values()) != 1

    def _check_ranks(self) -> None:
        super()._check_ranks()
        size = getattr(frameworks.accelerate_parallelism(), "cp_size", 1)
        if size > 1 and self._spec.format == "transformers" and self._packs_documents:
            raise ConfigError(
                f"Accelerate has cp_size={size}, and its context parallelism replaces the model's "
                "mask with a causal one, so packed documents would attend to each other. Give the "
                'dataset packing="rows", or format="shifted" in your own loop if they may.'
            )


def count_micro_batches(run: TokenRun, steps: range, size: int) -> int:
    firsts, sizes = zip(*((step, it) for step, _, it in run.timeline.step_sizes), strict=True)
    spans = itertools.pairwise([*firsts, steps.stop])
    return sum(
        len(range(max(start, steps.start), min(stop, steps.stop)))
        * -(-rows // run.world_size // size)
        for (start, stop), rows in zip(spans, sizes, strict=True)
    )
