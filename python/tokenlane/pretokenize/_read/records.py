"""What every format's reader gives."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol

from tokenlane._support.quoting import quoted
from tokenlane.errors import DataError
from tokenlane.pretokenize._read.files import File
from tokenlane.pretokenize._read.layouts import (
    EARLIER_EXTRAS,
    EARLIER_FIELDS,
    EXTRAS,
    FIELDS,
    has_layout,
)
from tokenlane.pretokenize._settings import EarlierSpec, RecordKind, TokenizeSpec

USE_CHAT = "these look like chat records, so add --chat"
_WANTED = {
    "sft": 'conversation among [{}]; it takes "messages", "conversations", a question and an '
    'answer such as "prompt" and "completion", or a --text-column of messages',
    "pairs": 'pair among [{}]; it takes "chosen" and "rejected"',
}


class BadFileError(Exception):
    """A whole file cannot be used. The message follows the file's path."""


class BadRecordError(Exception):
    """One record cannot be used. The message completes "file, line 7: "."""


def kind_of_fault(fault: str) -> str:
    """Without its advice and what differs from record to record, so that faults can be counted."""
    fault = re.sub(r" is .*, not (?=a |text)", " is not ", fault, flags=re.DOTALL)
    fault = re.split(r";|, or take it| among \[|, only \[|(?<=JSON) \(|(?<=list|ject) \(", fault)[0]
    return re.sub(r"(?<=message )\d+|(?<=has )[\d,]+|(?<=row )\d+", "N", fault)[:200]


class Records:
    """Some records of one file.

    Attributes:
        unit: What a position counts: "line" or "row".
        before: Gives what makes a position its number in the file. It may read the file again.
        kept: For each kept column, an Arrow array or a list with a value for each text.
        texts: For an example, the JSON of those fields that make it.
        positions: Where each text is from.
        bad: The position of each bad record, and its fault.
    """

    def __init__(
        self, spec: TokenizeSpec, file: File, unit: str, before: Callable[[], int] = lambda: 0
    ) -> None:
        self._spec, self.file, self.unit, self.before = spec, file, unit, before
        self.kept: dict[str, Any] = {name: [] for name in spec.kept_names}
        self.texts: list[str] = []
        self.positions: list[int] = []
        self.bad: list[tuple[int, str]] = []

    def add(self, position: int, text: str, kept: Sequence[object] = ()) -> None:
        """A text that is longer than the limit makes its record bad."""
        limit = self._spec.max_document_size
        if 4 * len(text) > limit and (size := len(text.encode())) > limit:
            fault = (
                f"the text has {size:,} bytes, over the limit of {limit:,}; cut it up, or raise "
                "--max-document-size if a worker has memory for 120 times as much"
            )
            self.bad.append((position, fault))
            return
        self.positions.append(position)
        self.texts.append(text)
        for column, value in zip(self.kept.values(), kept, strict=False):
            column.append(value)

    @contextlib.contextmanager
    def trying(self, position: int) -> Iterator[None]:
        """A `BadRecordError` ends the block, and makes this record bad."""
        try:
            yield
        except BadRecordError as fault:
            self.bad.append((position, str(fault)))

    def locate(self, position: int) -> str:
        return f"{self.file.path}, {self.unit} {self.before() + position}"

    def rejected(self) -> list[dict[str, Any]]:
        """The place and the reason of each bad record."""
        return [
            {"file": self.file.label, "line": self.before() + position, "reason": fault}
            for position, fault in sorted(self.bad)
        ]

    def refuse_bad(self) -> None:
        if self.bad and not self._spec.skip_bad:
            position, fault = min(self.bad)
            raise DataError(
                f"{self.locate(position)}: {fault}. To skip and list bad records, pass --skip-bad."
            )


class Reader(Protocol):
    """Reads one file forwards. A position counts the file's bytes once unpacked, about."""

    position: int = 0  # Of the first record that is not yet read, or of the end.
    ended: bool = False

    def read(self, start: int, stop: int) -> Records:
        """The records that begin from `start` up to `stop`. No call starts before the last stop."""

    def unpacked_size(self) -> int:
        """The position of the end, or an estimate of it."""

    def close(self) -> None: ...


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    """The name that is `wanted`, else the only one that differs from it in case or spaces."""
    names = list(names)
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def find_example_columns(
    kind: RecordKind | None, text_column: str, names: Collection[str], *, is_earlier: bool = False
) -> dict[str, str]:
    """The columns that make an example, by their usual names. Empty if they make none."""
    known = EXTRAS if text_column else FIELDS[kind]
    if is_earlier:
        known = EARLIER_EXTRAS if text_column else EARLIER_FIELDS
    wanted = {it: it for it in sorted(known & {name.strip().casefold() for name in names})}
    wanted |= {"messages": text_column} if text_column else {}
    found = {usual: name for usual, asked in wanted.items() if (name := find_column(asked, names))}
    return found if has_layout(kind, found) else {}


def find_text_columns(spec: TokenizeSpec, names: Collection[str]) -> dict[str, str]:
    """The columns that make a text or an example, by their usual names. Empty if none do."""
    if spec.kind != "text":
        is_earlier = isinstance(spec, EarlierSpec)
        return find_example_columns(spec.kind, spec.column, names, is_earlier=is_earlier)
    return {} if (name := find_column(spec.column, names)) is None else {"text": name}


def choose_columns(
    where: str, spec: TokenizeSpec, names: list[str], advice: str = ""
) -> tuple[dict[str, str], dict[str, str]]:
    """A table's text columns, and its kept ones by the names asked for. All must be there, once."""
    texts, kept = find_text_columns(spec, names), {}
    if not texts:
        raise DataError(f"{where}: {no_such_column(spec, names)}.{advice}")
    for wanted in spec.kept_names:
        if (name := find_column(wanted, names)) is None:
            raise DataError(f"{where}: {no_such_column(spec, names, kept=wanted)}.")
        kept[wanted] = name
    for name in [*texts.values(), *kept.values()]:
        if names.count(name) > 1:
            raise DataError(f'{where}: two columns are named "{name}". Rename one.')
    return texts, kept


def no_such_column(spec: TokenizeSpec, names: Collection[str], kept: str = "") -> str:
    """For that `kept` column, or else for those of the text or the example."""
    found = [quoted(name[:40]) for name in names]
    listed = ", ".join(found[:12]) + (", ..." if len(found) > 12 else "")
    if not (wanted := kept or spec.column):
        return "there is no " + _WANTED[spec.kind or "sft"].format(listed)
    advice = f"pass the right one as {'--keep' if kept else '--text-column'}"
    if not kept and wanted == "text" and find_example_columns("sft", "", names):
        advice = f"{USE_CHAT}, or {advice}"
    return f"there is no column {quoted(wanted)} among [{listed}]; {advice}"


def decode(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError as error:
        raise BadRecordError(
            f"the byte 0x{text[error.start]:02x} is not UTF-8; "
            "if the file has another encoding, name it, as in --encoding cp1252"
        ) from None
