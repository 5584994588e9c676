"""Special tokens: those that go round every document, and those that only the config has."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from tokenlane._support.quoting import quoted
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError
from tokenlane.pretokenize._settings import TokenizeSpec

_Ends = tuple[list[int], list[int]]  # The ids before a text, and those after it.

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def choose_ends(spec: TokenizeSpec, tokenizer: Any, vocabulary: dict[str, int]) -> _Ends:
    """The tokenizer's own, or those asked for."""
    prefix, suffix = (
        _own_ends(spec.tokenizer, tokenizer, vocabulary) if spec.add_special_tokens else ([], [])
    )
    return (
        _settle("--bos", spec.bos, prefix, vocabulary),
        _settle("--eos", spec.eos, suffix[::-1], vocabulary)[::-1],
    )


def _own_ends(name: str, tokenizer: Any, vocabulary: dict[str, int]) -> _Ends:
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


def _settle(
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
            f"{setting} is {quoted(asked)}, which the tokenizer does not have. "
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


def read_config_tokens(tokenizer_file: Path) -> list[dict[str, Any]]:
    """The tokens that transformers adds from tokenizer_config.json, as `AddedToken` takes them."""
    path = tokenizer_file.with_name("tokenizer_config.json")
    if tokenizer_file.name != "tokenizer.json" or not path.exists():
        return []
    try:
        return _tokens_in(json.loads(path.read_bytes()))
    except (OSError, ValueError, AttributeError, KeyError, TypeError) as error:
        warn(f"{path} cannot be read ({error!r}), so its tokens are not added. Restore it.")
        return []


def _tokens_in(config: dict[str, Any]) -> list[dict[str, Any]]:
    numbered = config.get("added_tokens_decoder") or {}
    tokens = {numbered[it]["content"]: _arguments(numbered[it]) for it in sorted(numbered, key=int)}

    keys = [f"{role}_token" for role in _ROLES] + [it for it in config if it.endswith("_token")]
    named = [config.get(key) for key in keys]
    for key in ("extra_special_tokens", "additional_special_tokens"):
        listed = config.get(key) or []
        named += listed.values() if isinstance(listed, dict) else listed
    for token in named:
        if token and isinstance(token, str | dict):  # Not a switch, such as add_bos_token.
            entry = {"content": token} if isinstance(token, str) else token
            tokens.setdefault(entry["content"], _arguments(entry) | {"special": True})
    return list(tokens.values())


def _arguments(entry: dict[str, Any]) -> dict[str, Any]:
    flags = {flag: bool(entry[flag]) for flag in _FLAGS if flag in entry}
    return {"content": str(entry["content"]), **flags}
