"""A text file as a stream of UTF-8, however it is compressed and encoded."""

import codecs
import io

import pyarrow as pa

from tokenlane.pretokenize._read.compression import find_unpacker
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


class TextStream:
    """Reads forwards only. `position` counts bytes of UTF-8, and `head` has the first few."""

    def __init__(self, file: File, spec: TokenizeSpec) -> None:
        self.file = file
        self.position = 0
        self._spec = spec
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
        if encoding := look_up(_BYTE_ORDER_MARKS, head) or self._spec.encoding:
            return codecs.lookup(encoding).name
        if head.count(0) > len(head) // 8:
            raise BadFileError(
                "is full of zero bytes, so it is not UTF-8 text. If it is a tar archive, unpack "
                "it. If it is UTF-16 with no byte-order mark, pass --encoding utf-16-le or "
                "utf-16-be"
            )
        return "utf-8"

    def again(self) -> "TextStream":
        return TextStream(self.file, self._spec)

    def check_record_size(self, start: int) -> None:
        """Refuse to go on with a record that began at `start`, if it is already too long."""
        if self.position - start > self._spec.max_record_size + 2 * _BUFFER_BYTES:
            raise BadFileError(
                f"has a record of more than {self._spec.max_record_size:,} bytes, near byte "
                f"{start:,}. Check its format, its quotes and --text-unit, or raise "
                "--max-document-size"
            )

    def read(self, count: int = -1) -> bytes:
        return self._counted(self._text.read(count))

    def read_line(self) -> bytes:
        """Up to and with the next line feed."""
        pieces = [b""]
        start = self.position
        while not pieces[-1].endswith(b"\n") and (piece := self._text.readline(_BUFFER_BYTES)):
            pieces.append(self._counted(piece))
            if b"\r" in piece:  # Which ends a line too.
                start = self.position
            self.check_record_size(start)
        return b"".join(pieces)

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
        self._stored.close()
