"""A text file as a stream of UTF-8, however it is compressed and encoded."""

import codecs
import io

import pyarrow as pa

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.files import READ_BYTES, File

_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # A skippable frame, with which pzstd begins.
    b"\x04\x22\x4d\x18": "lz4",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
_NOT_TEXT = {
    b"\xfd7zXZ\0": "is compressed with xz. Unpack it, or use gzip or zstd",
    b"PK\x03\x04": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"PAR1\x15": "is Parquet. Pass --input-format parquet",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the data with `git lfs pull`",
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


def _look_up(table: dict[bytes, str], head: bytes) -> str | None:
    return next((value for start, value in table.items() if head.startswith(start)), None)


class TextStream:
    """Reads forwards only. `position` counts bytes of UTF-8."""

    def __init__(self, file: File, encoding: str | None) -> None:
        self.file = file
        self.position = 0
        self._told_encoding = encoding
        self._text = self._stored = io.BufferedReader(file.open(), READ_BYTES)
        compression = _look_up(_COMPRESSIONS, self._stored.peek(_HEAD_BYTES))
        if compression:
            unpacked = pa.CompressedInputStream(pa.PythonFile(self._stored, "r"), compression)
            self._text = io.BufferedReader(unpacked)
        encoding = self._encoding(self._text.peek(_HEAD_BYTES)[:_HEAD_BYTES])
        if encoding != "utf-8":
            recoded = pa.transcoding_input_stream(pa.PythonFile(self._text, "r"), encoding, "utf-8")
            self._text = io.BufferedReader(recoded)
        self._verbatim = not compression and encoding == "utf-8"

    def _encoding(self, head: bytes) -> str:
        if fault := _look_up(_NOT_TEXT, head):
            raise DataError(f"{self.file.path} {fault}.")
        if encoding := _look_up(_BYTE_ORDER_MARKS, head) or self._told_encoding:
            return codecs.lookup(encoding).name
        if head.count(0) > len(head) // 8:
            raise DataError(
                f"{self.file.path} is full of zero bytes, so it is not UTF-8 text. If it is UTF-16 "
                "with no byte-order mark, pass --encoding utf-16-le or utf-16-be."
            )
        return "utf-8"

    def again(self) -> "TextStream":
        return TextStream(self.file, self._told_encoding)

    def read(self, count: int = -1) -> bytes:
        return self._counted(self._text.read(count))

    def read_line(self) -> bytes:
        """Up to and with the next line feed."""
        return self._counted(self._text.readline())

    def read_lines(self, count: int = _BUFFER_BYTES) -> bytes:
        """`count` bytes, and the rest of the line in which they end."""
        text = self.read(count)
        return text if text.endswith(b"\n") else text + self.read_line()

    def _counted(self, text: bytes) -> bytes:
        self.position += len(text)
        return text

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
        probe = self.again()
        probe.skip_to(_MEASURED_BYTES)
        size = probe.position
        if not probe.at_end():
            size = size * self.file.size // probe._stored.tell()
        probe.close()
        return size

    def close(self) -> None:
        self._text.close()


def split_lines(text: bytes) -> list[bytes]:
    """Lines that end in LF, CRLF or CR, without the byte-order marks of files that were joined."""
    lines = text.splitlines() if b"\r" in text else io.BytesIO(text)  # Which is far faster.
    return [line.removesuffix(b"\n").removeprefix(codecs.BOM_UTF8) for line in lines]
