"""A batch as text, for a terminal and for a notebook."""

import functools
import html
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tokenlane._config.targets import IGNORED_LABEL
from tokenlane._map.keys import Indices, check_indices
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError
from tokenlane.source import LONE_NAME

Decode = Callable[[list[int]], str]

_LEAD_TOKENS = 4  # A token's text can depend on those before it, as a word's first space does.
_STYLES = {
    "text": "",
    "context": "opacity:.6",
    "target": "background:#3c84",
    "padding": "opacity:.6",
}


class Span(NamedTuple):
    """Tokens of one piece and one kind, which is a key of `_STYLES`."""

    start: int
    end: int
    kind: str
    text: str
    is_note: bool  # The text is about the tokens, and not theirs.


class Shown:
    """Its `repr` is the plain form, and notebooks ask it for HTML."""

    def __init__(self, batch: Any, tokenizer: Any, rows: Indices | None) -> None:
        decode, kinds = _decoder(tokenizer), _kinds_of(batch)
        self._rows: list[tuple[str, list[list[Span]]]] = []  # A heading, and the pieces.
        # `tokenizers` leaves out an id that it lacks. Alone, a space may decode to nothing too.
        is_known = functools.cache(lambda it: it >= 0 and bool(decode([it, it])))
        width, edges = batch.tokens.shape[1], batch.cu_seqlens
        for row in check_indices(rows, len(kinds)).ravel().tolist():
            ids, row_kinds = batch.tokens[row].tolist(), kinds[row].tolist()
            own = edges[(edges >= row * width) & (edges <= (row + 1) * width)] - row * width
            pieces = [
                list(_spans(range(*ends), ids, row_kinds, decode, is_known))
                for ends in itertools.pairwise(own.tolist())
            ]
            self._rows.append((_heading(batch, row), pieces))

    def show(self) -> None:
        ipython = sys.modules.get("IPython")
        if ipython and ipython.get_ipython():
            ipython.display.display(self)
        else:
            encoding = sys.stdout.encoding or "utf-8"
            print(repr(self).encode(encoding, "backslashreplace").decode(encoding))

    def __repr__(self) -> str:
        """Texts are quoted as Python quotes them, which escapes all that a terminal would obey."""
        lines = []
        for heading, pieces in self._rows:
            lines.append(heading)
            digits = len(str(pieces[-1][-1].end))
            for piece in pieces:
                for span in piece:
                    mark = "+" if span is piece[0] else "|"
                    text = span.text if span.is_note else repr(span.text)
                    where = f"{span.start:>{digits}}:{span.end:<{digits}}"
                    lines.append(f"  {mark} {where}  {span.kind:<7}  {text}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        """Each piece is in a <pre>, where a notebook takes no $ for a formula."""
        frame = "white-space:pre-wrap;margin:4px 0;padding-left:6px;border-left:3px solid #888"
        return "".join(
            f"<pre><b>{html.escape(heading)}</b></pre>"
            + "".join(f'<pre style="{frame}">{"".join(map(_as_html, it))}</pre>' for it in pieces)
            for heading, pieces in self._rows
        )


def _decoder(tokenizer: Any) -> Decode:
    if isinstance(tokenizer, str | os.PathLike):
        # This brings in pyarrow, which a loader does without.
        from tokenlane.pretokenize._encode.encoder import open_decoder

        return open_decoder(os.fsdecode(tokenizer))
    # transformers' own decode() may take out spaces that the ids have.
    tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if isinstance(tokenizer, bytes) or not hasattr(tokenizer, "decode"):
        raise ConfigError(
            f"tokenizer is {quoted(tokenizer)}; give one of transformers or tokenizers, a "
            "tokenizer.json, its folder or a Hub name."
        )
    return functools.partial(tokenizer.decode, skip_special_tokens=False)


def _kinds_of(batch: Any) -> Any:
    real = batch.mask.copy()
    if batch._run.spec.transform is None:  # Which may have moved the tokens.
        real &= batch.extra.get("attention_mask", 1) != 0
    labels = batch.labels
    kinds = "text" if labels is None else np.where(labels != IGNORED_LABEL, "target", "context")
    return np.where(real, kinds, "padding")


def _heading(batch: Any, row: int) -> str:
    source = batch.sources[row]
    if source is None:
        return f"row {row}: filler"
    of_source = f", from {source!r}" if source != LONE_NAME else ""
    return f"row {row}: sequence {batch.sequence_ids[row]}{of_source}"


def _spans(
    piece: range, ids: list[int], kinds: list[str], decode: Decode, is_known: Callable[[int], bool]
) -> Iterator[Span]:
    lead: list[int] = []
    for (kind, has_text), group in itertools.groupby(
        piece, lambda at: (kinds[at], kinds[at] != "padding" and is_known(ids[at]))
    ):
        positions = list(group)
        start, end = positions[0], positions[-1] + 1
        own = ids[start:end]
        if has_text:
            before, joined = decode(lead), decode(lead + own)
            text = joined[len(before) :] if joined.startswith(before) else decode(own)
            lead = (lead + own)[-_LEAD_TOKENS:]
        elif kind == "padding":
            text = f"({len(own):,} of padding)"
        else:
            text = f"(ids that the tokenizer lacks: {', '.join(map(str, own))})"
        yield Span(start, end, kind, text, is_note=not has_text)


def _as_html(span: Span) -> str:
    text = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in span.text)
    style = _STYLES[span.kind] + ";font-style:italic" * span.is_note
    title = f"{span.kind} {span.start}:{span.end}"
    return f'<span style="{style}" title="{title}">{html.escape(text)}</span>'
