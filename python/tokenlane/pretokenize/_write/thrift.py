"""Writing Thrift's compact protocol, in which Parquet keeps its page headers and its footer."""

from typing import NamedTuple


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
