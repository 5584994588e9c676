"""A Parquet writer for one column of token ids, in the form that costs least to write and to read.

Parquet has no 16-bit values, but the dictionary 0, 1, 2, ... with indices of 16 bits comes to the
same: a page then holds the ids just as memory does. Any reader reads that, but Arrow's writer
cannot be made to write it. The fields' numbers are those of parquet-format's parquet.thrift.

Parquet keeps its page headers and its footer in Thrift's compact protocol, which is written here.
"""

import functools
import itertools
import zlib
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tokenlane.pretokenize._encode.documents import as_arrow
from tokenlane.pretokenize._encode.encoder import Integers
from tokenlane.pretokenize._settings import IDS_COLUMN

PAGE_TOKENS = 1 << 16
IDS_PATH = [IDS_COLUMN, "list", "element"]

_MAGIC = b"PAR1"
_CONVERTED_TYPES = {"uint8": 11, "uint16": 12, "uint32": 13, "int16": 16, "int32": 17, "int64": 18}


class Value(NamedTuple):
    """An encoded value, and the number of its type."""

    type: int
    encoded: bytes


TRUE, FALSE = Value(1, b""), Value(2, b"")  # As fields, which hold their value in their type.
FALSE_ITEM = Value(1, b"\2")  # In a list.


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def _zigzag(number: int) -> bytes:
    return varint(2 * number if number >= 0 else -2 * number - 1)


def i8(number: int) -> Value:
    return Value(3, number.to_bytes(signed=True))


def i32(number: int) -> Value:
    return Value(5, _zigzag(number))


def i64(number: int) -> Value:
    return Value(6, _zigzag(number))


def binary(data: bytes | str) -> Value:
    data = data.encode() if isinstance(data, str) else data
    return Value(8, varint(len(data)) + data)


def listed(items: list[Value]) -> Value:
    """At least one item, all of one type."""
    head = bytes([min(len(items), 15) << 4 | items[0].type])
    count = varint(len(items)) if len(items) >= 15 else b""
    return Value(9, head + count + b"".join(item.encoded for item in items))


def struct(fields: dict[int, Value]) -> Value:
    """The fields by their numbers, of which each is at most 15 more than the one before it."""
    encoded, previous = bytearray(), 0
    for number, value in sorted(fields.items()):
        encoded.append((number - previous) << 4 | value.type)
        encoded += value.encoded
        previous = number
    return Value(12, bytes(encoded) + b"\0")


_REQUIRED, _REPEATED = i32(0), i32(2)
_PLAIN, _RLE, _RLE_DICTIONARY = i32(0), i32(3), i32(8)
_DICTIONARY_PAGE, _DATA_PAGE_V2 = i32(2), i32(3)
_UNCOMPRESSED = _UNORDERED = i32(0)


class _Page(NamedTuple):
    offset: int
    size: int
    first_row: int
    rows: int
    tokens: int
    least: int
    most: int


class _RowGroup(NamedTuple):
    offset: int
    pages: list[_Page]


