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
    def checked(cls, device: Device | None, pin_memory: bool) -> Self:
        try:
            target = None if device is None else torch.device(device)
        except (RuntimeError, TypeError):
            raise ConfigError(f'device is {quoted(device)}; give one such as "cuda:0".') from None
        on_cpu = target is None or target.type == "cpu"
        return cls(None if on_cpu else target, pin_memory and _has_accelerator())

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

    def __call__(self, value: Any) -> Any:
        """Tensors, also inside dicts. The copy from pinned memory does not wait for the device."""
        if isinstance(value, dict):
            return {key: self(it) for key, it in value.items()}
        if not isinstance(value, torch.Tensor):
            return value
        if self.pin_memory:
            value = value.pin_memory()
        return value if self.device is None else value.to(self.device, non_blocking=self.pin_memory)


def _has_accelerator() -> bool:
    return bool(getattr(torch, "accelerator", torch.cuda).is_available())
