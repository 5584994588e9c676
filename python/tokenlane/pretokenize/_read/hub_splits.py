"""Which files of a Hub dataset make a split, as `datasets` itself tells.

It finds them by looking at a folder, so it is shown one of empty files with the dataset's names.
"""

import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

from tokenlane._support.extras import require
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, DataError, TokenlaneError
from tokenlane.pretokenize._settings import Selection

CARD_FILES = ["README.md", ".huggingface.yaml"]  # The second adds to the head of the first.


def _datasets(module: str) -> ModuleType:
    return require(f"datasets.{module}", extra="tokenize", conda="datasets")


def files_of_split(url: str, names: list[str], snapshot: Path, selection: Selection) -> list[str]:
    """Those of `names` in the selected config and split. The folder `snapshot` has the card."""
    try:
        config = _choose_config(url, names, _read_card(snapshot), selection.config)
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve()
            for name in names:
                if (path := (root / name).resolve()).is_relative_to(root):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch()
            return _resolve(url, root, config, selection.split or "train")
    except (TokenlaneError, Warning):
        raise
    except Exception as error:  # A card may be wrong in any way.
        raise DataError(
            f"{url}: `datasets` cannot tell its splits ({error}). "
            "Pick files with --files, and give no --config or --split."
        ) from None


def _read_card(snapshot: Path) -> Any:
    hub = require("huggingface_hub", extra="tokenize", conda="huggingface_hub")
    readme, more = (snapshot / name for name in CARD_FILES)
    fields = hub.DatasetCard.load(readme).data.to_dict() if readme.exists() else {}
    if more.exists():
        fields |= (
            require("yaml", extra="tokenize", conda="pyyaml").safe_load(more.read_bytes()) or {}
        )
    return hub.DatasetCardData(**fields)


def _choose_config(url: str, names: list[str], card: Any, wanted: str | None) -> dict[str, Any]:
    """The card's entry for a config. If it lists none, a config is a folder."""
    configs = _datasets("utils.metadata").MetadataConfigs.from_dataset_card_data(card)
    if not configs:
        if any(name.startswith(f"{wanted}/") for name in names):
            configs[wanted] = {"data_dir": wanted}
        configs["default"] = {}
    wanted = wanted or configs.get_default_config_name() or "default"
    if wanted not in configs:
        raise ConfigError(
            f'{url} has no config "{wanted}". Pass --config with one of: {", ".join(configs)}.'
        )
    return dict(configs[wanted])


def _resolve(url: str, root: Path, config: dict[str, Any], split: str) -> list[str]:
    data_files = _datasets("data_files")
    base = str(root / (config.get("data_dir") or ""))

    def named_by(patterns: list[str]) -> set[str]:
        paths = data_files.DataFilesList.from_patterns(patterns, base_path=base)
        return {str(Path(path).resolve().relative_to(root)) for path in paths}

    listed = config.get("data_files")
    found = data_files.sanitize_patterns(listed) if listed else data_files.get_data_patterns(base)
    splits = {str(name): patterns for name, patterns in found.items()}
    if split not in splits:
        raise ConfigError(
            f'{url} has no split "{split}". Pass --split with one of: {", ".join(splits)}.'
        )
    if not listed and (others := named_by(["**"]).difference(*map(named_by, splits.values()))):
        warn(
            f"{len(others):,} files of the dataset, such as {min(others)}, are named for no split, "
            "and are left out. Pick files with --files to read them."
        )
    return list(named_by(splits[split]))
