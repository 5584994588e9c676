"""What one rank gets in one step."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.targets import IGNORED_LABEL, TARGET_COLUMNS, fill_of
from tokenlane._map.keys import Indices
from tokenlane._run.origins import Origins
from tokenlane._run.relaid import Relaid, count_before, positions_in
from tokenlane._run.run import Position
from tokenlane._run.tokens import TokenRun
from tokenlane._show import Shown
from tokenlane.errors import ConfigError
from tokenlane.provenance import Pieces


class Batch:
    """Packed sequences and where they stand. Its arrays are valid for as long as they are held."""

    def __init__(
        self,
        packed: _core.TokenBatch | Relaid,
        run: TokenRun,
        checkpoint_at: Callable[[Position], bytes],
        after: Position,
        origins: Origins | None = None,
    ) -> None:
        self._origins = origins or Origins(run, cast(_core.TokenBatch, packed))
        if run.spec.piece_multiple > 1 and not isinstance(packed, Relaid):
            packed = Relaid.spread(packed, run)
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
        return [self._run.names[it] if it >= 0 else None for it in self._packed.sources]

    @property
    def lengths(self) -> NDArray[np.int32]:
        """How many real tokens each row has. They come first, but for a `piece_multiple`."""
        return self._packed.lengths

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """In the shape of `tokens`: True at real tokens, and False at padding."""
        if self._has_stored_mask:
            return np.where(self._stored["attention_mask"], self._filled, False)
        return self._filled

    @cached_property
    def _filled(self) -> NDArray[np.bool_]:
        """Where the tokens come from the files, whose own padding may be among them."""
        if isinstance(self._packed, Relaid) and self._packed.mask is not None:
            return self._packed.mask
        return np.arange(self.tokens.shape[1]) < self.lengths[:, None]

    @cached_property
    def cu_seqlens(self) -> NDArray[np.int32]:
        """Where pieces start in the flattened batch, then its size.

        A row's edge is a boundary, and a row's padding is a piece of its own. The padding for a
        `piece_multiple` is part of the piece before it.
        """
        edges, run = self._packed.boundaries, self._run
        if not self._has_stored_mask:
            return edges
        changes = np.flatnonzero(np.diff(self._stored["attention_mask"].ravel())) + 1
        finer = np.union1d(edges, changes[self._filled.ravel()[changes]]).astype(np.int32)
        if run.spec.piece_multiple > 1 and len(finer) > len(edges):
            raise ConfigError(
                "piece_multiple cannot pad pieces that an attention_mask marks inside rows. "
                'Drop stored padding with Source(unpad="attention_mask").'
            )
        return finer

    @cached_property
    def pieces(self) -> Pieces:
        """Where each piece of `cu_seqlens` came from, and its `document_columns`."""
        return self._pieces_at(self.cu_seqlens[:-1], self.cu_seqlens)

    def _pieces_at(self, starts: NDArray[np.int32], cu_seqlens: NDArray[np.int32]) -> Pieces:
        packed = self._packed
        own = np.searchsorted(packed.boundaries, starts, "right") - 1
        numbers = packed.numbers[own] if isinstance(packed, Relaid) else own
        if self._has_stored_mask:
            numbers = np.where(self._stored["attention_mask"].ravel()[starts], numbers, -1)
        return self._origins.pieces(cu_seqlens, numbers, starts - packed.boundaries[own])

    @property
    def _has_stored_mask(self) -> bool:
        """It marks padding that was not dropped, and may number packed documents."""
        return "attention_mask" in self._run.columns.keys() - (self._run.spec.extra_columns or {})

    @cached_property
    def cu_seqlens_unpadded(self) -> NDArray[np.int32]:
        """The real tokens before each of `cu_seqlens`."""
        return count_before(self.cu_seqlens, self.mask)

    @cached_property
    def max_seqlen(self) -> int:
        """The length of the longest piece."""
        return int(np.diff(self.cu_seqlens).max())

    @cached_property
    def position_ids(self) -> NDArray[np.int32]:
        """Each token's position in its piece, in the shape of `tokens`."""
        return positions_in(self.cu_seqlens, np.int32).reshape(self.tokens.shape)

    @cached_property
    def extra(self) -> dict[str, NDArray[Any]]:
        """`extra_columns`, and the files' own labels and masks: int32, or bool if stored so."""
        named = self._run.spec.extra_columns or {}
        return self._unshifted | {name: self._stored[name] for name in named}

    @cached_property
    def labels(self) -> NDArray[np.int32] | None:
        """In the shape of `tokens`, not shifted: each target's label, and -100 elsewhere.

        They are what the `transform` wrote, or else what the files' labels and masks say. With
        neither they are None, and each real token is a target.
        """
        columns = self._unshifted
        names = [it for it in TARGET_COLUMNS if it in columns]
        if self._packed.labels is not None or not names:
            return self._packed.labels
        targets = np.logical_and.reduce([self.mask, *(columns[it] != fill_of(it) for it in names)])
        labels = np.asarray(columns.get("labels", self.tokens), np.int32)
        return np.where(targets & (labels >= 0), labels, np.int32(IGNORED_LABEL))

    @cached_property
    def _stored(self) -> dict[str, NDArray[Any]]:
        arrays: dict[str, NDArray[Any]] = {}
        for number, name in enumerate(self._run.columns):
            values = self._packed.aligned(number)
            is_boolean = all(name in it.boolean_columns for it in self._run.sources.values())
            arrays[name] = values.astype(bool) if is_boolean else values
        return arrays

    @cached_property
    def _unshifted(self) -> dict[str, NDArray[Any]]:
        """With each value at its own token, and -100 for an id that stands for no label."""
        arrays, ids = dict(self._stored), np.asarray(self.tokens)
        for source in (it for it in self._run.sources.values() if it.answer_columns):
            is_its = np.array([it == source.name for it in self.sources])[:, None]
            shifted = dict.fromkeys(source.shifted, is_its)
            if "labels" in source.answer_columns:
                flat = ids.ravel(), arrays["labels"].ravel(), self.cu_seqlens[:-1]
                if (at := source.labels.shifted_at(*flat)).any() or source.labels.are_shifted:
                    shifted = dict.fromkeys(source.answer_columns, is_its & at.reshape(ids.shape))
            for name, where in shifted.items():
                moved = self._moved(arrays[name], fill_of(name), source.added_eos)
                arrays[name] = np.where(where, moved, arrays[name])
            if (ignored := source.labels.ignored_id) is not None:
                is_ignored = is_its & (arrays["labels"] == ignored) & (ids != ignored)
                arrays["labels"] = np.where(is_ignored, np.int32(IGNORED_LABEL), arrays["labels"])
        return arrays

    def _moved(self, values: NDArray[Any], fill: int, added_eos: int | None) -> NDArray[Any]:
        """One place to the right in each piece. An added EOS that is a target stays one."""
        moved = np.roll(values, 1, axis=1)
        if added_eos is not None:
            lasts = self.cu_seqlens[1:] - 1
            own = lasts[(np.ravel(self.tokens)[lasts] == added_eos) & (moved.flat[lasts] == fill)]
            moved.flat[own] = values.flat[own]
        moved[(self.position_ids == 0) | ~self.mask] = fill
        return moved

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

    def _rows(self, rows: list[int]) -> "Batch":
        packed = Relaid.taken(self._packed, self._run, rows)
        return Batch(packed, self._run, self._checkpoint_at, self._after, self._origins)

    def __repr__(self) -> str:
        return f"<Batch of step {self.step}, tokens {self.tokens.shape}>"
