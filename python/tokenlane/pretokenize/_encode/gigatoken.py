"""A quicker engine, which is trusted only as far as samples of its ids are those of tokenizers."""

import functools
import sys
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane._support.extras import require
from tokenlane.errors import ConfigError, DataError

Encoded = tuple[NDArray[Any], NDArray[Any]]  # The ids of texts end to end, and each one's count.

_SAMPLED_CHARACTERS = 1000  # Of a text. The other engine takes thirty times as long over them.
_MOST_TOKENS = 2**26  # It never drops a word from its cache, so after these it is made anew.
_PROBE = "  It's 1234567.89,\r\n\n\tNAÏVE e\u0301 \ufb01 日本語 🙂\u00a0\u200b x  \n"


class Gigatoken:
    def __init__(self, definition: str, reference: Callable[[list[str]], Encoded]) -> None:
        self._reference = reference
        self._definition = definition
        self._tokenizer = self._load()
        self._tokens = 0

    def encode(self, texts: list[str]) -> Encoded:
        """Raises DataError if the `reference` has other ids for a sample.

        The two know different releases of Unicode, so it takes the texts with new characters.
        """
        new = {number: it for number, it in enumerate(texts) if _has_new_character(it)}
        if not new:
            return self._encode_checked(texts)
        known = [it for number, it in enumerate(texts) if number not in new]
        ours = iter(_split(self._encode_checked(known)))
        theirs = iter(_split(self._reference(list(new.values()))))
        lists = [next(theirs if number in new else ours) for number in range(len(texts))]
        return np.concatenate(lists), np.array(list(map(len, lists)), np.int64)

    def _encode_checked(self, texts: list[str]) -> Encoded:
        unusual = next((it for it in texts if not it.isascii()), "")
        samples = [_middle_of(it) for it in (*texts[len(texts) // 2 :][:1], unusual)]
        ids, lengths = self._encode([*texts, *samples])
        end = int(lengths[: len(texts)].sum())
        if text := self._first_difference(samples, (ids[end:], lengths[len(texts) :])):
            raise DataError(
                f"gigatoken and tokenizers give different ids for the text {text[:60]!r}. "
                "Tokenize into a new folder, without --engine gigatoken."
            )
        return ids[:end], lengths[: len(texts)]

    def try_out(self, added: list[str]) -> None:
        """On what engines tend to differ in, which a sample of real text may lack."""
        texts = [_PROBE, *(f"a {it} b{it}\n{it}c" for it in added)]
        if text := self._first_difference(texts, self._encode(texts)):
            raise ConfigError(
                f"with this tokenizer, gigatoken and tokenizers give different ids for {text!r}. "
                "Leave --engine out."
            )

    def _first_difference(self, texts: list[str], found: Encoded) -> str | None:
        pairs = zip(texts, _split(found), _split(self._reference(texts)), strict=True)
        return next((text for text, one, other in pairs if not np.array_equal(one, other)), None)

    def _encode(self, texts: list[str]) -> Encoded:
        if self._tokens > _MOST_TOKENS:
            self._tokenizer, self._tokens = self._load(), 0
        lists = self._tokenizer.encode_batch(texts, parallel=False).layout
        offsets = np.asarray(lists.offsets, np.int64)
        self._tokens += int(offsets[-1])
        return np.asarray(lists.content.data)[offsets[0] : offsets[-1]], np.diff(offsets)

    def _load(self) -> Any:
        library = require("gigatoken", extra="gigatoken", conda=None)
        try:
            return library.Tokenizer.from_json(self._definition)
        except (ValueError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]  # The rest is a place in its source.
            raise ConfigError(
                f"gigatoken cannot use this tokenizer ({cause}). Leave --engine out."
            ) from None


gigatoken_of = functools.lru_cache(maxsize=1)(Gigatoken)


@functools.cache
def _unassigned() -> NDArray[np.bool_]:
    return np.array([unicodedata.category(chr(it)) == "Cn" for it in range(sys.maxunicode + 1)])


def _has_new_character(text: str) -> bool:
    if text.isascii():
        return False
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    return bool(_unassigned().take(points).any())


def _split(encoded: Encoded) -> list[NDArray[Any]]:
    ids, lengths = encoded
    return np.split(ids, np.cumsum(lengths)[:-1])


def _middle_of(text: str) -> str:
    return text[max(len(text) - _SAMPLED_CHARACTERS, 0) // 2 :][:_SAMPLED_CHARACTERS]
