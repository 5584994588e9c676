"""Tables whose log says which files count. Their folders keep old versions and deleted rows too."""

import contextlib
import re

from tokenlane._catalog.discovery import Found
from tokenlane.errors import DataError, StorageError

_BY_ITS_ENGINE = "Export it to Parquet with the engine that wrote it"
# How each one's log is named below the table's folder, what the table is, and the way on.
_TABLES = [
    (
        r"_delta_log(/.*)?",
        "a Delta table",
        "Give deltalake.DeltaTable({}).file_uris(). If it has deletion vectors, export it instead",
    ),
    (
        r"metadata/[^/]*\.metadata\.json(\.gz)?",
        "an Iceberg table",
        "With pyiceberg, give [it.file.file_path for it in table.scan().plan_files()]. If it has "
        "delete files, export it instead",
    ),
    (r"\.hoodie(/.*|_partition_metadata[^/]*)?", "a Hudi table", _BY_ITS_ENGINE),
    (r"snapshot/snapshot-\d+|bucket-\d+/data-[0-9a-f-]{36}-\d.*", "a Paimon table", _BY_ITS_ENGINE),
    (r"_spark_metadata(/.*)?", "the output of a Spark stream", _BY_ITS_ENGINE),
    (r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet", "a DuckLake table", _BY_ITS_ENGINE),
    (
        r"(base_0\d{6}|(delete_)?delta_\d{7,}_\d{7,})(_\d{4})?(_v\d+)?/.*",
        "a transactional Hive table",
        _BY_ITS_ENGINE,
    ),
]
_LOG = re.compile(rf"(.*?)/({'|'.join(log for log, _, _ in _TABLES)})", re.DOTALL)
# What a job of Hadoop's or Spark's leaves until it commits. Databricks numbers its jobs.
_OF_A_JOB = re.compile(r"(.*?)/(_temporary(/.*)?|_started_(\d+))", re.DOTALL)
_AS_THEY_ARE = "To read the files just as they are, give a list of their paths, sorted."
_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)*$")
_ICEBERG_FILE = re.compile(r"(.*)/data/(.*/)?\d{5}-\d+-[0-9a-f-]{36}[^/]*", re.DOTALL)


def refuse_logged_table(found: Found) -> None:
    """If a folder or a glob has files of one. A list of files is taken as it is."""
    if found.is_one_file:
        return
    for path in (*found.seen, *_logs_around(found)):
        log = _LOG.fullmatch(path)
        if log and _has_files_in(found, log[1]):
            what, cure = next(it[1:] for it in _TABLES if re.fullmatch(it[0], log[2], re.DOTALL))
            cure = cure.format(f'"{log[1]}"')
            raise DataError(
                f"{log[1]}: is {what}, whose log tokenlane does not read, so old versions and "
                f"deleted rows would be read too. {cure}. {_AS_THEY_ARE}"
            )
    _refuse_unfinished_job(found)


def _refuse_unfinished_job(found: Found) -> None:
    for job in filter(None, map(_OF_A_JOB.fullmatch, found.seen)):
        end = f"_committed_{job[4]}" if job[4] else "_SUCCESS"
        if not found.neighbour(f"{job[1]}/{end}") and _has_files_in(found, job[1]):
            raise DataError(
                f"{job[1]}: has {job[2].partition('/')[0]} and no {end}, so the Spark job that "
                f"writes it has not finished. Wait for it, or run it again. {_AS_THEY_ARE}"
            )


def _has_files_in(found: Found, folder: str) -> bool:
    return any(file.path.startswith(f"{folder}/") for file in found.files)


def _logs_around(found: Found) -> list[str]:
    """Those that the listing did not reach, as of a table of which one partition was given."""
    logs = []
    if (table := _PARTITIONS.sub("", found.root, count=1)) != found.root:
        logs += [f"{table}/{name}" for name in ("_delta_log", ".hoodie", "_spark_metadata")]
    with contextlib.suppress(StorageError):  # One may be allowed to see only the data.
        if iceberg := _ICEBERG_FILE.fullmatch(found.files[0].path):
            return [it.info.path for it in found.storage.list(f"{iceberg[1]}/metadata", False)]
    with contextlib.suppress(StorageError):
        return list(filter(found.storage.find, logs))
    return []
