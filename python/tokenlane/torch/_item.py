"""What a dataset hands out, and how its step gets past a `collate_fn`."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenlane._state.ledger import Lost

Losses = Sequence[Mapping[str, Lost]]  # A batch's excluded and damaged tokens, by source.

if TYPE_CHECKING:

    class Item(OrderedDict[str, Any]):
        """A batch's tensors. The attributes are not keys, so `model(**item)` does not get them."""

        step: int
        real_rows: int  # The rows after these are filler.
        micro_step: int  # Its number among its step's items.
        ends_step: bool
        step_targets: int  # In all of those. For tokens only.
        _losses: Losses  # Only on its way from a worker.

else:
    # It takes attributes as it is. torch's pytrees and `weights_only` would not know a subclass.
    Item = OrderedDict


class Collated(NamedTuple):
    """What a worker sends to the training process."""

    step: int
    micro_step: int
    ends_step: bool
    value: Any
    losses: Losses = ()


@dataclass(frozen=True)
class CollateWithStep:
    collate: Callable[[Any], Any]

    def __call__(self, item: Item) -> Collated:
        losses = vars(item).pop("_losses", ())
        return Collated(item.step, item.micro_step, item.ends_step, self.collate(item), losses)
