"""The project's Snappy decompressor against the library's, on what Parquet's pages hold."""

import ctypes
import functools
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from timing import in_turns
from tokenlane._synthetic import web_like_rows

EXT, PAGE, PADDING = Path(__file__).parents[1] / "ext", 2**20, 64
GLUE = """
#include <snappy.h>
#include "formats/parquet/snappy.cpp"
extern "C" bool ours(const uint8_t* in, size_t size, uint8_t* out, size_t room) {
  return tokenlane::decompress_snappy({in, size}, {out, room});
}
extern "C" bool library(const char* in, size_t size, char* out, size_t) {
  return snappy::RawUncompress(in, size, out);
}
"""


def build(folder: str) -> ctypes.CDLL:
    flags = ["-std=c++20", "-O3", "-shared", "-fPIC", f"-I{EXT}", f"-I{sys.prefix}/include"]
    links = [f"-L{sys.prefix}/lib", "-lsnappy", "-o", f"{folder}/both.so"]
    command = [os.environ.get("CXX", "c++"), *flags, "-xc++", "-", *links]
    subprocess.run(command, input=GLUE, text=True, check=True)
    both = ctypes.CDLL(f"{folder}/both.so")
    for function in (both.ours, both.library):
        function.argtypes, function.restype = [ctypes.c_char_p, ctypes.c_size_t] * 2, ctypes.c_bool
    return both


def pages_of(ids: pa.DataType, *, dictionary: bool = False, padded_to: int = 0) -> list[bytes]:
    rows = [it + [0] * (padded_to - len(it)) for it in web_like_rows(4000, 0).to_pylist()]
    table, file = pa.table({"ids": pa.array(rows, pa.list_(ids))}), io.BytesIO()
    pq.write_table(table, file, 1000, compression="none", use_dictionary=dictionary)
    stored = file.getvalue()
    return [stored[it : it + PAGE] for it in range(0, len(stored) - PAGE, PAGE)]


def decompress(function: Callable[..., bool], padded: list[bytes], last: bytes) -> int:
    out = ctypes.create_string_buffer(PAGE + PADDING)
    for page in padded * 4:
        assert function(page, len(page) - PADDING, out, PAGE)
    assert out.raw[:PAGE] == last
    return 4 * len(padded) * PAGE


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        both = build(folder)
    for name, pages in {
        "dictionary": pages_of(pa.int32(), dictionary=True),
        "plain int32": pages_of(pa.int32()),
        "plain int64": pages_of(pa.int64()),
        "plain int32, padded to 2,048": pages_of(pa.int32(), padded_to=2048),
        "one value, as in a mask": [b"\1\0\0\0" * (PAGE // 4)] * 16,
    }.items():
        padded = [pa.compress(it, "snappy", asbytes=True) + bytes(PADDING) for it in pages]
        runs = {
            it: functools.partial(decompress, getattr(both, it), padded, pages[-1])
            for it in ("ours", "library")
        }
        ours, library = (it.tokens_per_second / 1e9 for it in in_turns(runs, 5).values())
        kept = sum(map(len, padded)) / (len(pages) * PAGE)
        print(f"{name}, which keeps {kept:.0%}: {ours:.2f} GB/s, {ours / library:.2f} times theirs")


if __name__ == "__main__":
    main()
