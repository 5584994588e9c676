"""The layouts of records, read into conversations, or where there is no template, into texts."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tokenlane.pretokenize._chat.messages import (
    AS_PYTHON,
    BLANK,
    Message,
    exchange_in,
    first_of,
    is_turn,
    parsed,
    read_turns,
    shown,
    texts_of,
    wrapped,
)
from tokenlane.pretokenize._read import layouts
from tokenlane.pretokenize._read.records import BadRecordError

Record = dict[str, Any]
_NO_PROMPT = "only the assistant says anything in it, so the prompt is missing"
_EFFORTS = ("on", "off", "true", "false", "none", "low", "medium", "high")  # Not a reasoning.
_UNREAD_FLAGS = ("mask", "train_detail", "training_detail")


class Conversation(NamedTuple):
    """The first `prompt` messages are only context. `options` are variables for the template."""

    messages: list[Message]
    prompt: int
    tools: list[dict[str, Any]] | None
    options: dict[str, Any]


def read_conversation(record: Record) -> list[Conversation]:
    """One, from the fields that a reader found, or none if the record is empty."""
    if name := _filled(record, layouts.MESSAGES):
        context, turns = [], read_turns(_listed(record, name))
    elif names := exchange_in(record):
        context = _question(record, names[0])
        turns = _turns(record, names[1], "assistant")
        if turns and (thought := _reasoning(record)):
            turns[-1].setdefault("reasoning_content", thought)
        if names[0] != "prompt":  # The answers of a history are targets too.
            context, turns = [], context + turns
        elif turns[: len(context)] == context:
            turns = turns[len(context) :]
    else:
        return []
    conversations = [_conversation(record, context, turns)] if turns else []
    for messages, *_ in conversations:
        if not any(it["content"] for it in messages if it["role"] != "assistant"):
            raise BadRecordError(_NO_PROMPT)
    return conversations


def read_as_before(record: Record) -> list[Conversation]:
    """For a run that began before version 4: it read fewer fields, and wrapped no tool."""
    known = {name: it for name, it in record.items() if name not in ("context", *layouts.REASONING)}
    tools = [parsed(it, "a tool", dict) for it in _tools(record)]
    return [it._replace(tools=tools or None) for it in read_conversation(known)]


def read_pair(record: Record) -> list[Conversation]:
    """The chosen one and the rejected one, or none if the record is empty."""
    if not (names := _pair_in(record)):
        return []
    chosen, rejected = (_turns(record, name, "assistant") for name in names)
    if not (chosen and rejected):
        raise BadRecordError(f'"{names[0]}" or "{names[1]}" has no message')
    if name := _filled(record, ["prompt", *layouts.QUESTIONS]):
        prompt = _question(record, name)
    elif not spells_messages(record[names[0]]) or chosen[0]["role"] == "assistant":
        prompt = read_turns(parsed(first_of(record, layouts.MESSAGES) or [], "its prompt", list))
    else:
        prompt = []
    if not (prompt or spells_messages(record[names[0]])):
        raise BadRecordError(f"{_NO_PROMPT}; whole texts are tokenized without --chat")
    shared = _shared([*map(_key, chosen)], [*map(_key, rejected)])
    if {*map(_key, prompt)} <= {*map(_key, chosen[:shared])}:  # There is none, or it is repeated.
        prompt, chosen, rejected = chosen[:shared], chosen[shared:], rejected[shared:]
    elif prompt[-1]["role"] == "user" and chosen[0]["role"] in ("system", "user"):
        raise BadRecordError(f'"{names[0]}" begins with another prompt than the record has')
    return [_conversation(record, prompt, turns) for turns in (chosen, rejected)]


def read_texts(record: Record, *, is_pair: bool) -> list[str]:
    """With no template: the prompt and then each completion, or none if the record is empty."""
    if needs_template(record, is_pair=is_pair):
        raise BadRecordError(
            "it has turns or fields that only a chat template can write; pass --chat, with a new "
            "folder"
        )
    prompt = _text(record, "prompt")
    if not is_pair:
        if record["prompt"] is None:
            raise BadRecordError('its "prompt" is null')
        return [prompt, completion] if (completion := _text(record, "completion")) else []
    if not (names := _pair_in(record)):
        return []
    chosen, rejected = (_text(record, name) for name in names)
    if not (chosen.startswith(prompt) and rejected.startswith(prompt)):
        return [prompt, chosen, rejected]
    shared = len(prompt) or _shared(chosen, rejected)
    shared -= not prompt and chosen[:shared].endswith(" ")  # It belongs to the next word's token.
    return [chosen[:shared], chosen[shared:], rejected[shared:]]


def needs_template(record: Record, *, is_pair: bool) -> bool:
    """Whether it is more than a prompt and its completions, as strings."""
    own = {"prompt", *(sum(layouts.PAIRS, ()) if is_pair else ["completion"])}
    filled = {name for name, value in record.items() if value not in BLANK}
    if any(spells_messages(record[it]) for it in filled & own):
        return True
    if filled & {*layouts.SYSTEM, *layouts.TOOLS, *layouts.MESSAGES, "history"}:
        return True
    if is_pair:
        return "prompt" not in filled and not filled.isdisjoint(layouts.QUESTIONS)
    return not own <= record.keys() or bool(_reasoning(record))


def unread_in(record: Record, messages: list[Message]) -> Iterator[str]:
    """The faults of fields that would change a record's meaning, and are not in its messages."""
    is_whole = "prompt" in record or first_of(record, layouts.MESSAGES)
    names = [*layouts.CONTEXT, *(() if is_whole else layouts.QUESTIONS + layouts.ONLY_CHECKED)]
    is_unanswered = first_of(record, layouts.MESSAGES) and messages[-1]["role"] == "user"
    for name in [*names, *(layouts.ANSWERS if is_unanswered else ())]:
        if value := record.get(name):
            said = [part for it in messages for part in _strings(it["content"])]
            value = parsed(value, name, (list, dict)) if spells_messages(value) else value
            if not all(any(part.strip() in it for it in said) for part in _strings(value)):
                yield f'its "{name}" is in no message, and would be left out; put it into one'
    # Beside a completion it is KTO's verdict. Elsewhere 0 may be the number of a class.
    label = str(record.get("label")).lower()
    if not _pair_in(record) and (label == "false" or (label == "0" and "completion" in record)):
        yield 'its "label" is false, yet its answer would be a target; drop the record'
    for name in _UNREAD_FLAGS:
        if any(name in it for it in messages if it["role"] == "assistant"):
            yield f'an answer has a "{name}", which is not read; give a "weight" of 0 or 1'


