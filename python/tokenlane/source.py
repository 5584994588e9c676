"""One dataset of a mixture."""

import copy
import dataclasses
import math
import numbers
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, cast

from tokenlane._config import hf_dataset
from tokenlane._config.checks import MAX_ID, check_name, check_optional_int
from tokenlane._config.hints import Hints
from tokenlane._config.paths import PathName, Paths, check_paths
from tokenlane._config.schedule import check_schedule
from tokenlane._config.selection import EVERYTHING, Selection
from tokenlane._storage.options import given_options
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow
    from numpy.typing import DTypeLike

LONE_NAME = "default"
MOST_EPOCHS = 100_000


class HuggingFaceDataset(Protocol):
    """Stands for `datasets.Dataset` in annotations."""

    @property
    def cache_files(self) -> list[dict[str, Any]]: ...


class Source:
    """A dataset and its share of a mixture: `Loader({"web": Source(path, weight=0.7), ...})`.

    Where it lies:
        path: A folder, file, glob, URL or saved index, or a list of them; or a
            `datasets.Dataset`. The format is told from the files.
        storage_options: For its store, in place of the loader's.

    Its share:
        weight: Its share of the tokens, against the other sources' weights. A mapping such as
            `{0: 0.7, 10**11: 0.2}` changes it once the job has had that many tokens. If no source
            has one, they count by their size.
        max_epochs: How often a token may come. Then the source's weight goes to the others.

    How to read it:
        column: Its column of tokens, if that is not the loader's.
        eos: An id to end each of its documents with, in place of the loader's. False adds none.
        dtype: The type of its ids, such as "uint16", if they are bare arrays.
        ends_with: The id that ends each document, in files that store no boundaries. Without this
            or `starts_with`, such a file is one document.
        starts_with: The same for an id that begins each document, as in llm.c's files.
        unpad: A column such as "attention_mask". Tokens at which it is 0 are dropped.
        boundaries: For rows that are packed already: a column with the lengths of the documents in
            each, such as "seq_lengths", or with "position" in its name and each token's position.

    Which documents, fixed for a run:
        where: An SQL condition that a row must meet, such as "score >= 3". It sees the files'
            columns and hive partitions, and `_tokens`, `_file` and `_row`. It needs DuckDB.
        without: A Parquet or CSV file, or an Arrow table, of rows to leave out. A row goes if it
            matches one of those in all of their columns.
        holdout: A share of the documents to keep out of training. `held_out()` gives them.
    """

    # For one that release 0.1.0 pickled, as Lightning does with a module's hyperparameters.
    eos: int | Literal[False] | None = None
    hints = Hints.checked(None, None, None)
    selection = EVERYTHING
    max_epochs: int | None = None
    boundaries: str | None = None
    storage_options: Mapping[str, object] | None = None

    def __init__(
        self,
        path: Paths | HuggingFaceDataset,
        weight: float | Mapping[Any, float | Mapping[str, float]] | None = None,
        column: str | None = None,
        *,
        eos: int | Literal[False] | None = None,
        dtype: "DTypeLike | None" = None,
        ends_with: int | None = None,
        starts_with: int | None = None,
        where: str | None = None,
        without: "PathName | pyarrow.Table | None" = None,
        holdout: float | None = None,
        max_epochs: int | None = None,
        unpad: str | None = None,
        boundaries: str | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        self.paths = check_paths("source", hf_dataset.files_of(path) or cast(Paths, path))
        self.weight = None if weight is None else check_schedule("weight", weight, _check_weight)
        self.column = None if column is None else check_name("column", column)
        self.eos = False if eos is False else check_optional_int("eos", eos, 0, MAX_ID)
        self.hints = Hints.checked(dtype, ends_with, starts_with)
        self.selection = Selection.checked(where, without, holdout, unpad)
        self.max_epochs = check_optional_int("max_epochs", max_epochs, 1, MOST_EPOCHS)
        self.boundaries = None if boundaries is None else check_name("boundaries", boundaries)
        self.storage_options = None if storage_options is None else given_options(storage_options)

    def held_out(self, *, keep_weight: bool = False) -> Self:
        """The `holdout` as a source, by default with no weight. `where` and `without` hold too."""
        if self.selection.holdout is None:
            raise ConfigError(f"{self.paths[0]}: nothing is held out. Give the Source holdout=.")
        held = copy.copy(self)
        held.weight, held.max_epochs = self.weight if keep_weight else None, None
        held.selection = dataclasses.replace(self.selection, is_held_out=True)
        return held

    def __repr__(self) -> str:
        weight = self.weight and {key: float(value) for key, value in self.weight.points()}
        rest = {"eos": self.eos, **vars(self.hints), **self.selection.arguments()}
        rest |= {"max_epochs": self.max_epochs, "boundaries": self.boundaries}
        more = "".join(f", {name}={it!r}" for name, it in rest.items() if it is not None)
        made = f"Source({list(self.paths)!r}, weight={weight!r}, column={self.column!r}{more})"
        return made + ".held_out()" * self.selection.is_held_out


OneSource = Paths | HuggingFaceDataset | Source
Sources = OneSource | Mapping[str, OneSource]


def check_sources(sources: Sources) -> dict[str, Source]:
    """By name, and sorted, so that the order does not depend on how the mapping was written."""
    if isinstance(sources, list | tuple) and any(isinstance(it, Source) for it in sources):
        raise ConfigError('each source of a mixture needs a name: {"web": Source(...), ...}.')
    hf_dataset.refuse_splits(sources)
    named = sources if isinstance(sources, Mapping) else {LONE_NAME: sources}
    if not named:
        raise ConfigError("the mixture has no source. Give {name: Source(path), ...}.")
    checked = {
        check_name("a source's name", name): it if isinstance(it, Source) else Source(it)
        for name, it in named.items()
    }
    unweighted = [name for name, source in checked.items() if source.weight is None]
    if 0 < len(unweighted) < len(checked):
        raise ConfigError(
            f"source {unweighted[0]!r} has no weight, and others have. Give each one, or none."
        )
    return dict(sorted(checked.items()))


def _check_weight(name: str, weight: Any) -> Fraction:
    """As it is written, so that 0.7 against 0.3 is the same mixture as 7 against 3."""
    is_number = isinstance(weight, numbers.Real | Decimal) and not isinstance(weight, bool)
    if not is_number or not math.isfinite(weight) or float(weight) < 0:
        raise ConfigError(f"{name} is {weight!r}; give a finite number, 0 or more.")
    return Fraction(str(weight))
