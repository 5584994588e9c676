"""The tokens that transformers adds to a tokenizer.json, from the tokenizer_config.json by it."""

import json
from pathlib import Path
from typing import Any

from tokenlane._support.warn import warn

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_config_tokens(tokenizer_file: Path) -> list[dict[str, Any]]:
    """The arguments of an `AddedToken` for each, in the order in which transformers adds them."""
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
