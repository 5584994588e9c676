"""What a dataset hands out."""

from collections import OrderedDict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:

    class Item(OrderedDict[str, Any]):
        """A batch's tensors. The attributes are not keys, so `model(**item)` does not get them."""

        step: int
        real_rows: int  # The rows after these are filler.
        micro_step: int  # Its number among its step's items.
        ends_step: bool
        step_targets: int  # In all of those. For tokens only.

else:
    # It takes attributes as it is. torch's pytrees and `weights_only` would not know a subclass.
    Item = OrderedDict
