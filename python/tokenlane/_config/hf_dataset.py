"""A Hugging Face `datasets.Dataset`: the rows that it shows, and Arrow files of just those."""

import hashlib
import sys
from collections.abc import Iterator
from typing import Any, Protocol

from tokenlane._config.paths import check_cache_dir
from tokenlane._support.atomic import written_whole
from tokenlane.errors import ConfigError

# What a table may have done to its file and still have the same rows and values.
_HARMLESS = {
    "replace_schema_metadata",
    "combine_chunks",
    "cast",
    "flatten",
    "drop",
    "select",
    "remove_column",
}
_BATCH_ROWS = 1000


class HuggingFaceDataset(Protocol):
    """Stands for `datasets.Dataset` in annotations."""

    @property
    def cache_files(self) -> list[dict[str, Any]]: ...


def refuse_splits(source: object) -> None:
    """A DatasetDict is a mapping, and would pass for a mixture of its splits."""
    if _is(source, "DatasetDict") or _is(source, "IterableDatasetDict"):
        raise ConfigError(
            'source is a DatasetDict; give one split of it, such as dataset["train"].'
        )


def is_dataset(source: Any) -> bool:
    """Raises `ConfigError` for one whose rows are not stored."""
    refuse_splits(source)
    if _is(source, "IterableDataset"):
        raise ConfigError(
            "source is an IterableDataset, which has no files of its own. Give the files that it "
            "reads, or load it without streaming=True."
        )
    if _is(source, "Dataset") and source.format["type"] == "custom":
        raise ConfigError(
            "the Dataset has a transform, which is not in its files. Apply it with dataset.map(), "
            "or call dataset.reset_format()."
        )
    return _is(source, "Dataset")


def files_of(dataset: Any) -> list[str] | None:
    """Its own if they hold just its rows, else a copy in the cache. None if this is no Dataset."""
    if not is_dataset(dataset):
        return None
    rows_of_blocks = getattr(dataset.data, "blocks", [[dataset.data]])
    if dataset._indices is None and all(map(_is_as_stored, rows_of_blocks)):
        return [str(blocks[0].path) for blocks in rows_of_blocks]
    return [_copy_of(as_tables(dataset))]


def as_tables(dataset: Any) -> Any:
    """The same rows and the columns that it shows, with each slice an Arrow table."""
    return dataset.with_format("arrow", columns=list(columns_of(dataset) or ()))


def measure(tables: Any) -> tuple[str, int]:
    """A digest of its rows, and their bytes. Its own fingerprint may differ in each process."""
    digest, size = hashlib.sha256(tables[:0].schema.remove_metadata().serialize()), 0
    for batch in _batches(tables):
        digest.update(serialized := batch.serialize())
        size += len(serialized)
    return digest.hexdigest()[:32], size


def _batches(tables: Any) -> Iterator[Any]:
    """Cut and laid out in one way, however the rows are stored."""
    for table in tables.iter(_BATCH_ROWS):
        yield from table.combine_chunks().take(list(range(len(table)))).to_batches()


def _copy_of(tables: Any) -> str:
    """Named for its rows, so that all ranks and all later runs find the same file."""
    import pyarrow as pa

    path = check_cache_dir(None) / "datasets" / measure(tables)[0] / "dataset.arrow"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            schema = tables[:0].schema.remove_metadata()
            with (
                written_whole(path, first_wins=True) as file,
                pa.ipc.new_stream(file, schema) as to,
            ):
                for batch in _batches(tables):
                    to.write_batch(batch)
    except OSError as error:
        raise ConfigError(
            f"the Dataset's rows cannot be copied into the cache ({error}). Set XDG_CACHE_HOME to "
            'a folder with room, or call dataset.save_to_disk("folder") and give that folder.'
        ) from None
    return str(path)


def columns_of(dataset: Any) -> tuple[str, ...] | None:
    """Those that its rows have, or None if this is no Dataset. Its files may have more."""
    if not _is(dataset, "Dataset"):
        return None
    shown = dataset.format
    return tuple(dataset.column_names if shown["output_all_columns"] else shown["columns"])


def _is_as_stored(side_by_side: list[Any]) -> bool:
    table, *joined = side_by_side
    if joined or not hasattr(table, "path"):
        return False
    # With one of these gone, the file's default column would not be the Dataset's.
    removed = {"input_ids", "tokens"}.intersection(_stored_names(table.path)) - {
        *table.column_names
    }
    return not removed and all(name in _HARMLESS for name, *_ in table.replays)


def _stored_names(path: str) -> list[str]:
    import pyarrow as pa

    with pa.ipc.open_stream(path) as stream:
        return list(stream.schema.names)


def _is(value: object, class_name: str) -> bool:
    """Whoever has one has imported the package."""
    return isinstance(value, getattr(sys.modules.get("datasets"), class_name, ()))
