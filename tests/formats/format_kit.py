"""Writers of each format, from the descriptions that its makers give."""

import csv
import gzip
import io
import itertools
import json
import struct
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from making import write

MEGATRON_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}
MEGATRON_CODES |= {"uint32": 9, "uint64": 10}


def ids(rows, dtype):
    return np.array([token for row in rows for token in row], dtype)


def ends(rows):
    return np.cumsum([len(row) for row in rows], dtype="<i8")


def megatron_index(lengths, edges, dtype, code=None):
    lengths = np.array(lengths, "<i4")
    pointers = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    header = struct.pack("<QBQQ", 1, code or MEGATRON_CODES[dtype], len(lengths), len(edges))
    arrays = [lengths, pointers, np.array(edges, "<i8")]
    return b"MMIDIDX\0\0" + header + b"".join(array.tobytes() for array in arrays)


def write_megatron(stem, rows, dtype="int32", sentence=None):
    """With `sentence`, documents are cut into sequences of that length. An empty one has none."""
    if sentence:
        cut = [[len(row[i : i + sentence]) for i in range(0, len(row), sentence)] for row in rows]
    else:
        cut = [[len(row)] for row in rows]
    index = megatron_index(list(itertools.chain(*cut)), [0, *ends(cut)], dtype)
    stem.with_name(f"{stem.name}.idx").write_bytes(index)
    return save(stem, ".bin", ids(rows, dtype).tobytes())


def write_fairseq(stem, rows, dtype="uint32"):
    """Megatron's index is this one with a table of documents."""
    index = megatron_index([len(row) for row in rows], [], dtype)
    save(stem, ".idx", index[:26] + index[34:])
    return save(stem, ".bin", ids(rows, dtype).tobytes())


def write_pieces(stem, rows, count=3):
    """As Pythia's are: cut at any byte, and numbered up to the total."""
    whole = write_megatron(stem, rows)
    pieces = np.array_split(np.fromfile(whole, "u1"), count)
    whole.unlink()
    paths = [save(stem, f"-{n:05}-of-{count - 1:05}.bin", it) for n, it in enumerate(pieces)]
    return paths[0]


def write_datatrove(stem, rows, dtype="uint32", metadata=True, loss=None):
    save(stem, ".ds.index", ends(rows).tobytes())
    if metadata:
        lines = f"org/a|b|{np.dtype(dtype).itemsize}\n{sum(map(len, rows))}\n1 kT"
        save(stem, ".ds.metadata", lines.encode())
    if loss:
        save(stem, ".ds.loss", ids(loss, "u1").tobytes())
    return save(stem, ".ds", ids(rows, dtype).tobytes())


def write_dolma(stem, rows, dtype="uint32"):
    text = io.StringIO()
    for line, (row, end) in enumerate(zip(rows, ends(rows), strict=True), 1):
        csv.writer(text).writerow([end - len(row), end, f'id,"{line}"\n7,8', "a,b.json.gz", line])
    save(stem, ".csv.gz", gzip.compress(text.getvalue().encode(), mtime=0))
    return save(stem, ".npy", ids(rows, dtype).tobytes())


def write_npy_shard(stem, rows, dtype="uint32"):
    np.save(stem.with_name(f"{stem.name}.offsets.npy"), np.append(0, ends(rows)))
    return write_npy(stem, rows, dtype)


def write_npy(stem, rows, dtype="int64"):
    np.save(path := stem.with_name(f"{stem.name}.npy"), ids(rows, dtype))
    return path


def write_bare(stem, rows, dtype="uint32"):
    return save(stem, ".bin", ids(rows, dtype).tobytes())


def write_llm_c(stem, rows, dtype="uint32"):
    tokens, header = ids(rows, dtype), np.zeros(256, "<i4")
    header[:3] = *((20240801, 7) if dtype == "uint32" else (20240520, 1)), len(tokens)
    return save(stem, ".bin", header.tobytes() + tokens.tobytes())


def write_arrow(stem, rows, kind=None, footer=False, batch_rows=5, **options):
    """`rows` is a list of lists, or a table."""
    table = rows
    if not isinstance(rows, pa.Table):
        texts = pa.array([f"a text of some length, number {i}" for i in range(len(rows))])
        table = pa.table(
            {
                "view": texts.cast(pa.string_view()),
                "kind": texts.dictionary_encode(),
                "nothing": pa.nulls(len(rows)),
                "input_ids": pa.array(rows, kind or pa.list_(pa.int32())),
                "text": texts,
            }
        )
    path, options = stem.with_name(f"{stem.name}.arrow"), pa.ipc.IpcWriteOptions(**options)
    with (pa.ipc.new_file if footer else pa.ipc.new_stream)(
        path, table.schema, options=options
    ) as out:
        out.write_table(table, max_chunksize=batch_rows)
    return path


def write_parquet(stem, rows):
    return write(stem.with_name(f"{stem.name}.parquet"), rows)


def write_state(folder, names):
    files = [{"filename": name} for name in names]
    (folder / "state.json").write_text(json.dumps({"_data_files": files}))


def save(stem, ending, content):
    (path := stem.with_name(stem.name + ending)).write_bytes(content)
    return path


DELIMITER = 999


@dataclass(frozen=True)
class Format:
    writer: object
    options: dict = field(default_factory=dict)
    source: dict = field(default_factory=dict)  # What `Source` must be told.
    has_boundaries: bool = True

    def write(self, folder, files):
        """Each list of rows as a file. Returns each file's rows, as a reader should find them."""
        folder.mkdir(parents=True, exist_ok=True)
        files = [self._as_stored(rows) for rows in files]
        for number, rows in enumerate(files):
            self.writer(folder / f"part-{number}", rows, **self.options)
        return files

    def _as_stored(self, rows):
        if self.has_boundaries:
            return rows
        if "ends_with" in self.source:  # The last document is cut off.
            return [[*row, DELIMITER] for row in rows] + [[7]]
        if "starts_with" in self.source:  # The first one began in another file.
            return [[7]] + [[DELIMITER, *row] for row in rows]
        return [[7, *itertools.chain(*rows)]]


FORMATS = {
    "megatron": Format(write_megatron),
    "megatron_sentences": Format(write_megatron, {"dtype": "int64", "sentence": 3}),
    "fairseq": Format(write_fairseq),
    "datatrove": Format(write_datatrove),
    "datatrove_without_metadata": Format(write_datatrove, {"metadata": False}),
    "dolma": Format(write_dolma),
    "npy_shard": Format(write_npy_shard),
    "arrow_stream": Format(write_arrow),
    "arrow_file": Format(write_arrow, {"footer": True, "kind": pa.large_list(pa.int64())}),
    "arrow_zstd": Format(write_arrow, {"compression": "zstd", "batch_rows": 9}),
    "arrow_lz4": Format(write_arrow, {"compression": "lz4", "footer": True}),
    "npy": Format(write_npy, has_boundaries=False),
    "npy_ends_with": Format(write_npy, {}, {"ends_with": DELIMITER}, False),
    "bare_ends_with": Format(write_bare, {}, {"dtype": "uint32", "ends_with": DELIMITER}, False),
    "llm_c": Format(write_llm_c, {}, {"starts_with": DELIMITER}, False),
}
