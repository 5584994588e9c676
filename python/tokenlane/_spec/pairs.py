"""The settings of a dataset of preference pairs."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from tokenlane._config import kinds
from tokenlane._config.spec import setting
from tokenlane._config.targets import MARGIN
from tokenlane._spec.dataset import DatasetSpec
from tokenlane._spec.stream import DATA
from tokenlane._spec.table import MaskSpec
from tokenlane.errors import ConfigError

PARTS = ("prompt", "chosen", "rejected")
_FOR_DOCUMENTS = (
    "column",
    "eos",
    "dtype",
    "ends_with",
    "starts_with",
    "unpad",
    "boundaries",
    "fim",
)


def by_part(columns: Sequence[str]) -> dict[str, str]:
    """The column of each of the `PARTS`, in their order. There need be no prompt."""
    lists = [it for it in columns if it != MARGIN]
    matches = {part: [name for name in lists if part in name] for part in PARTS}
    found = {part: names[0] for part, names in matches.items() if len(names) == 1}
    if sorted(found.values()) != sorted(lists) or not found.keys() >= {"chosen", "rejected"}:
        raise ConfigError(
            f"the columns are {columns!r}; give three lists of token ids, one with each of "
            '"prompt", "chosen" and "rejected" in its name. A reward model needs only the last two.'
        )
    return found


class PairSpec(MaskSpec, DatasetSpec):
    """Each pair is a sequence of one token: the first of its chosen completion."""

    _: KW_ONLY
    columns: Sequence[str] = setting(DATA, kinds.OBJECT, default=())
    """Those that an item has."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, source in self.source.items():
            if given := [it for it in _FOR_DOCUMENTS if getattr(source, it) is not None]:
                raise ConfigError(
                    f"source {name!r} has {given[0]}=, and pairs are taken as they are stored. "
                    "Leave it out."
                )
