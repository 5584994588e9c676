"""What names say about the files of a dataset."""

import re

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
