"""The address of a dataset on the Hugging Face Hub, or of some of its files."""

import re
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

_ADDRESS = re.compile(
    r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/?]+|[^/?]+))?"
    r"(?:/(?P<path>.*?))?/*(?:\?(?P<query>\w+=.*))?"
)


def is_on_hub(path: str) -> bool:
    return path.startswith("hf://")


class HubAddress(NamedTuple):
    repo: str
    revision: str | None
    path: str  # Or a glob. Empty for the whole dataset.
    config: str | None
    split: str | None

    @classmethod
    def of(cls, url: str) -> Self:
        parts = _ADDRESS.fullmatch(url)
        query = dict(parse_qsl(parts["query"], keep_blank_values=True)) if parts else {}
        if not parts or query.keys() - {"config", "split"} or not all(query.values()):
            raise ConfigError(
                f"{quoted(url)} is not a dataset's address; write hf://datasets/org/name, and "
                "after it any of @revision, /path and ?config=NAME&split=NAME."
            )
        revision = parts["revision"] and unquote(parts["revision"])
        return cls(
            parts["repo"], revision, parts["path"] or "", query.get("config"), query.get("split")
        )

    @property
    def root(self) -> str:
        return f"hf://datasets/{self.repo}" + (f"@{self.revision}" if self.revision else "")
