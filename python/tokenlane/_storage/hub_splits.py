"""Which files of a Hub dataset make a split, as `datasets` itself tells.

It finds them by looking at a folder, so it is shown one of empty files with the dataset's names.
"""

import importlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tokenlane._support.extras import require
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, DataError, TokenlaneError

_CARD_FILES = ["README.md", ".huggingface.yaml"]  # The second adds to the head of the first.
# What a config may tell the reader of `datasets`, so that it gives only some of the files' rows.
_CHOOSING_ROWS = ("filters", "field", "skiprows", "skipfooter", "nrows")


class Wording(NamedTuple):
    """How the user picks a config or a split, with `{}` for either word, and some files."""

    choose: str
    pick_files: str
    extra: str


AS_FLAGS = Wording("Pass --{} with", "Pick files with --files", extra="tokenize")
IN_THE_URL = Wording("End the URL with ?{}= and", "Put a folder or a glob in the URL", extra="hub")


def files_of_split(
    url: str,
    names: list[str],
    read: Callable[[str], bytes],
    config: str | None,
    split: str | None,
    say: Wording,
) -> list[str]:
    """Those of `names` in a config and split. `read` gives a file of the card."""
    require("datasets", extra=say.extra, conda="datasets")
    card = {name: read(name) for name in _CARD_FILES if name in names}
    try:
        chosen = _choose_config(url, names, _parse_card(card), config, say)
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve()
            for name in names:
                if (path := (root / name).resolve()).is_relative_to(root):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch()
            return _resolve(url, root, chosen, split or "train", say)
    except (TokenlaneError, Warning):
        raise
    except Exception as error:  # A card may be wrong in any way.
        raise DataError(
            f"{url}: `datasets` cannot tell its splits ({error}). "
            f"{say.pick_files}, and name no config or split."
        ) from None


def _parse_card(files: dict[str, bytes]) -> Any:
    hub, yaml = map(importlib.import_module, ["huggingface_hub", "yaml"])
    readme, more = (files.get(name) for name in _CARD_FILES)
    fields = {} if readme is None else hub.DatasetCard(readme.decode()).data.to_dict()
    return hub.DatasetCardData(**fields | (yaml.safe_load(more or "") or {}))


def _choose_config(
    url: str, names: list[str], card: Any, wanted: str | None, say: Wording
) -> dict[str, Any]:
    """The card's entry for a config. If it lists none, a config is a folder."""
    metadata = importlib.import_module("datasets.utils.metadata")
    configs = metadata.MetadataConfigs.from_dataset_card_data(card)
    if not configs:
        if any(name.startswith(f"{wanted}/") for name in names):
            configs[wanted] = {"data_dir": wanted}
        configs["default"] = {}
    wanted = wanted or configs.get_default_config_name() or "default"
    if wanted not in configs:
        raise ConfigError(
            f'{url} has no config "{wanted}". {say.choose.format("config")} one of: '
            f"{', '.join(configs)}."
        )
    if rules := [it for it in _CHOOSING_ROWS if configs[wanted].get(it)]:
        raise ConfigError(
            f'{url}: the config "{wanted}" has only the rows that its `{rules[0]}` chooses, which '
            f"tokenlane does not apply. {say.pick_files} and name no config, to read all of their "
            "rows. A Source's where= can then choose among them."
        )
    return dict(configs[wanted])


def _resolve(url: str, root: Path, config: dict[str, Any], split: str, say: Wording) -> list[str]:
    data_files = importlib.import_module("datasets.data_files")
    base = str(root / (config.get("data_dir") or ""))

    def named_by(patterns: list[str]) -> set[str]:
        paths = data_files.DataFilesList.from_patterns(patterns, base_path=base)
        return {str(Path(path).resolve().relative_to(root)) for path in paths}

    listed = config.get("data_files")
    found = data_files.sanitize_patterns(listed) if listed else data_files.get_data_patterns(base)
    splits = {str(name): patterns for name, patterns in found.items()}
    if split not in splits:
        raise ConfigError(
            f'{url} has no split "{split}". {say.choose.format("split")} one of: '
            f"{', '.join(splits)}."
        )
    if not listed and (others := named_by(["**"]).difference(*map(named_by, splits.values()))):
        warn(
            f"{len(others):,} files of the dataset, such as {min(others)}, are named for no split, "
            f"and are left out. {say.pick_files} to read them."
        )
    return list(named_by(splits[split]))
