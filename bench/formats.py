"""The same documents in each format: the loader's rate over two billion tokens of ten billion."""

import argparse
import functools
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import corpora
from decode import stream
from timing import in_turns
from tokenlane import Source

EOS = 50_256
COPIES = 40


def megatron(rows: pa.ListArray, stem: Path) -> None:
    offsets = rows.offsets.to_numpy().astype(np.int64)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(rows), len(offsets))
    arrays = [np.diff(offsets).astype(np.int32), 2 * offsets[:-1], np.arange(len(offsets))]
    stem.with_suffix(".idx").write_bytes(header + b"".join(it.tobytes() for it in arrays))
    rows.values.to_numpy().astype(np.uint16).tofile(stem.with_suffix(".bin"))


def bare(rows: pa.ListArray, stem: Path) -> None:
    ids = rows.values.to_numpy().astype(np.uint16)
    ids[rows.offsets.to_numpy()[1:] - 1] = EOS
    ids.tofile(stem.with_suffix(".bin"))


def arrow(rows: pa.ListArray, stem: Path) -> None:
    """As `save_to_disk` writes it: int32, in record batches of a thousand rows."""
    table = pa.table({"input_ids": rows.cast(pa.list_(pa.int32()))})
    with pa.ipc.new_stream(stem.with_suffix(".arrow"), table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)


FORMATS: dict[str, tuple[Callable[[pa.ListArray, Path], None], dict[str, Any]]] = {
    "megatron": (megatron, {}),
    "bare": (bare, {"dtype": "uint16", "ends_with": EOS}),
    "arrow": (arrow, {}),
}


def converted(name: str, parquet: Path) -> Path:
    def fill(folder: Path) -> None:
        for path in corpora.files_in(parquet):
            FORMATS[name][0](pq.read_table(path).column(0).combine_chunks(), folder / path.stem)

    return corpora.made(f"web-{name}", fill)


def linked(folder: Path) -> Path:
    def fill(links: Path) -> None:
        for copy in range(COPIES):
            for path in folder.iterdir():
                (links / f"{copy:02}-{path.name}").symlink_to(path)

    return corpora.made(f"{folder.name}-links", fill)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=float, default=2e9)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    parquet = corpora.web("dictionary-snappy")
    folders = {"parquet": parquet} | {name: converted(name, parquet) for name in FORMATS}
    contenders = {}
    for name, folder in folders.items():
        source = Source(linked(folder), **(FORMATS[name][1] if name in FORMATS else {}))
        contenders[name] = functools.partial(stream, source, int(args.tokens))
        for path in folder.iterdir():
            path.read_bytes()
        stream(source, 1)  # Fills the index cache.
    found = in_turns(contenders, args.rounds)
    for name, (rate, cpu) in found.items():
        against = rate / found["parquet"].tokens_per_second
        print(f"{name:9} {rate / 1e6:7,.0f} Mtokens/s {cpu:6.2f} CPU ns a token {against:5.2f}x")


if __name__ == "__main__":
    main()
