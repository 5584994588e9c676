"""`unpad`: where each row's real tokens lie."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenlane._selection.columns import FileColumns
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError, DataError


def check_mask(name: str, file: FileColumns) -> None:
    kind = file.schema.field(name).type if name in file.schema.names else None
    item = getattr(kind, "value_type", pa.string())
    if not (pa.types.is_integer(item) or pa.types.is_boolean(item) or pa.types.is_null(item)):
        raise ConfigError(
            f"{file.path}: unpad={quoted(name)} must name a list with a 0 for each token of "
            f"padding and a 1 for each other. {file.describe()}"
        )


def find_real_tokens(
    table: pa.Table, name: str, file: FileColumns
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each row, how much padding comes first, and how many real tokens follow."""
    masks, lengths = table[name].combine_chunks(), table["_tokens"].to_numpy()

    def refuse(wrong: NDArray[np.bool_], cause: str) -> None:
        if wrong.any():
            row = table["_row"][int(wrong.argmax())]
            raise DataError(f"{file.path}, row {row}: its {name} {cause}")

    sizes = masks.value_lengths().fill_null(0).to_numpy()
    refuse(sizes != lengths, "is not as long as its tokens. Correct it, or leave unpad out.")
    flat = masks.flatten().cast(pa.int64()).fill_null(0).to_numpy()
    real, ends = np.flatnonzero(flat), np.cumsum(lengths)
    refuse(
        np.diff(np.searchsorted(np.flatnonzero(flat > 1), ends), prepend=0) > 0,
        "numbers packed documents, which unpad would join. Leave unpad out.",
    )
    first, last = np.searchsorted(real, ends - lengths), np.searchsorted(real, ends)
    kept, real = last - first, np.append(real, 0)
    refuse(
        (kept > 0) & (real[last - 1] - real[first] >= kept),
        "has a 0 between two 1s, so it marks more than padding. Leave unpad out.",
    )
    return np.where(kept > 0, real[first] - (ends - lengths), 0), kept
