"""Mean losses that stay right when ranks have unequal numbers of targets, or none."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from tokenlane._config.checks import check_bool
from tokenlane._config.targets import IGNORED_LABEL
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError
from tokenlane.provenance import Pieces

_TOKENS_AT_ONCE = 1024  # Their logits are copied in 32 bits.


def targets_per_rank(
    labels: torch.Tensor | int, group: "dist.ProcessGroup | None" = None
) -> torch.Tensor:
    """What to divide a rank's summed loss by: the ranks' mean count of targets, and never 0.

    Gradients that are averaged over the ranks, as by DDP, are then those of the mean over all the
    step's targets. A batch of only padding adds nothing. Every rank must make the call.

    Args:
        labels: With -100 where a token is no target. Or their count, such as `item.step_targets`.
        group: The data-parallel ranks. By default the job's.
    """
    count = torch.full((), labels) if isinstance(labels, int) else (labels != IGNORED_LABEL).sum()
    if not (dist.is_available() and dist.is_initialized()):
        return count.clamp(min=1) / 1
    # Such as "cuda:nccl" or "cpu:gloo,cuda:gloo", whatever the group's backend is called.
    devices = [it.partition(":")[0] for it in dist.get_backend_config(group).split(",")]
    if count.device.type not in devices:  # A copy from the host would wait, and a fill does not.
        count = torch.full((), int(count), device=devices[0])
    dist.all_reduce(count, group=group)
    return count.clamp(min=1) / dist.get_world_size(group)


class LossBy:
    """The mean cross-entropy of each group of pieces, over the items that it is shown.

    A target counts for the piece of the token that predicts it.

    Args:
        keys: What to group by. Each is an attribute of `Pieces`, such as "source" or one of the
            `document_columns`, or a function from `Pieces` to an array. Several make a tuple.
        shift: Whether each output predicts the label after it. By default it does, unless the
            dataset has shifted the labels already or has a `transform`.
    """

    def __init__(self, *keys: str | Callable[[Pieces], Any], shift: bool | None = None) -> None:
        if wrong := [it for it in keys if not (isinstance(it, str) or callable(it))]:
            raise ConfigError(f'a key is {quoted(wrong[0])}; give a name, such as "source".')
        self._keys = keys or ("source",)
        self._shift = None if shift is None else check_bool("shift", shift)
        self._sums: dict[Any, Any] = defaultdict(int)  # Of each group: its loss and its targets.

    @torch.no_grad()
    def add(self, logits: torch.Tensor, item: Mapping[str, Any]) -> None:
        """Count a model's output for an item. It waits for the device, and keeps no gradient."""
        if missing := {"pieces", "labels"} - item.keys():
            raise ConfigError(
                f'the item has no {min(missing)!r}. Give the dataset include=["pieces"], and a '
                'format with labels, such as "transformers".'
            )
        pieces, labels = item["pieces"], item["labels"]
        if logits is None or logits.shape[:-1] != labels.shape:
            raise ConfigError(
                f"the labels are {tuple(labels.shape)}, and the logits "
                f"{None if logits is None else tuple(logits.shape)}. Give those of every token."
            )
        if "tokens" in item and "loss_mask" in item:  # Megatron's labels have no -100.
            labels = labels.masked_fill(item["loss_mask"] == 0, IGNORED_LABEL)
        if not pieces._labels_are_aligned if self._shift is None else self._shift:
            labels = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
        labels = labels.to(logits.device).flatten()
        parts = (it.split(_TOKENS_AT_ONCE) for it in (logits.flatten(0, -2), labels))
        losses = [
            torch.nn.functional.cross_entropy(scores.float(), wanted, reduction="none")
            for scores, wanted in zip(*parts, strict=True)
        ]
        by_token = torch.stack([torch.cat(losses), labels != IGNORED_LABEL], 1).cpu().double()
        by_piece = np.add.reduceat(by_token.numpy(), pieces.cu_seqlens[:-1])
        columns = (it(pieces) if callable(it) else getattr(pieces, it) for it in self._keys)
        for sums, *values in zip(
            by_piece, *(np.asarray(it).tolist() for it in columns), strict=True
        ):
            if sums[1]:
                key = tuple(None if it != it else it for it in values)  # No NaN equals another.
                self._sums[key if len(key) > 1 else key[0]] += sums

    def means(self, group: "dist.ProcessGroup | None" = None) -> dict[Any, float]:
        """Each group's, over all ranks, since the last call. Every rank must make the call.

        Args:
            group: The data-parallel ranks. By default the job's.
        """
        own, self._sums = dict(self._sums), defaultdict(int)
        ranks, totals = [own], defaultdict[Any, Any](int)
        if dist.is_available() and dist.is_initialized():
            ranks *= dist.get_world_size(group)
            dist.all_gather_object(ranks, own, group)
        for key, sums in (it for rank in ranks for it in rank.items()):
            totals[key] += sums
        return {key: float(loss / targets) for key, (loss, targets) in totals.items()}
