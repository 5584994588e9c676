"""A Hugging Face `datasets.Dataset` as the Arrow files that it is a view of."""

import sys
from typing import Any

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
_SAVE_IT = 'Call dataset.save_to_disk("folder") first, and give that folder.'


def refuse_splits(source: object) -> None:
    """A DatasetDict is a mapping, and would pass for a mixture of its splits."""
    if _is(source, "DatasetDict") or _is(source, "IterableDatasetDict"):
        raise ConfigError(
            'source is a DatasetDict; give one split of it, such as dataset["train"].'
        )


def files_of(dataset: Any) -> list[str] | None:
    """In the order of its rows, or None if this is no Dataset.

    Raises:
        ConfigError: Its files do not hold just what it shows.
    """
    refuse_splits(dataset)
    if _is(dataset, "IterableDataset"):
        raise ConfigError(
            "source is an IterableDataset, which has no files of its own. Give the files that it "
            "reads, or load it without streaming=True."
        )
    if not _is(dataset, "Dataset"):
        return None
    if dataset._indices is not None:
        raise ConfigError(
            "the Dataset has an index mapping, as shuffle(), filter() and select() leave, so its "
            f"files hold other rows. Call dataset.flatten_indices() first. Or: {_SAVE_IT}"
        )
    if dataset.format["type"] == "custom":
        raise ConfigError(
            "the Dataset has a transform, which is not in its files. Apply it with dataset.map(), "
            "or call dataset.reset_format()."
        )
    rows_of_blocks = getattr(dataset.data, "blocks", [[dataset.data]])
    return [_file_of(blocks) for blocks in rows_of_blocks]


def columns_of(dataset: Any) -> tuple[str, ...] | None:
    """Those that its rows have, or None if this is no Dataset. Its files may have more."""
    if not _is(dataset, "Dataset"):
        return None
    shown = dataset.format
    return tuple(dataset.column_names if shown["output_all_columns"] else shown["columns"])


def _file_of(side_by_side: list[Any]) -> str:
    table = side_by_side[0]
    if not all(hasattr(it, "path") for it in side_by_side):
        raise ConfigError(f"the Dataset lives in memory, or some of it does. {_SAVE_IT}")
    changes = [name for name, *_ in table.replays if name not in _HARMLESS]
    if len(side_by_side) > 1:
        changes.append("a join of columns")
    # With one of these gone, the file's default column would not be the Dataset's.
    if {"input_ids", "tokens"}.intersection(_stored_names(table.path)) - {*table.column_names}:
        changes.append("a removed column of tokens")
    if changes:
        raise ConfigError(
            f"the Dataset differs from its file {table.path}, by {changes[0]}. {_SAVE_IT}"
        )
    return str(table.path)


def _stored_names(path: str) -> list[str]:
    import pyarrow as pa

    with pa.ipc.open_stream(path) as stream:
        return list(stream.schema.names)


def _is(value: object, class_name: str) -> bool:
    """Whoever has one has imported the package."""
    return isinstance(value, getattr(sys.modules.get("datasets"), class_name, ()))
