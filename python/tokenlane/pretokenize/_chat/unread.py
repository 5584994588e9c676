"""The check that nothing which a record says is left out of its conversation.

A field of a known name was read, or its text is in a message already, or else it is a fault.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from tokenlane.pretokenize._chat.aliases import text_of_thought
from tokenlane.pretokenize._chat.messages import (
    BLANK,
    CONTENT_FIELDS,
    Message,
    Record,
    is_said,
    parsed,
    reasoning_of,
    strings_in,
)
from tokenlane.pretokenize._read import layouts
from tokenlane.pretokenize._read.records import BadRecordError

_UNREAD_FLAGS = ("mask", "train_detail", "training_detail")
_PROMPTS = (*layouts.MESSAGES, *layouts.QUESTIONS, *layouts.SYSTEM, *layouts.CONTEXT)
_NO_MEDIA = "is an image or other media, and only text is tokenized; drop the record"


def unread_in(
    left: Record, messages: list[Message], *, is_pair: bool, written: str = ""
) -> Iterator[str]:
    """The faults of the fields that a reader has `left`. `written` is the template's text."""
    names = [*_PROMPTS, *layouts.ONLY_CHECKED]
    if is_pair and left.keys().isdisjoint([*layouts.QUESTIONS, *layouts.MESSAGES]):
        names.append("text")
    if messages[-1]["role"] == "user":  # Beside an answer, another is only a reference.
        names += layouts.ANSWERS
    fields = {it: left.get(it) for it in names}
    if not is_pair:  # A pair's reasoning is that of its judge.
        fields |= {it: text_of_thought(left.get(it)) for it in layouts.RECORD_REASONING}
    fields["documents"] = [
        it
        for it in _texts_in(left.get("documents") or [])
        if it not in written and json.dumps(it, ensure_ascii=False)[1:-1] not in written
    ]
    for name in _unsaid(fields, messages):
        yield f'its "{name}" is in no message, and would be left out; put it into one'
    yield from (f'its "{it}" {_NO_MEDIA}' for it in layouts.MEDIA if _has_media(left.get(it)))
    # Beside a completion it is KTO's verdict. Elsewhere 0 may be the number of a class.
    label = str(left.get("label")).lower()
    if not is_pair and (label == "false" or (label == "0" and "completion" in left)):
        yield 'its "label" is false, yet its answer would be a target; drop the record'
    for name in layouts.WEIGHTS:
        if left.get(name) not in BLANK and _has_zero(left[name]):
            yield f'its "{name}" has a 0 that is not read; drop it, or give an answer "weight": 0'


def unread_in_messages(messages: list[Message]) -> Iterator[str]:
    """The same for each message's own fields."""
    for message in messages:
        if message["role"] == "tool" or message.keys() == {"role", "content"}:
            continue
        fields = {it: message.get(it) for it in (*CONTENT_FIELDS[1:], "refusal")}
        if message["role"] == "assistant":
            names = (*layouts.REASONING, *layouts.THOUGHTS)
            fields |= {it: text_of_thought(message.get(it)) for it in names}
            for name in filter(message.__contains__, _UNREAD_FLAGS):
                yield f'an answer has a "{name}", which is not read; give a "weight" of 0 or 1'
        for name in _unsaid(fields, [message]):
            yield f'a message has a second text, in "{name}", which would be left out; keep one'
        yield from (
            f'a message\'s "{it}" {_NO_MEDIA}'
            for it in layouts.MEDIA
            if _has_media(message.get(it))
        )


def _unsaid(fields: Record, messages: list[Message]) -> Iterator[str]:
    """The names of those with a text that is in none of the messages."""
    filled = {name: it for name, it in fields.items() if it not in BLANK}
    said = [*strings_in(messages, _spoken), *map(reasoning_of, messages)] if filled else []
    for name, value in filled.items():
        is_said_whole = isinstance(value, str) and is_said([value], said)
        if not (is_said_whole or is_said(_texts_in(value), said)):
            yield name


def _texts_in(value: object) -> list[str]:
    """Those of a field, which may be a list in JSON text. A lone number is taken for an id."""
    with contextlib.suppress(BadRecordError):
        value = parsed(value, "", list)
    numbers = [it for it in value if type(it) in (int, float)] if isinstance(value, list) else []
    return [*strings_in(value, _spoken), *map(str, numbers)]


def _spoken(fields: dict[str, Any]) -> Iterable[object]:
    """Of a message, a part or a document, only the content."""
    own = [fields[it] for it in CONTENT_FIELDS if it in fields]
    return own[:1] if own or "role" in fields else fields.values()


def _has_media(value: object) -> bool:
    return bool(value) and value not in ("[]", "null")


def _has_zero(value: object) -> bool:
    return not {"0", "0.0", "false"}.isdisjoint(
        str(value).lower().strip("[]").replace(",", " ").split()
    )
