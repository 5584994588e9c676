"""The library that unpacks each kind of compressed file."""

import functools
import io
import itertools
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tokenlane._catalog.discovery import is_hidden
from tokenlane._support.extras import require
from tokenlane.pretokenize._read.records import BadFileError

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_ZSTD_WINDOW_BITS = 31  # The longest that `zstd --long` writes. Arrow stops at 27.


def _by_arrow(codec: str, stored: io.BufferedReader) -> Any:
    return pa.CompressedInputStream(pa.PythonFile(stored, "r"), codec)


def _zstd(stored: io.BufferedReader) -> Any:
    zstd = require(_ZSTD, extra="tokenize", conda=_ZSTD)
    options = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_BITS}
    return zstd.open(stored, options=options)


class _Xz(io.RawIOBase):
    """As `lzma.open`, which takes damage to any stream but the first for the end of the file."""

    def __init__(self, stored: io.BufferedReader) -> None:
        self._pieces = iter(functools.partial(stored.read, 1 << 16), b"")
        self._stream = lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        text = b""
        while not text:
            packed = b""
            if self._stream.eof:  # Another may follow, after zeros.
                rest = itertools.chain([self._stream.unused_data], self._pieces)
                if not (packed := next(filter(None, (it.lstrip(b"\0") for it in rest)), b"")):
                    return 0
                self._stream = lzma.LZMADecompressor()
            elif self._stream.needs_input and not (packed := next(self._pieces, b"")):
                raise EOFError("it ends in the middle of a stream")
            text = self._stream.decompress(packed, len(buffer))
        buffer[: len(text)] = text
        return len(text)


def _zip(stored: io.BufferedReader) -> Any:
    archive = zipfile.ZipFile(stored)
    names = [
        it.filename
        for it in archive.infolist()
        if not it.is_dir() and not any(map(is_hidden, it.filename.split("/")))
    ]
    if len(names) != 1:
        raise BadFileError(
            f"is a zip archive or a spreadsheet, with {len(names):,} files in it. "
            "Unpack it, or save it as CSV"
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # It needs a password, or a method that Python lacks.
        raise BadFileError(f"is a zip archive that cannot be opened ({error}). Unpack it") from None


_Unpacker = Callable[[io.BufferedReader], Any]
_BY_FIRST_BYTES: dict[bytes, _Unpacker] = {
    b"\x1f\x8b": functools.partial(_by_arrow, "gzip"),
    b"\x04\x22\x4d\x18": functools.partial(_by_arrow, "lz4"),
    **{b"BZh%d1AY&SY" % level: functools.partial(_by_arrow, "bz2") for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\x50\x2a\x4d\x18": _zstd,  # A skippable frame, with which pzstd begins.
    b"\xfd7zXZ\0": _Xz,
    b"PK\x03\x04": _zip,
}
# These have no first bytes of their own.
_BY_SUFFIX: dict[str, _Unpacker] = {
    ".br": functools.partial(_by_arrow, "brotli"),
    ".lzma": _Xz,
}
SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".lz4", ".xz", ".zip", *_BY_SUFFIX)


def damage_errors() -> tuple[type[Exception], ...]:
    """What the libraries raise for damaged data, besides OSError and Arrow's errors."""
    zstd = [sys.modules[_ZSTD].ZstdError] if _ZSTD in sys.modules else []
    return EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, *zstd


def find_unpacker(name: str, head: bytes) -> _Unpacker | None:
    """What opens a file that begins with `head`, or None if it is not compressed."""
    found = [unpack for start, unpack in _BY_FIRST_BYTES.items() if head.startswith(start)]
    found += [unpack for suffix, unpack in _BY_SUFFIX.items() if name.lower().endswith(suffix)]
    return found[0] if found else None
