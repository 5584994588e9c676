"""A text file as a stream of UTF-8, however it is compressed and encoded."""

import codecs
import functools
import io
import itertools
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tokenlane._catalog.discovery import is_hidden
from tokenlane._support.extras import require
from tokenlane.pretokenize._read.files import LFS_POINTER, READ_BYTES, File, look_up
from tokenlane.pretokenize._read.records import BadFileError
from tokenlane.pretokenize._settings import TokenizeSpec

_NOT_TEXT = {
    b"PAR1\x15": "is Parquet. Pass --input-format parquet",
    b"7z\xbc\xaf": "is a 7z archive. Unpack it",
    b"Rar!\x1a\x07": "is a RAR archive. Unpack it",
    **LFS_POINTER,
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, with which it begins.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_HEAD_BYTES = 512
_BUFFER_BYTES = 1 << 20
_MEASURED_BYTES = 32 << 20
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_ZSTD_WINDOW_BITS = 31  # The longest that `zstd --long` writes. Arrow stops at 27.


class TextStream:
    """Reads forwards only. `position` counts bytes of UTF-8, and `head` has the first few."""

    def __init__(self, file: File, spec: TokenizeSpec) -> None:
        self.file = file
        self.position = 0
        self.spec = spec
        self._text = self._stored = io.BufferedReader(file.open(), READ_BYTES)
        if unpack := find_unpacker(file.name, self._checked_head()):
            self._text = io.BufferedReader(unpack(self._stored))
        encoding = self._encoding(self._checked_head())
        if encoding != "utf-8":
            recoded = pa.transcoding_input_stream(pa.PythonFile(self._text, "r"), encoding, "utf-8")
            self._text = io.BufferedReader(recoded)
        self._verbatim = self._text is self._stored
        self.head = self._text.peek(_HEAD_BYTES)[:_HEAD_BYTES]

    def _checked_head(self) -> bytes:
        head = self._text.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        if fault := look_up(_NOT_TEXT, head):
            raise BadFileError(fault)
        return head

    def _encoding(self, head: bytes) -> str:
        if encoding := look_up(_BYTE_ORDER_MARKS, head) or self.spec.encoding:
            return codecs.lookup(encoding).name
        if head.count(0) > len(head) // 8:
            raise BadFileError(
                "is full of zero bytes, so it is not UTF-8 text. If it is a tar archive, unpack "
                "it. If it is UTF-16 with no byte-order mark, pass --encoding utf-16-le or "
                "utf-16-be"
            )
        return "utf-8"

    def check_record_size(self, start: int) -> None:
        """Refuse to go on with a record that began at `start`, if it is already too long."""
        if self.position - start > self.spec.max_record_size + 2 * _BUFFER_BYTES:
            raise BadFileError(
                f"has a record of more than {self.spec.max_record_size:,} bytes, near byte "
                f"{start:,}. Check its format, its quotes and --text-unit, or raise "
                "--max-document-size"
            )

    def read(self, count: int = -1) -> bytes:
        text = self._text.read(count)
        self.position += len(text)
        return text

    def read_line(self) -> bytes:
        """Up to and with the next line feed."""
        pieces = [b""]
        start = self.position
        while not pieces[-1].endswith(b"\n") and (piece := self._text.readline(_BUFFER_BYTES)):
            pieces.append(piece)
            self.position += len(piece)
            if b"\r" in piece:  # Which ends a line too.
                start = self.position
            self.check_record_size(start)
        return b"".join(pieces)

    def read_lines(self, count: int = _BUFFER_BYTES) -> bytes:
        """`count` bytes, and the rest of the line in which they end."""
        text = self.read(count)
        return text if text.endswith(b"\n") else text + self.read_line()

    def skip_to(self, position: int) -> None:
        if self._verbatim:
            self.position = self._text.seek(min(position, self.file.size))
        while self.position < position and self.read(min(position - self.position, _BUFFER_BYTES)):
            pass

    def at_end(self) -> bool:
        return not self._text.peek(1)

    def unpacked_size(self) -> int:
        """Exact for a plain or a small file. Otherwise the rest is taken to be like the start."""
        if self._verbatim:
            return self.file.size
        probe = TextStream(self.file, self.spec)
        probe.skip_to(_MEASURED_BYTES)
        size = probe.position
        if not probe.at_end():
            size = size * self.file.size // probe._stored.tell()
        probe.close()
        return size

    def close(self) -> None:
        self._text.close()
        self._stored.close()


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


# The library that unpacks each kind of compressed file.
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
    return look_up(_BY_FIRST_BYTES, head) or _BY_SUFFIX.get(os.path.splitext(name.lower())[1])