class IdsWriter:
    """Writes uncompressed, checksummed pages with a page index. No document may be empty."""

    def __init__(self, file: BinaryIO, dtype: np.dtype[Any]) -> None:
        self._file = file
        self._dtype = dtype
        self._stored = np.dtype("<i8" if dtype.itemsize == 8 else "<i4")
        self._physical_type = i32(2 if dtype.itemsize == 8 else 1)
        self._groups: list[_RowGroup] = []
        file.write(_MAGIC)

    def write_row_group(self, ids: Integers, offsets: Integers) -> None:
        group = _RowGroup(self._file.tell(), [])
        dictionary, indices = _dictionary_encode(ids)
        header = struct({1: i32(len(dictionary)), 2: _PLAIN})
        self._write_page(_DICTIONARY_PAGE, {7: header}, dictionary.astype(self._stored).tobytes())
        index_bytes = max(1, -(-(len(dictionary) - 1).bit_length() // 8))
        first_rows = np.searchsorted(offsets, np.arange(0, len(ids), PAGE_TOKENS)).tolist()
        for first, last in itertools.pairwise(sorted({*first_rows, len(offsets) - 1})):
            offset, held = self._file.tell(), slice(offsets[first], offsets[last])
            self._write_data_page(indices[held], index_bytes, np.diff(offsets[first : last + 1]))
            size, own = self._file.tell() - offset, ids[held]
            page = _Page(offset, size, first, last - first, len(own), own.min(), own.max())
            group.pages.append(page)
        self._groups.append(group)

    def _write_data_page(self, indices: Integers, index_bytes: int, lengths: Integers) -> None:
        repetition = _repetition_levels(lengths)
        definition = varint(len(indices) << 1) + b"\1"
        header = {
            1: i32(len(indices)),
            2: i32(0),  # Nulls.
            3: i32(len(lengths)),
            4: _RLE_DICTIONARY,
            5: i32(len(definition)),
            6: i32(len(repetition)),
            7: FALSE,  # Whether it is compressed.
        }
        body = repetition + definition + _one_packed_run(indices, index_bytes)
        self._write_page(_DATA_PAGE_V2, {8: struct(header)}, body)

    def _write_page(self, kind: Value, fields: dict[int, Value], body: bytes) -> None:
        checksum = int.from_bytes(zlib.crc32(body).to_bytes(4), signed=True)
        header = {1: kind, 2: i32(len(body)), 3: i32(len(body)), 4: i32(checksum)}
        self._file.write(struct(header | fields).encoded)
        self._file.write(body)

    def finish(self, metadata: dict[str, str]) -> None:
        """Write the page index and the footer, after at least one row group."""
        column_indexes = [self._write(self._column_index(group.pages)) for group in self._groups]
        offset_indexes = [self._write(_offset_index(group.pages)) for group in self._groups]
        footer = {
            1: i32(2),  # The version.
            2: self._schema(),
            3: i64(sum(page.rows for group in self._groups for page in group.pages)),
            4: listed(list(map(self._row_group, self._groups, column_indexes, offset_indexes))),
            6: binary("tokenlane version 1.0.0"),  # Of this layout, so that shards stay the same.
            7: listed([struct({1: struct({})})]),  # Statistics are in the order of their type.
        }
        if metadata:
            footer[5] = listed([struct({1: binary(k), 2: binary(v)}) for k, v in metadata.items()])
        self._file.write(len(self._write(struct(footer))).to_bytes(4, "little") + _MAGIC)

    def _write(self, value: Value) -> range:
        start = self._file.tell()
        return range(start, start + self._file.write(value.encoded))

    def _schema(self) -> Value:
        column, entry, element = map(binary, IDS_PATH)
        signed = TRUE if self._dtype.kind == "i" else FALSE
        integer = struct({10: struct({1: i8(8 * self._dtype.itemsize), 2: signed})})
        converted = i32(_CONVERTED_TYPES[self._dtype.name])
        nodes = [
            {4: binary("schema"), 5: i32(1)},
            {3: _REQUIRED, 4: column, 5: i32(1), 6: i32(3), 10: struct({3: struct({})})},  # A list.
            {3: _REPEATED, 4: entry, 5: i32(1)},
            {1: self._physical_type, 3: _REQUIRED, 4: element, 6: converted, 10: integer},
        ]
        return listed(list(map(struct, nodes)))

    def _row_group(self, group: _RowGroup, column_index: range, offset_index: range) -> Value:
        pages = group.pages
        rows, tokens = sum(page.rows for page in pages), sum(page.tokens for page in pages)
        size = i64(pages[-1].offset + pages[-1].size - group.offset)
        statistics = {
            3: i64(0),  # Nulls.
            5: self._plain(max(page.most for page in pages)),
            6: self._plain(min(page.least for page in pages)),
        }
        column = {
            1: self._physical_type,
            2: listed([_PLAIN, _RLE, _RLE_DICTIONARY]),
            3: listed(list(map(binary, IDS_PATH))),
            4: _UNCOMPRESSED,
            5: i64(tokens),
            6: size,
            7: size,
            9: i64(pages[0].offset),
            11: i64(group.offset),  # Of the dictionary.
            12: struct(statistics),
            16: struct({2: _histograms([(rows, tokens)]), 3: _histograms([(0, tokens)])}),
        }
        chunk = {
            2: i64(0),  # file_offset: required, though readers ignore it.
            3: struct(column),
            4: i64(offset_index.start),
            5: i32(len(offset_index)),
            6: i64(column_index.start),
            7: i32(len(column_index)),
        }
        return struct({1: listed([struct(chunk)]), 2: size, 3: i64(rows)})

    def _column_index(self, pages: list[_Page]) -> Value:
        fields = {
            1: listed([FALSE_ITEM] * len(pages)),  # Whether a page is all nulls.
            2: listed([self._plain(page.least) for page in pages]),
            3: listed([self._plain(page.most) for page in pages]),
            4: _UNORDERED,
            5: listed([i64(0)] * len(pages)),  # Nulls.
            6: _histograms([(page.rows, page.tokens) for page in pages]),
            7: _histograms([(0, page.tokens) for page in pages]),
        }
        return struct(fields)

    def _plain(self, value: int) -> Value:
        return binary(np.array(value, self._stored).tobytes())


def _offset_index(pages: list[_Page]) -> Value:
    locations = [struct({1: i64(p.offset), 2: i32(p.size), 3: i64(p.first_row)}) for p in pages]
    return struct({1: listed(locations)})


def _histograms(counts: list[tuple[int, int]]) -> Value:
    """How many levels are 0 and how many are 1, from each count of zeros and of all."""
    return listed([i64(count) for zeros, levels in counts for count in (zeros, levels - zeros)])


def _dictionary_encode(ids: Integers) -> tuple[Integers, Integers]:
    """The dictionary and the indices, which are the ids themselves where that costs little room."""
    if (count := int(ids.max()) + 1) <= min(1 << 16, len(ids) // 8):
        return np.arange(count), ids
    encoded = as_arrow(ids).dictionary_encode()
    return np.from_dlpack(encoded.dictionary), np.from_dlpack(encoded.indices)


def _one_packed_run(indices: Integers, index_bytes: int) -> bytes:
    groups = -(-len(indices) // 8)
    padded = np.zeros((8 * groups, 1), "<u4" if index_bytes == 3 else f"<u{index_bytes}")
    padded[: len(indices), 0] = indices
    packed = padded.view(np.uint8)[:, :index_bytes].tobytes()
    return bytes([8 * index_bytes]) + varint(groups << 1 | 1) + packed


def _repetition_levels(lengths: Integers) -> bytes:
    """For each document a run of one 0, and a run of 1s for the rest of its tokens."""
    return b"".join(map(_runs_of_document, lengths.tolist()))


@functools.lru_cache(maxsize=1 << 14)
def _runs_of_document(tokens: int) -> bytes:
    return b"\2\0" + (varint((tokens - 1) << 1) + b"\1" if tokens > 1 else b"")
