"""A `datasets.Dataset` as an input, in memory or saved. Its rows are read in place."""

import os
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tokenlane._config.hf_dataset import as_tables, measure
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError, DataError
from tokenlane.pretokenize._read.files import File, Store
from tokenlane.pretokenize._read.table import TableReader, pick
from tokenlane.pretokenize._settings import TokenizeSpec


@dataclass(frozen=True)
class DatasetFile(File):
    """Its version is a digest of its rows. `tables` gives each slice of them as an Arrow table."""

    tables: Any = field(repr=False, compare=False)

    def check_unchanged(self) -> None:
        """A `Dataset` cannot change."""


def find_dataset(source: Any, number: int, store: Store) -> DatasetFile | None:
    """None unless it is a `Dataset`, a folder of its `save_to_disk`, or one of its Arrow files."""
    path, dataset = f"Dataset {number + 1}", source
    if isinstance(source, str) and (dataset := _load(path := source)) is None:
        return None
    version, size = measure(tables := as_tables(dataset))
    return DatasetFile(path, "dataset", size, version, store, tables)


def _load(path: str) -> Any:
    def has(name: str) -> bool:
        return os.path.isfile(os.path.join(path, name))

    is_saved = has("dataset_dict.json") or (has("state.json") and has("dataset_info.json"))
    if not (is_saved or (path.endswith(".arrow") and os.path.isfile(path))):
        return None
    datasets = require("datasets", extra="tokenize", conda="datasets")
    try:
        loaded = datasets.load_from_disk(path) if is_saved else datasets.Dataset.from_file(path)
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        raise DataError(
            f"{path} is damaged, or datasets did not write it ({error}). Copy it again, or save it "
            "as Parquet."
        ) from None
    if isinstance(loaded, dict) and len(loaded) != 1:
        raise ConfigError(
            f"{path} has the splits {', '.join(loaded)}. Give the folder of one, such as "
            f"{path}/{next(iter(loaded), 'train')}."
        )
    return next(iter(loaded.values())) if isinstance(loaded, dict) else loaded


class DatasetReader(TableReader):
    def __init__(self, file: DatasetFile, spec: TokenizeSpec) -> None:
        self._tables, rows = file.tables, len(file.tables)
        super().__init__(file, spec, self._tables[:0])
        self._first_rows, self._positions = [0, rows], [0, file.size]

    def _read_rows(self, first: int, last: int) -> pa.Table:
        return pick(self._tables[first:last] if first < last else self._tables[:0], self._columns)

    def close(self) -> None:
        pass
