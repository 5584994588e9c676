"""Where a batch's tokens came from."""

from typing import NamedTuple


class Piece(NamedTuple):
    """Tokens `start` to `end` of a file's row. An added EOS counts as the row's last token."""

    sequence: int
    source: str
    file: str
    row: int
    start: int
    end: int