def _strings(value: object) -> list[str]:
    """Those of a field, at any depth. Of a message they are only those of its content."""
    if isinstance(value, dict):
        value = first_of(value, ["content", "value", "text"]) or [*value.values()]
    if isinstance(value, list):
        return [part for it in value for part in _strings(it)]
    return [value] if isinstance(value, str) else []


def _conversation(record: Record, context: list[Message], turns: list[Message]) -> Conversation:
    if system := _text(record, _filled(record, layouts.SYSTEM) or "system"):
        if (first := (context or turns)[0])["role"] != "system":
            context = [{"role": "system", "content": system}, *context]
        elif texts_of(first) != [system]:
            raise BadRecordError('"system" and its first message are two system turns; keep one')
    tools = [wrapped(tool, "a tool") for tool in _tools(record)]
    options = parsed(record.get("chat_template_kwargs") or {}, '"chat_template_kwargs"', dict)
    return Conversation(context + turns, len(context), tools or None, options)


def _tools(record: Record) -> Any:
    return _listed(record, _filled(record, layouts.TOOLS) or "tools")


def _reasoning(record: Record) -> str:
    thought = first_of(record, layouts.REASONING)
    return thought if isinstance(thought, str) and thought.lower() not in _EFFORTS else ""


def _pair_in(record: Record) -> tuple[str, str] | None:
    """The names of its two answers. A rejected one may be empty, but must be there."""
    names = next((it for it in layouts.PAIRS if record.get(it[0]) not in BLANK), None)
    if names and record.get(names[1]) is None:
        raise BadRecordError(f'its "{names[1]}" is missing or null')
    return names


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many items begin both, leaving each at least one."""
    return len(os.path.commonprefix([list(one[:-1]), list(other[:-1])]))


def _filled(record: Record, names: Iterable[str]) -> str | None:
    return next((it for it in names if record.get(it) not in BLANK), None)


def _key(message: Message) -> str:
    """Equal for messages that differ at most in the white space round their text."""
    text = "".join(texts_of(message)).strip()
    return json.dumps(message | {"content": text or message["content"]}, sort_keys=True)


def _question(record: Record, name: str) -> list[Message]:
    """After any history. What is not called a prompt is followed by its input or context."""
    history = _listed(record, "history")
    if all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        history = [{"user": asked, "assistant": answer} for asked, answer in history]
    elif not all(isinstance(it, dict) for it in history):
        raise BadRecordError('"history" is not a list of [instruction, output] pairs')
    if name != "prompt" and not spells_messages(record[name]):
        more = [it for it in layouts.CONTEXT if it != name and isinstance(record.get(it), str)]
        texts = [_text(record, it) for it in (name, *more)]
        record = {name: "\n\n".join(dict.fromkeys(filter(None, texts)))}
    return read_turns(history) + _turns(record, name, "user")


def _turns(record: Record, name: str, role: str) -> list[Message]:
    """A field's messages. A string is one turn of that role."""
    if spells_messages(value := record[name]):
        turns = parsed(value, f'"{name}"', (list, dict))
        if not all(isinstance(it, dict) for it in turns) and isinstance(turns, list):
            raise BadRecordError(f'"{name}" is {shown(value)}, not a string or a list of messages')
        return read_turns(turns if isinstance(turns, list) else [turns])
    return [{"role": role, "content": _text(record, name)}]


def spells_messages(value: object) -> bool:
    """Whether it is a list or a message, or those as text: in JSON, or as pandas prints them."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        if AS_PYTHON.match(value):
            return True
        with contextlib.suppress(ValueError, RecursionError, LookupError):
            return is_turn(json.loads(value)[0])
    return isinstance(value, list) or is_turn(value)


def _text(record: Record, name: str) -> str:
    """A number is an answer too, as in arithmetic."""
    if type(value := record.get(name)) not in (str, int, float, type(None)):
        raise BadRecordError(f'"{name}" is {shown(value)}, not a string')
    return "" if value is None else str(value)


def _listed(record: Record, name: str) -> Any:
    return [] if record.get(name) in BLANK else parsed(record[name], f'"{name}"', list)
