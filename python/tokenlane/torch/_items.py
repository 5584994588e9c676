"""What a dataset hands out, and putting its tensors where the model wants them."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch.utils.data import get_worker_info

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

if TYPE_CHECKING:

    class Item(OrderedDict[str, Any]):
        """A batch's tensors. The attributes are not keys, so `model(**item)` does not get them."""

        step: int
        real_rows: int  # The rows after these are filler.
        micro_step: int  # Its number among its step's items.
        ends_step: bool
        step_targets: int  # In all of those. For tokens only.
        _masks_if_real: dict[str, torch.Tensor]  # Of a table's batch that has only filler.

else:
    # It takes attributes as it is. torch's pytrees and `weights_only` would not know a subclass.
    Item = OrderedDict

Device = torch.device | str | int


@dataclass(frozen=True)
class Placement:
    device: torch.device | None
    pin_memory: bool

    @classmethod
    def checked(cls, device: Device | None, pin_memory: bool | None) -> Self:
        try:
            target = None if device is None else torch.device(device)
        except (RuntimeError, TypeError):
            raise ConfigError(f'device is {quoted(device)}; give one such as "cuda:0".') from None
        on_cpu = target is None or target.type == "cpu"
        pins = not on_cpu if pin_memory is None else pin_memory
        return cls(None if on_cpu else target, pins and _has_accelerator())

    @property
    def moves(self) -> bool:
        return self.pin_memory or self.device is not None

    def refuse_worker(self) -> None:
        if self.moves and get_worker_info() is not None:
            raise ConfigError(
                "a DataLoader's worker cannot pin memory or use a device. Iterate over the dataset "
                "itself, or leave out its device and pin_memory and give the DataLoader "
                "pin_memory=True."
            )

    def __call__(self, item: Item) -> Item:
        tensors = {key: it for key, it in item.items() if isinstance(it, torch.Tensor)}
        placed = item.copy()
        vars(placed).update(vars(item))
        if self.device is None:
            placed.update({key: it.pin_memory() for key, it in tensors.items()})
        else:
            placed.update(self._sent(tensors))
        return placed

    def _sent(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """As one copy. torch hands out its pinned memory again only once that copy has ended."""
        keys = sorted(tensors, key=lambda it: -tensors[it].itemsize)  # So that each is aligned.
        parts = [tensors[it].reshape(-1).view(torch.uint8) for it in keys]
        sizes = [len(it) for it in parts]
        joined = torch.empty(
            sum(sizes), dtype=torch.uint8, device="cpu", pin_memory=self.pin_memory
        )
        sent = torch.cat(parts, out=joined).to(self.device, non_blocking=self.pin_memory)
        # Views of one buffer could neither be saved together nor be changed in place.
        return {
            key: it.view(tensors[key].dtype).view(tensors[key].shape).clone()
            for key, it in zip(keys, torch.split(sent, sizes), strict=True)
        }


def _has_accelerator() -> bool:
    return bool(getattr(torch, "accelerator", torch.cuda).is_available())
