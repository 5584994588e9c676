"""One dataset of a mixture."""

import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from tokenlane._config import hf_dataset, kinds
from tokenlane._config.checks import check_name
from tokenlane._config.hf_dataset import HuggingFaceDataset
from tokenlane._config.old_pickles import old_source
from tokenlane._config.paths import PathName, Paths, check_paths
from tokenlane._config.schedule import Schedule
from tokenlane._config.source_parts import MAX_KEYS, MOST_COPIES, Hints, Selection, check_dtype
from tokenlane._config.spec import Converted, Kind, Spec, setting
from tokenlane._storage.options import given_options
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError
from tokenlane.fim import FIM, FillInTheMiddle

if TYPE_CHECKING:
    import pyarrow
    from numpy.typing import DTypeLike

LONE_NAME = "default"
MOST_EPOCHS = 100_000
STORAGE_OPTIONS = kinds.options(lambda _, it: given_options(it))

_PLACE, _SHARE, _READING = "Where it lies", "Its share", "How to read it"
_CHOICE = "Which documents"

Weight = float | Mapping[Any, float | Mapping[str, float]]


def _check_path(_: str, path: Any) -> tuple[str, ...]:
    return check_paths("source", hf_dataset.files_of(path) or path)


def check_weight(name: str, weight: Any) -> Fraction:
    """As it is written, so that 0.7 against 0.3 is the same mixture as 7 against 3."""
    is_number = isinstance(weight, numbers.Real | Decimal) and not isinstance(weight, bool)
    if not is_number or weight != weight or not 0 <= weight < math.inf:
        raise ConfigError(f"{name} is {quoted(weight)}; give a finite number, 0 or more.")
    return Fraction(str(weight))


def _check_eos(name: str, eos: Any) -> Any:
    return eos if eos is False else kinds.TOKEN_ID.check(name, eos)


def _check_unpad(name: str, unpad: Any) -> str:
    return str((kinds.COLUMN if isinstance(unpad, str) else kinds.TOKEN_ID).check(name, unpad))


def id_or_none(text: str) -> int:
    return False if text.lower() in ("none", "false") else kinds.count(text)


def _check_where(name: str, where: Any) -> str:
    if not (isinstance(where, str) and where.strip()):
        raise ConfigError(f'{name} is {quoted(where)}; give an SQL condition, as "score >= 3".')
    return check_name(name, where)


def _check_times(name: str, times: Any) -> Fraction | str:
    if isinstance(times, str) and times.strip():
        return check_name(name, times)
    if not (isinstance(times, numbers.Real) and 0 < float(times) <= MOST_COPIES):
        raise ConfigError(
            f"{name} is {quoted(times)}; give a number above 0 and up to {MOST_COPIES}, or SQL, "
            'as "case when score >= 4 then 2 else 1 end".'
        )
    return Fraction(str(times + 0))


def number_or_sql(text: str) -> float | str:
    return float(text) if text.replace(".", "", 1).isdecimal() else text


def _check_fraction(name: str, share: Any) -> Fraction:
    if not (isinstance(share, numbers.Real) and 0 < float(share) <= 1):
        raise ConfigError(f"{name} is {quoted(share)}; give a share above 0 and up to 1, as 0.1.")
    return Fraction(str(share + 0))


def _check_without(name: str, without: Any) -> Any:
    if isinstance(without, str | os.PathLike):
        return check_paths(name, without)[0]
    if not hasattr(without, "__arrow_c_stream__"):
        raise ConfigError(
            f"{name} is a {type(without).__name__}; give a Parquet or CSV file, or an Arrow "
            'table such as pyarrow.table({"id": [...]}).'
        )
    import pyarrow

    if isinstance(without, pyarrow.Table):
        return without
    reader, batches, rows = pyarrow.RecordBatchReader.from_stream(without), [], 0
    for batch in reader:
        batches.append(batch)
        if (rows := rows + len(batch)) > MAX_KEYS:  # It is then refused when it is opened.
            break
    return pyarrow.Table.from_batches(batches, reader.schema)


def _check_holdout(name: str, share: Any) -> Fraction:
    if not (isinstance(share, numbers.Real) and share < 1 and float(share) > 0):
        raise ConfigError(
            f"{name} is {quoted(share)}; give a share between 0 and 1, such as 0.002."
        )
    return Fraction(str(share))


