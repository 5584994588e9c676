"""What names say about the files of a dataset."""

import re
from collections.abc import Callable, Sequence

from tokenlane._storage.globs import matches
from tokenlane._support.warn import warn

_PARQUET = re.compile(
    r".*\.(parquet|parq|pq)(\.(snappy|sz|gzip|gz|zstd|zst|lz4|brotli|br))?",
    re.IGNORECASE | re.DOTALL,
)
_UNFINISHED = re.compile(
    r".*(\.(tmp|temp|part|partial|incomplete|inprogress|download|crdownload|_copying_|gstmp)|~)"
    r"|.*\.parquet\.([0-9a-f]{8}|bak|orig|old)",  # The AWS CLI downloads to the first of these.
    re.IGNORECASE | re.DOTALL,
)
_SIDE = re.compile(
    r".*\.(md|rst|txt|html|pdf|png|jpg|json|jsonl|csv|tsv|yaml|yml|toml|py|sh|sbatch|ipynb"
    r"|log|out|err|lock|crc|md5|sha256|metadata)|.*_\$folder\$"
    # The orders that Megatron caches beside its data are arrays of integers, like tokens.
    r"|.*(_indexmap_[^/]*|-(document|sample|shuffle|dataset|dataset_sample)_index)\.npy",
    re.IGNORECASE | re.DOTALL,
)
_NOT_TOKENS = re.compile(
    r"(?<![a-z])(masks?|labels?|offsets|lengths|starts|ends|indices|boundaries)(?![a-z])[^/]*$",
    re.IGNORECASE,
)
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(test|validation|valid|val|dev|eval)(?![a-z])", re.IGNORECASE)


def claims_parquet(name: str) -> bool:
    return bool(_PARQUET.fullmatch(name))


def denies_tokens(path: str) -> bool:
    """Whether an array's name says that it only goes with tokens."""
    return bool(_NOT_TOKENS.search(path))


def is_hidden(name: str) -> bool:
    """Writers keep markers and work in such names. `_day=3` is a hive partition, though."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def is_side_file(path: str) -> bool:
    return bool(_SIDE.fullmatch(path)) or any(map(_UNFINISHED.fullmatch, path.split("/")))


def shape_of(path: str) -> str:
    """The same for `000001_0` and `000002_0`, as for any two files of one writer."""
    return re.sub(r"[0-9a-f]{8}[0-9a-f-]*|\d+", "#", path.rpartition("/")[2])


def warn_of_splits(where: str, names: Sequence[str], advice: Callable[[str], str]) -> None:
    """If held-out files lie among those for training. `advice` words a glob of the latter."""
    held_out = [name for name in names if _HELD_OUT.search(name)]
    train = [it for name in names if (it := _TRAIN.search(name)) and not _HELD_OUT.search(name)]
    if not train or not held_out:
        return
    first, start, end = train[0].string, train[0].start(), train[0].end()
    near = [first[begin:stop] for begin in (start, max(start - 1, 0)) for stop in (end, end + 1)]
    cures = (
        advice(pattern)
        for pattern in [f"{first[:end]}*", f"{first[: end + 1]}*", *(f"**/*{it}*" for it in near)]
        if all(matches(pattern, it.string) for it in train)
        and not any(matches(pattern, name) for name in held_out)
    )
    cure = next(cures, f"give a glob or a list that leaves out {held_out[0]}")
    warn(
        f"{where}: its names show training and held-out files together, and all of them are read. "
        f"For the training split alone, {cure}."
    )
