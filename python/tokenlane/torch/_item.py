"""What a dataset hands out, and how its step gets past a `collate_fn`."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:

    class Item(OrderedDict[str, Any]):
        """A batch's tensors. The attributes are not keys, so `model(**item)` does not get them."""

        step: int
        real_rows: int  # The rows after these are filler.

else:
    # It takes attributes as it is. torch's pytrees and `weights_only` would not know a subclass.
    Item = OrderedDict


class Collated(NamedTuple):
    """What a worker sends to the training process."""

    step: int
    value: Any


@dataclass(frozen=True)
class CollateWithStep:
    collate: Callable[[Any], Any]

    def __call__(self, item: Item) -> Collated:
        return Collated(item.step, self.collate(item))
