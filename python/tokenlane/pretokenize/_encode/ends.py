"""The ids that go before and after every document: the tokenizer's own, or those asked for."""

import contextlib
from typing import Any

import numpy as np

from tokenlane.errors import ConfigError


def own_special_ids(
    name: str, tokenizer: Any, vocabulary: dict[str, int]
) -> tuple[list[int], list[int]]:
    """What the tokenizer puts before and after a text, found by trying one."""
    added = tokenizer.encode("").ids
    if not added:
        return [], []
    for text in vocabulary:
        with contextlib.suppress(Exception):  # Not every token is a text that can be encoded.
            bare, whole = (
                tokenizer.encode(text, add_special_tokens=False).ids,
                tokenizer.encode(text).ids,
            )
            if bare and not set(bare) & set(added):
                before = whole.index(bare[0])
                return whole[:before], whole[before + len(bare) :]
    raise ConfigError(f"the tokenizer {name} encodes none of its own tokens; choose another.")


def settle(
    setting: str, asked: str | int | None, own: list[int], vocabulary: dict[str, int]
) -> list[int]:
    """The ids for one end of a document, outermost first, given those that the tokenizer adds."""
    if asked is None:
        return own
    if isinstance(asked, str) and asked in vocabulary:
        asked = vocabulary[asked]
    elif isinstance(asked, np.integer):
        asked = int(asked)
    if type(asked) is not int or asked not in vocabulary.values():
        likely = sorted(token for token in vocabulary if _looks_special(token))[:8]
        hint = f", such as {' '.join(likely)}" if likely else ""
        raise ConfigError(
            f"{setting} is {asked!r}, which the tokenizer does not have. "
            f"Give one of its ids or tokens{hint}."
        )
    if own and own[0] != asked:
        raise ConfigError(
            f"{setting} is id {asked}, but the tokenizer itself puts id {own[0]} there. "
            f"Drop {setting}, or add --no-special-tokens to use yours alone."
        )
    return own or [asked]


def _looks_special(token: str) -> bool:
    return token[:1] + token[-1:] in ("<>", "[]") and any(
        word in token.lower() for word in ("s>", "end", "begin", "start", "eo", "sep", "cls")
    )
