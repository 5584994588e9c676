"""YAML, TOML and JSON, read so that the same recipe means the same in each.

Every key is text, a key given twice is an error, and a whole number such as 1e11 is an integer.
"""

import json
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import yaml  # type: ignore[import-untyped]

from tokenlane.errors import ConfigError

MAX_BYTES = 2**24
_TAG = "tag:yaml.org,2002:"


def parse(path: Path) -> Any:
    """What a file holds. The errors leave its name to the caller, and quote no secret."""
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
        return _PARSERS[path.suffix.lower()](data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise ConfigError(f"line {line} is not valid YAML: {cause}.") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise ConfigError(f"is not valid {path.suffix[1:].upper()}: {error}.") from None


def _number(text: str) -> int | float:
    number = float(text.replace("_", ""))
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def _without_twins(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ConfigError(f"the key {key!r} is given twice. Keep one.")
        mapping[key] = value
    return mapping


class _Yaml(yaml.SafeLoader):  # type: ignore[misc]
    """Without the guesses of YAML 1.1, to which `no` is false, `010` is 8 and `1e11` is text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def compose_mapping_node(self, anchor: str | None) -> Any:
        """Checked as written: once `<<` has merged another mapping in, twins are overrides."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"line {line}: a list or a mapping cannot be a key.")
            if key.value in seen:
                raise ConfigError(f"line {line}: the key {key.value!r} is given twice. Keep one.")
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
        return node


_WHOLE = r"[-+]?(0|[1-9](_?[0-9])*)"
for _kind, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": _WHOLE,
    "float": rf"({_WHOLE}(\.([0-9]_?)*)?|[-+]?\.([0-9]_?)+)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Yaml.add_implicit_resolver(_TAG + _kind, re.compile(rf"({_pattern})\Z"), None)
_Yaml.add_constructor(_TAG + "float", lambda reader, node: _number(reader.construct_scalar(node)))

_PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": lambda text: yaml.load(text, _Yaml),
    ".yml": lambda text: yaml.load(text, _Yaml),
    ".toml": lambda text: tomllib.loads(text, parse_float=_number),
    ".json": lambda text: json.loads(text, parse_float=_number, object_pairs_hook=_without_twins),
}
