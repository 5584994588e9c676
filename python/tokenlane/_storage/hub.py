"""The client of the Hugging Face Hub, and the splits of its datasets, for loaders and `tokenize`.

The client is huggingface_hub's own, so that logins, renewed tokens, proxies and HF_HUB_OFFLINE work
as they do in any other program.
"""

import contextlib
import contextvars
import importlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tokenlane._storage.bridge.failures import RequestError, Retry, explained
from tokenlane._storage.options import secrets_in
from tokenlane._storage.origins import is_among, origin_of
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError, DataError, TokenlaneError

CHECK_DATASET = (
    "Check the dataset's name and revision, and the network. A gated or private one needs "
    "`hf auth login`, or HF_TOKEN."
)
_STALL_SECONDS = 60
_hub_in_use = contextvars.ContextVar("hub_in_use", default="")  # Its origin.
_CARD_FILES = ["README.md", ".huggingface.yaml"]  # The second adds to the head of the first.
# What a config may tell the reader of `datasets`, so that it gives only some of the files' rows.
_CHOOSING_ROWS = ("filters", "field", "skiprows", "skipfooter", "nrows")


@contextlib.contextmanager
def hub_client(options: Mapping[str, Any], advice: str, *, extra: str) -> Iterator[Any]:
    """An `HfApi` for the `token` and `endpoint` in `options`, whose token goes nowhere else.

    Args:
        advice: What to do about a failure that waiting cannot mend.
        extra: The extra to name if huggingface_hub is missing.

    Raises:
        RequestError: For any failure in the block.
    """
    hub = require("huggingface_hub", extra=extra, conda="huggingface_hub")
    api = hub.HfApi(endpoint=options.get("endpoint"), token=options.get("token"))
    if _guard not in (hooks := hub.get_session().event_hooks["request"]):
        hooks.append(_guard)
    before = _hub_in_use.set(origin_of(api.endpoint))
    try:
        yield api
    except Exception as error:  # Its errors share no base with those of its HTTP client.
        if hub.constants.HF_HUB_OFFLINE:
            raise RequestError(
                "HF_HUB_OFFLINE is set, so the Hub is not asked",
                advice="Unset it. Or fetch the files with `hf download` first, and give the folder "
                "that it prints.",
            ) from None
        failure = explained(error, secrets_in(options))
        if failure.retry != Retry.ALWAYS:
            failure.advice = advice
        raise failure from None
    finally:
        _hub_in_use.reset(before)


def _guard(request: Any) -> None:
    """Mends our own requests, and leaves those of the rest of the program as they are.

    huggingface_hub sends its token wherever a listing's next page is, and to any port of the Hub's
    host. It also waits for a listing without end.
    """
    if origin := _hub_in_use.get():
        if not is_among(str(request.url), [origin]):
            request.headers.pop("Authorization", None)
        limits = request.extensions["timeout"]
        request.extensions["timeout"] = {name: it or _STALL_SECONDS for name, it in limits.items()}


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
    """Those of `names` in a config and split, as `datasets` tells. `read` gives a file of the card.

    It finds them by looking at a folder, so it is shown one of empty files with those names.
    """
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
            return _resolve(url, root, chosen, split, say)
    except TokenlaneError:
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


def _resolve(
    url: str, root: Path, config: dict[str, Any], wanted: str | None, say: Wording
) -> list[str]:
    data_files = importlib.import_module("datasets.data_files")
    base = str(root / (config.get("data_dir") or ""))

    def named_by(patterns: list[str]) -> set[str]:
        paths = data_files.DataFilesList.from_patterns(patterns, base_path=base)
        return {str(Path(path).resolve().relative_to(root)) for path in paths}

    listed, split = config.get("data_files"), wanted or "train"
    found = data_files.sanitize_patterns(listed) if listed else data_files.get_data_patterns(base)
    splits = {str(name): patterns for name, patterns in found.items()}
    if split not in splits:
        raise ConfigError(
            f'{url} has no split "{split}". {say.choose.format("split")} one of: '
            f"{', '.join(splits)}."
        )
    names = named_by(splits[split])
    if not listed and not wanted:
        endings = {Path(it).suffix for it in names}
        unnamed = named_by(["**"]).difference(*map(named_by, splits.values()))
        if others := [it for it in unnamed if Path(it).suffix in endings]:
            raise ConfigError(
                f"{url}: {len(others):,} of its files, such as {min(others)}, are named for no "
                f"split. {say.choose.format('split')} train to leave them out, as `datasets` does. "
                f"{say.pick_files} to read them."
            )
    return list(names)
