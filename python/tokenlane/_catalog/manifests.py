"""Holding a folder of shards to the index.json that `tokenlane tokenize` wrote there."""

import json
from collections.abc import Mapping

from tokenlane import _core
from tokenlane.errors import DataError

_LARGEST = 2**28


def check_manifest(
    storage: _core.Storage, manifest: _core.FileInfo, sizes: Mapping[str, int]
) -> None:
    """Refuse a copy that lacks shards. `sizes` has the bytes of each listed path."""
    text = storage.read(manifest, 0, min(manifest.size, _LARGEST))
    if b'"tokenlane-shards"' not in text:
        return  # Another tool's.
    try:
        shards = {shard["file"]: int(shard["bytes"]) for shard in json.loads(text)["shards"]}
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{manifest.path}: is damaged ({error}). Copy it again.") from None
    folder = manifest.path.rpartition("/")[0]
    for name, size in shards.items():
        path = f"{folder}/{name}"
        if path.endswith(".npy"):
            raise DataError(
                f"{folder}: holds npy shards, which tokenlane.TokenFile reads. For a Loader, "
                "tokenize with --format parquet."
            )
        if sizes.get(path) != size:
            found = f"has {sizes[path]:,}" if path in sizes else "is missing"
            raise DataError(
                f"{path}: index.json lists it with {size:,} bytes, but it {found}. Copy it again, "
                "or give a glob of the shards that you want."
            )
