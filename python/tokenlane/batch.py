"""What one rank gets in one step."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._core import Content
from tokenlane._map.keys import Indices
from tokenlane._run.formats import Array, fields_of
from tokenlane._run.origins import Origins
from tokenlane._run.run import Position
from tokenlane._run.tokens import TokenRun
from tokenlane._show import Shown
from tokenlane.provenance import Pieces


class Batch:
    """Packed sequences and where they stand. Its arrays are valid for as long as they are held."""

    def __init__(
        self,
        packed: _core.FinishedBatch,
        run: TokenRun,
        checkpoint_at: Callable[[Position], bytes],
        after: Position,
        origins: Origins | None = None,
    ) -> None:
        self._origins = origins or Origins(run, packed)
        self._packed, self._run = packed, run
        self._checkpoint_at, self._after = checkpoint_at, after

    @property
    def tokens(self) -> _core.TokenArray:
        """int32, a row for each sequence. DLPack, Arrow and buffer consumers get it uncopied."""
        return self._packed.tokens

    @property
    def step(self) -> int:
        """Counted from 0, over all epochs."""
        return self._packed.step

    @property
    def epoch(self) -> int:
        """That of the step's first token."""
        return self._run.epoch_of(self.step)

    @property
    def sequence_ids(self) -> NDArray[np.int64]:
        """Each row's number in the job's one stream."""
        return self._packed.sequences

    @cached_property
    def sources(self) -> list[str | None]:
        """Each row's source. Filler, at the end of a whole epoch or of the data, has None."""
        return self._origins.names(self._packed.sources)

    @property
    def lengths(self) -> NDArray[np.int32]:
        """How many real tokens each row has. They come first, but for a `piece_multiple`."""
        return self._packed.lengths

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """In the shape of `tokens`: True at real tokens, and False at padding."""
        return self._array(Content.MASK, "bool")

    @cached_property
    def cu_seqlens(self) -> NDArray[np.int32]:
        """Where pieces start in the flattened batch, then its size.

        A row's edge is a boundary, and a row's padding is a piece of its own. The padding for a
        `piece_multiple` is part of the piece before it.
        """
        return self._array(Content.EDGES)

    @cached_property
    def pieces(self) -> Pieces:
        """Where each piece of `cu_seqlens` came from, and its `document_columns`."""
        return self._origins.pieces(self._array(Content.ORIGINS))

    @cached_property
    def cu_seqlens_unpadded(self) -> NDArray[np.int32]:
        """The real tokens before each of `cu_seqlens`."""
        return self._array(Content.REAL_EDGES)

    @cached_property
    def max_seqlen(self) -> int:
        """The length of the longest piece."""
        return int(np.diff(self.cu_seqlens).max())

    @cached_property
    def position_ids(self) -> NDArray[np.int32]:
        """Each token's position in its piece, in the shape of `tokens`."""
        return self._array(Content.POSITIONS)

    @cached_property
    def extra(self) -> dict[str, NDArray[Any]]:
        """`extra_columns`, and the files' own labels and masks: int32, float32 or bool."""
        return self._run.columns.arrays_of(self._packed)

    @cached_property
    def labels(self) -> NDArray[np.int32] | None:
        """In the shape of `tokens`, not shifted: each target's label, and -100 elsewhere.

        The files' labels and masks, the `transform` and `mask_repeats` decide them. With none of
        those they are None, and each real token is a target.
        """
        return self._packed.labels

    def _array(self, content: Content, dtype: str = "int32") -> NDArray[Any]:
        (array,) = self._packed.arrays(fields_of({"": Array(content, dtype)})).values()
        return array

    def checkpoint(self) -> bytes:
        """Resumes right after this batch, whatever the loader has handed out since."""
        return self._checkpoint_at(self._after)

    def show(self, tokenizer: Any, rows: Indices | None = None) -> None:
        """Print the rows as text, or draw them in a notebook, with pieces and targets marked.

        Args:
            tokenizer: One of transformers or tokenizers, or the path or Hub name of one.
            rows: The numbers of those to show. By default all.
        """
        Shown(self, tokenizer, rows).show()

    def __repr__(self) -> str:
        return f"<Batch of step {self.step}, tokens {self.tokens.shape}>"
