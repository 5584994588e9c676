"""What the card of a dataset that was downloaded from the Hub says of its files."""

import bisect
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from tokenlane._catalog.discovery import Found
from tokenlane._storage.globs import matches
from tokenlane.errors import StorageError

_HEADER = re.compile(rb"\s*---\r?\n(.*?)\n---", re.DOTALL)
_LARGEST = 2**22
# A card may be closed to its reader, or wrong in any way.
_PROVING_NOTHING = StorageError, YAMLError, LookupError, TypeError, AttributeError, RecursionError


def not_for_training(found: Found, names: Sequence[str]) -> dict[str, str]:
    """Those of `names` that are only in other splits, or in other configs than a default one.

    Each comes with where the card puts it. There are none unless some file is for training.
    """
    card = next((it for it in found.side_files if found.name_of(it.path) == "README.md"), None)
    if card is None or found.is_split:
        return {}
    with contextlib.suppress(*_PROVING_NOTHING):
        header = _HEADER.match(found.storage.read(card, 0, min(card.size, _LARGEST)))
        if not header or b"data_files" not in header[1]:
            return {}
        configs = YAML(typ="base").load(header[1])["configs"]
        defaults = list(filter(_is_default, configs))
        places, wanted, names = dict[str, str](), set(), sorted(names)
        for config in configs:
            for split, pattern in _patterns(config):
                files = _named_by(pattern, names)
                places |= dict.fromkeys(files, f'split "{split}" of "{config["config_name"]}"')
                if "train" in split.lower() and (not defaults or _is_default(config)):
                    wanted.update(files)
        return {name: it for name, it in places.items() if wanted and name not in wanted}
    return {}


def _is_default(config: dict[str, Any]) -> bool:
    return config["config_name"] == "default" or config.get("default") in ("true", "True")


def _patterns(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each with its split."""

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    for entry in listed(config.get("data_files", [])):
        split = {"split": "train", "path": entry} if isinstance(entry, str) else entry
        for path in listed(split["path"]):
            yield split["split"], os.path.normpath(os.path.join(config.get("data_dir", ""), path))


def _named_by(pattern: str, names: Sequence[str]) -> list[str]:
    """`names` are sorted. A card may have thousands of patterns."""
    start = re.split(r"[*?\[]", pattern)[0]
    first, end = (bisect.bisect_left(names, it) for it in (start, f"{start}\U0010ffff"))
    return [it for it in names[first:end] if matches(pattern, it)]
