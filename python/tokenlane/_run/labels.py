"""How stored `labels` stand to their tokens. Arrays are flat, and `starts` are the documents'."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Int32s = NDArray[np.int32]
Booleans = NDArray[np.bool_]


class StoredLabels(NamedTuple):
    """What samples show of a source's.

    Attributes:
        are_ids: Whether they are the tokens' own ids or the next ones', and not tags, say.
        are_shifted: Whether most are the next ones'.
        ignored_id: An id that stands for no target, as negative labels do.
        last_id: One that ends shifted labels, and that the ids leave out.
        are_a_text: Whether they are no ids of their tokens, and yet begin where each row does.
    """

    are_ids: bool = True
    are_shifted: bool = False
    ignored_id: int | None = None
    last_id: int | None = None
    are_a_text: bool = False

    @classmethod
    def shown_by(cls, ids: Int32s, labels: Int32s, starts: Int32s) -> Self:
        as_own, as_next = _matches(ids, labels, starts)
        found = cls(are_shifted=bool(as_next.sum() > as_own.sum()))
        meant = np.where(found._shifted_at(ids, labels, starts), np.roll(ids, -1), ids)
        is_other = (labels >= 0) & (labels != meant)
        lasts = np.unique(labels[is_other & found.are_shifted])
        is_other[starts - 1] = False  # What follows a row's last token is not stored.
        others = np.unique(labels[is_other])
        if len(others) == 1 and np.any(is_other[1:] & is_other[:-1]) and np.any(labels == meant):
            return found._replace(ignored_id=int(others[0]))
        if is_other.sum() <= as_own.sum() + as_next.sum():
            return found._replace(last_id=int(lasts[0]) if len(lasts) == 1 else None)
        return cls(are_ids=False, are_a_text=bool(np.all(labels[starts] >= 0)))

    def _shifted_at(self, ids: Int32s, labels: Int32s, starts: Int32s) -> Booleans:
        """For each token, whether its label is shifted. Each document decides, if it can."""
        as_own, as_next = (np.add.reduceat(it, starts) for it in _matches(ids, labels, starts))
        is_shifted = np.where(as_own == as_next, self.are_shifted, as_next > as_own)
        return np.repeat(is_shifted, np.diff(starts, append=len(ids)))


def _matches(ids: Int32s, labels: Int32s, starts: Int32s) -> tuple[Booleans, Booleans]:
    """Where a label is its token's id and not the next one's, and where it is the reverse."""
    following = np.roll(ids, -1)
    tells = ids != following
    tells[starts - 1] = False
    return tells & (labels == ids), tells & (labels == following)
