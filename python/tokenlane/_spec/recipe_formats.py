"""YAML, TOML and JSON, read so that the same recipe means the same in each.

Every key is text, a key given twice is an error, and a whole number such as 1e11 is an integer.
"""

import json
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

MAX_BYTES = 2**24
MAX_VALUES = 500_000  # With aliases of aliases, a few lines of YAML can stand for billions.
_TEXT = "tag:yaml.org,2002:str"


def parse(path: Path) -> Any:
    """What a file holds. The errors leave its name to the caller, and quote no value."""
    if path.suffix.lower() not in _PARSERS:
        raise ConfigError(f"a recipe's name tells its format. End it in {', '.join(_PARSERS)}.")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"has over {MAX_BYTES:,} bytes, so it is no recipe. Check the path.")
    try:
        return _with_integers(_PARSERS[path.suffix.lower()](data.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"is not valid {path.suffix[1:].upper()}: {error}.") from None


def _with_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_integers(it) for key, it in value.items()}
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole else value


def _without_twins(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ConfigError(f"the key {quoted(key)} is given twice. Keep one.")
        mapping[key] = value
    return mapping


def _read_yaml(text: str) -> Any:
    """The library's own messages quote what they stumble on, which may be a secret."""
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(text)
        if root and _count_values(root, {}) > MAX_VALUES:
            raise ConfigError(f"has over {MAX_VALUES:,} values, with its aliases written out.")
        return root and yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}, column {error.problem_mark.column + 1}"
        if isinstance(error, DuplicateKeyError):
            raise ConfigError(f"{place}: that key is given twice. Keep one.") from None
        raise ConfigError(
            f"{place}: is not valid YAML. Check the brackets, indent with spaces, and put text "
            "with a sign such as *, & or : in quotes."
        ) from None
    except ConfigError:
        raise
    except Exception:  # A value that does not suit its tag, as in `!!bool maybe`, raises any kind.
        raise ConfigError("is not valid YAML. Check its tags, such as !!int.") from None


def _count_values(node: Node, counts: dict[int, int]) -> int:
    """On its way it makes text of keys, and of values that may name a folder, as dates and 010."""
    if isinstance(node, ScalarNode):
        if str(node.tag).endswith(":timestamp") or re.fullmatch("0[0-9]+", node.value):
            node.tag = _TEXT
        return 1
    if id(node) not in counts:
        counts[id(node)] = MAX_VALUES  # It stays so for an alias inside its own anchor.
        is_mapping = isinstance(node, MappingNode)
        for key, _ in node.value if is_mapping else ():
            key.tag = key.tag if key.value == "<<" else _TEXT
        values = [it for _, it in node.value] if is_mapping else node.value
        counts[id(node)] = 1 + sum(_count_values(it, counts) for it in values)
    return counts[id(node)]


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": _read_yaml,
    ".yml": _read_yaml,
    ".toml": tomllib.loads,
    ".json": lambda text: json.loads(text, object_pairs_hook=_without_twins),
}
