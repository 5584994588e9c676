"""Whether the tokenizers that a run's files record give each id the same meaning."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokenlane._catalog.catalog import Catalog
from tokenlane._support import vocabulary
from tokenlane.errors import DataError

_FILE = "tokenizer.json"


class _Recorded(NamedTuple):
    path: str  # Of a file that records it.
    name: str
    mark: str = ""
    dtype: str = ""  # If it was chosen by the vocabulary's size, as datatrove does.

    def __str__(self) -> str:
        return f"{self.path} ({self.name})"

    @property
    def short_name(self) -> str:
        return self.name.removesuffix(_FILE).rstrip("/").rpartition("/")[2].lower()


def refuse_two_vocabularies(catalogs: Iterable[Catalog]) -> None:
    for one, other in _pairs(catalogs):
        if _are_two(one, other):
            raise DataError(
                f"{one} and {other} are of two tokenizers, in which the same ids mean other "
                "tokens. Tokenize one of them again, with the model's."
            )


def doubt_of_vocabularies(catalogs: Iterable[Catalog]) -> Iterator[str]:
    """Of two whose names differ, and which cannot be compared. They may be the same."""
    for one, other in _pairs(catalogs):
        if _are_two(one, other) is None and one.short_name != other.short_name:
            yield (
                f"{one} and {other} may be of two tokenizers. They are compared if each one's "
                f"{_FILE} is at that path, or in the Hub's cache."
            )
            return


def _are_two(one: _Recorded, other: _Recorded) -> bool | None:
    """None if that cannot be told."""
    if one.mark and other.mark:
        return vocabulary.differ(one.mark, other.mark)
    return True if len({one.dtype, other.dtype} - {""}) == 2 else None


def _pairs(catalogs: Iterable[Catalog]) -> Iterator[tuple[_Recorded, _Recorded]]:
    found: dict[str, _Recorded] = {}
    for catalog in catalogs:
        for index in catalog.survey.shard_indexes:
            name, mark = index.tokenizer_name, index.tokenizer_mark
            found[mark or name] = _Recorded(index.path, name, mark)
        for it in (it for it in catalog.files if it.tokenizer and it.tokens):
            found[it.tokenizer] = _Recorded(it.info.path, it.tokenizer, dtype=it.dtype)
    kinds = [it for key, it in found.items() if key]
    marked = [it._replace(mark=it.mark or _mark_by_name(it.name)) for it in kinds if kinds[1:]]
    return itertools.combinations(marked, 2)


def _mark_by_name(name: str) -> str:
    """Empty unless this machine has the tokenizer, and can read it. Nothing is downloaded."""
    with contextlib.suppress(Exception):  # tokenizers raises nothing narrower.
        import huggingface_hub
        import tokenizers

        path = next(filter(os.path.isfile, (name, f"{name}/{_FILE}")), None)
        repo, _, revision = name.partition("@")
        found = path or huggingface_hub.try_to_load_from_cache(repo, _FILE, None, revision or None)
        if isinstance(found, str):
            return vocabulary.mark_of(tokenizers.Tokenizer.from_file(found))
    return ""