class Source(Spec):
    """A dataset and its share of a mixture: `Loader({"web": Source(path, weight=0.7), ...})`."""

    path: Converted[Paths | HuggingFaceDataset, tuple[str, ...]] = setting(
        _PLACE, Kind(_check_path, {}, is_path=True)
    )
    """A folder, file, glob, URL or saved index, or a list of them; or a `datasets.Dataset`. The
    format is told from the files."""
    weight: Converted[Weight | None, Schedule[Fraction] | None] = setting(
        _SHARE,
        kinds.schedule(Kind(check_weight, {"type": float, "metavar": "WEIGHT"})),
        default=None,
    )
    """Its share of the tokens, against the other sources' weights. A mapping such as `{0: 0.7,
    10**11: 0.2}` changes it once the job has had that many tokens. If no source has one, they count
    by their size."""
    column: str | None = setting(_READING, kinds.COLUMN, default=None)
    """Its column of tokens, if that is not the loader's."""
    _: KW_ONLY
    storage_options: Mapping[str, object] | None = setting(_PLACE, STORAGE_OPTIONS, default=None)
    """For its store, in place of the loader's."""
    max_epochs: int | None = setting(_SHARE, kinds.integer(1, MOST_EPOCHS), default=None)
    """How often a token may come. Then the source's weight goes to the others."""
    eos: int | Literal[False] | None = setting(
        _READING, Kind(_check_eos, {"type": id_or_none, "metavar": "ID"}), default=None
    )
    """An id to end each of its documents with, in place of the loader's. False adds none."""
    dtype: Converted["DTypeLike | None", str | None] = setting(
        _READING, Kind(check_dtype, {"metavar": "TYPE"}), default=None
    )
    """The type of its ids, such as "uint16", if they are bare arrays."""
    ends_with: int | None = setting(_READING, kinds.TOKEN_ID, default=None)
    """The id that ends each document, in files that store no boundaries. Without this or
    `starts_with`, such a file is one document."""
    starts_with: int | None = setting(_READING, kinds.TOKEN_ID, default=None)
    """The same for an id that begins each document, as in llm.c's files."""
    unpad: Converted[str | int | None, str | None] = setting(
        _READING, Kind(_check_unpad, {"metavar": "COLUMN|ID"}), default=None
    )
    """A column such as "attention_mask". Tokens at which it is 0 are dropped. By default that one,
    if the files have it. Or an id, which is dropped from both ends of each row."""
    boundaries: str | None = setting(_READING, kinds.COLUMN, default=None)
    """For rows that are packed already: a column with the lengths of the documents in each, or with
    "start" in its name and their starts, or with "position" in its name and each token's position.
    By default "seq_lengths", "seq_lens", "seq_start_id", "cu_seqlens" or "position_ids"."""
    fim: Converted[FillInTheMiddle | Mapping[str, float] | None, FillInTheMiddle | None] = setting(
        _READING, FIM, default=None
    )
    """Fill-in-the-middle for its documents: a `FillInTheMiddle`, or the arguments of one."""
    where: str | None = setting(_CHOICE, Kind(_check_where, {"metavar": "SQL"}), default=None)
    """An SQL condition that a row must meet, such as "score >= 3". It sees the files' columns and
    hive partitions, and `_tokens`, `_file` and `_row`. It needs DuckDB."""
    without: "PathName | pyarrow.Table | None" = setting(
        _CHOICE, Kind(_check_without, {"metavar": "FILE"}, is_path=True), default=None
    )
    """A Parquet or CSV file, or an Arrow table, of rows to leave out. A row goes if it matches one
    of those in all of their columns."""
    times: Converted[float | str | None, Fraction | str | None] = setting(
        _CHOICE, Kind(_check_times, {"type": number_or_sql, "metavar": "SQL"}), default=None
    )
    """How many copies of each document an epoch has, up to 64: a number, or SQL that gives one for
    each row, as for `where`. With 0.25, a quarter of such documents come once."""
    fraction: Converted[float | None, Fraction | None] = setting(
        _CHOICE, Kind(_check_fraction, {"type": float, "metavar": "SHARE"}), default=None
    )
    """An even sample of each file, of which only that share is read. A smaller one is a part of a
    larger one."""
    holdout: Converted[float | None, Fraction | None] = setting(
        _CHOICE, Kind(_check_holdout, {"type": float, "metavar": "SHARE"}), default=None
    )
    """A share of each file's rows that no source of the run trains on. `held_out()` gives them."""

    _is_held_out = False  # Only `held_out()` sets it.
    _part = cast("tuple[Fraction, Fraction] | None", None)  # Of the holdout, if not all of it.
    _is_of_order_1 = False  # Whether 0.1.0 pickled it, so that it keeps its holdout.
    _shown = cast("tuple[str, ...] | None", None)  # The columns of a `datasets.Dataset`.

    def __post_init__(self) -> None:
        if shown := hf_dataset.columns_of(self.path):
            vars(self)["_shown"] = shown
        super().__post_init__()
        if self.ends_with is not None and self.starts_with is not None:
            raise ConfigError("give either ends_with or starts_with, the id that parts documents.")

    def held_out(self, *, keep_weight: bool = False) -> Self:
        """The `holdout` as a source, by default with no weight.

        `where` and `without` hold there too, and `times` and `fraction` do not.
        """
        if self.holdout is None:
            raise ConfigError(f"{self.paths[0]}: nothing is held out. Give the Source holdout=.")
        once = dict.fromkeys(("max_epochs", "times", "fraction"))
        return self._with(weight=self.weight if keep_weight else None, _is_held_out=True, **once)

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        changed.__setstate__(vars(self) | changes)
        return changed

    def _shows(self, column: str) -> bool:
        return (
            self._shown is None or column.partition(".")[0] in self._shown or column in self._shown
        )

    @property
    def paths(self) -> tuple[str, ...]:
        return self.path

    @property
    def hints(self) -> Hints:
        return Hints(self.dtype, self.ends_with, self.starts_with)

    @property
    def selection(self) -> Selection:
        chosen = self.where, self.without, self.holdout, self._is_held_out, self.unpad
        return Selection(*chosen, times=self.times, fraction=self.fraction)

    def __getstate__(self) -> dict[str, Any]:
        """Its arguments, in plain types: trainers pickle it into their checkpoints."""
        given = {name: it for name, it in vars(self).items() if it is not None}
        given |= {"fim": dict(vars(self.fim))} if self.fim else {}
        return given | ({"weight": dict(self.weight.points())} if self.weight else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(old_source(state) if "paths" in state else state)
        self.__post_init__()

    def __repr__(self) -> str:
        weight = self.weight and {key: float(value) for key, value in self.weight.points()}
        shown = {name: getattr(self, name) for name in self.settings}
        shown |= {"weight": weight, **self.selection.arguments()}
        named = [it for it in self.settings if it not in ("path", "storage_options")]
        more = "".join(f", {name}={shown[name]!r}" for name in named if shown[name] is not None)
        return f"Source({list(self.paths)!r}{more})" + ".held_out()" * self._is_held_out


# Lightning and OmegaConf take a dataclass among hyperparameters apart, and fail on a frozen one.
del Source.__dataclass_fields__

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
