"""A checkpoint as JSON: its dataclasses, in an envelope with a format, a version and a checksum.

A field's annotation says how it is read. `Annotated[kind, read]` names a reader of its own.
"""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Annotated, Any, cast, get_args, get_origin

from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane.errors import CheckpointError

FORMAT = "tokenlane-checkpoint"
VERSIONS = (1, 2)

STATE_KEY = "checkpoint"
MAX_BYTES = 2**28

_COMPACT = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_CANONICAL = json.JSONEncoder(separators=(",", ":"), check_circular=False, sort_keys=True)


def seal(body: dict[str, Any]) -> bytes:
    content = {"format": FORMAT, "version": VERSIONS[-1], **body}
    return _COMPACT.encode({**content, "checksum": _checksum(content)}).encode()


def unseal(data: bytes | str) -> dict[str, Any]:
    """The body. An editor or a copy may have changed white space and the encoding."""
    if not isinstance(data, bytes | bytearray | memoryview | str):
        hint = f' A state dict has them under "{STATE_KEY}".' if isinstance(data, dict) else ""
        raise CheckpointError(
            f"a checkpoint is the bytes that checkpoint() gave, not {type(data).__name__}.{hint}"
        )
    if isinstance(data, str) and (data.startswith(("b'", 'b"')) or "{" not in data):
        raise CheckpointError(
            f"a checkpoint is the bytes that checkpoint() gave, not {data[:60]!r}. If that is a "
            "file's name, read the file; to keep the bytes as text, decode() them."
        )
    if len(data) > MAX_BYTES:
        raise damaged(f"it has {len(data):,} bytes, far more than any has")
    try:
        content = json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else bytes(data))
    except (ValueError, RecursionError) as error:
        raise damaged(f"it is not JSON ({error})" if data else "it is empty") from None
    if isinstance(content, dict) and isinstance(content.get(STATE_KEY), str):
        return unseal(content[STATE_KEY])  # A state dict that was saved as JSON.
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise damaged(f'it does not say "format": "{FORMAT}"')
    if content.get("version") not in VERSIONS:
        raise CheckpointError(
            f"the checkpoint has format version {content.get('version')!r}, and this tokenlane "
            f"reads up to version {VERSIONS[-1]}. Install the release that wrote it, or a "
            "later one."
        )
    if content.pop("checksum", None) != _checksum(content):
        raise damaged("its checksum does not match")
    return content


def damaged(cause: str) -> CheckpointError:
    return CheckpointError(
        f"the checkpoint is damaged, or is something else: {cause}. Use another copy of it, or "
        "an earlier one."
    )


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(_CANONICAL.encode(content).encode()).hexdigest()[:32]


# The body


def to_json(value: Any) -> Any:
    """Mappings and sets are sorted, and a field that is None is left out."""
    if value is None or isinstance(value, (int, str)):
        return value
    if type(value) is Fraction:
        return str(value)
    if hasattr(value, "items"):
        return {name: to_json(value[name]) for name in sorted(value)}
    if isinstance(value, (tuple, list)):
        return list(map(to_json, value))
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, range):
        return [value.start, value.stop]
    if isinstance(value, Schedule):
        return to_json(value.points())
    return {name: to_json(it) for name, it in vars(value).items() if it is not None}


@functools.cache
def reader_of(kind: Any) -> Callable[[Any], Any]:
    """It undoes `to_json`, and raises ValueError, KeyError, TypeError or AttributeError."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is None:
        return _READERS.get(kind) or functools.partial(read_record, kind)
    if origin is Annotated:
        return cast(Callable[[Any], Any], parts[1])
    read = reader_of(parts[1] if origin is Mapping else parts[0])
    if origin is Mapping:
        return lambda written: {name: read(it) for name, it in written.items()}
    if origin is Schedule:
        return lambda written: Schedule.of((read_count(key), read(it)) for key, it in written)
    if origin in (tuple, frozenset):
        return lambda written: origin(map(read, written))
    return read  # Of a field that may be None, which is never written.


def read_record(record: Any, written: dict[str, Any]) -> Any:
    fields = record.__dataclass_fields__
    # What a later release adds may change the order, so it cannot be passed over.
    if unknown := sorted(written.keys() - fields.keys()):
        raise CheckpointError(
            f"the checkpoint has the key {unknown[0]!r}, which this tokenlane does not know. "
            "Install the release that wrote it, or a later one."
        )
    wanted = [it for it in fields.values() if it.name in written or it.default is not None]
    return record(**{it.name: reader_of(it.type)(written[it.name]) for it in wanted})


def read_typed(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def read_count(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value <= MAX_COUNT:
        raise ValueError("a count that is no integer, or out of range")
    return value


def _read_pair(written: list[int]) -> tuple[int, int]:
    first, second = written
    return read_count(first), read_count(second)


def _read_fraction(text: str) -> Fraction:
    if not re.fullmatch(r"[0-9]+(/[1-9][0-9]*)?", text):
        raise ValueError("a weight that is no fraction")
    return Fraction(text)


def _read_digest(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", text):
        raise ValueError("a digest")
    return text


_READERS: dict[type, Callable[[Any], Any]] = {
    int: read_count,
    bool: functools.partial(read_typed, bool),
    str: functools.partial(read_typed, str),
    Fraction: _read_fraction,
    range: lambda written: range(*_read_pair(written)),
}
Positive = Annotated[int, functools.partial(read_count, least=1)]
Pair = Annotated[tuple[int, int], _read_pair]
Digest = Annotated[str, _read_digest]
