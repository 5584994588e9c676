"""The layouts of records, read into conversations, or where there is no template, into texts.

A reader empties each field that it reads, so that `unread_in` can check what is left.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokenlane.pretokenize._chat.aliases import (
    text_of_thought,
    usual_answer,
    usual_example,
    usual_pair,
)
from tokenlane.pretokenize._chat.messages import (
    BLANK,
    Message,
    Record,
    exchange_in,
    parsed,
    read_turns,
    reasoning_of,
    shown,
    spells_messages,
    texts_of,
    wrapped,
)
from tokenlane.pretokenize._read import layouts
from tokenlane.pretokenize._read.records import BadRecordError

_NO_PROMPT = "only the assistant says anything in it, so the prompt is missing"


class Conversation(NamedTuple):
    """The first `prompt` messages are only context. `options` are variables for the template."""

    messages: list[Message]
    prompt: int
    tools: list[dict[str, Any]] | None
    options: dict[str, Any]


def read_conversation(record: Record) -> list[Conversation]:
    """One, from the fields that a reader found, or none if the record is empty."""
    record |= usual_example(record)
    context, turns = (_usual(it) for it in _example(record))
    if not turns:
        return []
    with contextlib.suppress(BadRecordError):  # A mask of any other shape is left.
        if len(mask := parsed(record.get("loss_mask"), "", list)) == len(turns):
            turns = [it | {"loss_mask": flag} for it, flag in zip(turns, mask, strict=True)]
            record["loss_mask"] = None
    answers = [it for it in turns if it["role"] == "assistant"]
    is_last_meant = len(answers) == 1 or (answers and record.keys().isdisjoint(layouts.MESSAGES))
    lacks_thought = is_last_meant and not reasoning_of(answers[-1])
    if lacks_thought and (thought := _reasoning(record, texts_of(answers[-1]))):
        answers[-1]["reasoning_content"] = thought
    return _conversations(record, context, [turns])


def read_as_before(record: Record) -> list[Conversation]:
    """For a run that began before version 4: it read fewer fields, and wrapped no tool."""
    found = (it for it in layouts.EARLIER_LAYOUTS if it[0] in record and _filled(record, it[-1:]))
    names = next(found, ())
    names += ("input", "history") if "instruction" in names else ()
    context, turns = _example({it: record.get(it) for it in names})
    if any(it["content"] is None and "tool_calls" not in it for it in context + turns):
        raise BadRecordError("the content of a message is null, not text")
    given = _listed(record, _filled(record, layouts.TOOLS) or "tools")
    tools = [parsed(it, "a tool", dict) for it in given if wrapped(it, "a tool")]
    record |= dict.fromkeys(layouts.TOOLS)
    conversations = _conversations(record, context, [turns]) if turns else []
    record |= dict.fromkeys(record.keys() - {"input", "context", "label"})
    return [it._replace(tools=tools or None) for it in conversations]


def _example(record: Record) -> tuple[list[Message], list[Message]]:
    """The messages that are only context, and the rest."""
    if name := _filled(record, layouts.MESSAGES):
        return [], read_turns(_listed(record, name))
    if not (names := exchange_in(record)):
        return [], []
    context, turns = _question(record, names[0]), _turns(record, names[1], "assistant")
    if names[0] != "prompt":  # The answers of a history are targets too.
        return [], context + turns
    return context, turns[len(context) :] if turns[: len(context)] == context else turns


def read_pair(record: Record) -> list[Conversation]:
    """The chosen one and the rejected one, or none if the record is empty."""
    record |= usual_pair(record)
    if not (names := _pair_in(record)):
        return []
    are_turns = spells_messages(record[names[0]])
    sides = [_usual(_turns(record, name, "assistant")) for name in names]
    if not all(sides):
        raise BadRecordError(f'"{names[0]}" or "{names[1]}" has no message')
    prompt = _usual(_prompt_of_pair(record, is_in_answers=sides[0][0]["role"] != "assistant"))
    if not (prompt or are_turns):
        raise BadRecordError(f"{_NO_PROMPT}; whole texts are tokenized without --chat")
    if not are_turns:
        sides = _without_echo("".join(texts_of(prompt[-1])), sides)
    shared = _shared(*([*map(_key, it)] for it in sides))
    if {*map(_key, prompt)} <= {*map(_key, sides[0][:shared])}:  # There is none, or it is repeated.
        prompt, sides = sides[0][:shared], [it[shared:] for it in sides]
    else:
        sides = [_after(prompt, it) for it in sides]
    for name, turns in zip(names, sides, strict=True):
        if all(it["role"] != "assistant" for it in turns):
            raise BadRecordError(f'"{name}" has no answer')
        if prompt and prompt[-1]["role"] == "user" and turns[0]["role"] in ("system", "user"):
            raise BadRecordError(f'"{name}" begins with another prompt than the record has')
    return _conversations(record, prompt, sides)


def _prompt_of_pair(record: Record, *, is_in_answers: bool) -> list[Message]:
    """Messages that wait for an answer go before a question, which may be only their last."""
    question = _filled(record, ["prompt", *layouts.QUESTIONS])
    if (name := _filled(record, layouts.MESSAGES)) and not is_in_answers:
        messages = read_turns(parsed(record[name], "its prompt", list))
        if not question or (messages and messages[-1]["role"] != "assistant"):
            record[name] = None
            return messages
    return _question(record, question) if question else []


def _without_echo(prompt: str, sides: list[list[Message]]) -> list[list[Message]]:
    """Both strings may begin with the prompt. "Hello!" after "Hello" is an answer of its own."""
    texts = ["".join(texts_of(it[0])) for it in sides]
    rests = [it[len(prompt) :] for it in texts]
    is_apart = not prompt[-1:].isalnum() or all(it[:1].isspace() for it in rests)
    if not (prompt and is_apart and all(it.startswith(prompt) for it in texts)):
        return sides
    return [
        [first | {"content": rest.lstrip()}, *later]
        for (first, *later), rest in zip(sides, rests, strict=True)
    ]


def _after(prompt: list[Message], turns: list[Message]) -> list[Message]:
    """Without the prompt, if they repeat it."""
    is_repeated = [*map(_key, turns[: len(prompt)])] == [*map(_key, prompt)]
    return turns[len(prompt) :] if is_repeated else turns


def read_texts(record: Record, *, is_pair: bool) -> list[str]:
    """With no template: the prompt and then each completion, or none if the record is empty."""
    if needs_template(record, is_pair=is_pair):
        raise BadRecordError(
            "it has turns or fields that only a chat template can write; pass --chat, with a new "
            "folder"
        )
    if not is_pair and record["prompt"] is None:
        raise BadRecordError('its "prompt" is null')
    prompt = _text(record, "prompt")
    if not is_pair:
        return [prompt, _text(record, name)] if (name := _filled(record, layouts.ANSWERS)) else []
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
        is_asked = not filled.isdisjoint(layouts.QUESTIONS) or spells_messages(
            record.get("context")
        )
        return "prompt" not in filled and is_asked
    return not own <= record.keys() or bool(_reasoning(record, [str(record["completion"])]))


def tools_in(holders: list[Record]) -> list[dict[str, Any]] | None:
    """Those of a record or of messages, under any name. One that is given again counts once."""
    tools: list[dict[str, Any]] = []
    for fields in holders:
        for name in layouts.TOOLS:
            own = [wrapped(it, "a tool") for it in _listed(dict(fields), name)]
            tools += [it for it in own if it not in tools]
    return tools or None


def _conversations(
    record: Record, context: list[Message], sides: list[list[Message]]
) -> list[Conversation]:
    system = _text(record, _filled(record, layouts.SYSTEM) or "system")
    options = parsed(record.get("chat_template_kwargs") or {}, '"chat_template_kwargs"', dict)
    conversations = []
    for turns in sides:
        before = context
        if system and (first := (context or turns)[0])["role"] != "system":
            before = [{"role": "system", "content": system}, *context]
        elif system and texts_of(first) != [system]:
            raise BadRecordError('"system" and its first message are two system turns; keep one')
        conversations.append(Conversation(before + turns, len(before), tools_in([record]), options))
    asked = [
        any(it["content"] for it in c.messages if it["role"] != "assistant") for c in conversations
    ]
    if not all(asked) and (len(sides) == 1 or any(asked)):  # A pair may have none on both sides.
        raise BadRecordError(_NO_PROMPT)
    return conversations


def _usual(messages: list[Message]) -> list[Message]:
    return [usual_answer(it) if it["role"] == "assistant" else it for it in messages]


def _reasoning(record: Record, answer: list[str]) -> str:
    """The record's own, unless the answer has it already."""
    thoughts = (text_of_thought(record[it]) for it in layouts.RECORD_REASONING if it in record)
    thought = next(filter(None, thoughts), "")
    return "" if thought and any(thought.strip() in it for it in answer) else thought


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
        question = _text(record, name)
        more = {it: _text(record, it) for it in layouts.CONTEXT if isinstance(record.get(it), str)}
        new = [text for it, text in more.items() if it == "input" or text not in question]
        record = {name: "\n\n".join(dict.fromkeys(filter(None, [question, *new])))}
    return read_turns(history) + _turns(record, name, "user")


def _turns(record: Record, name: str, role: str) -> list[Message]:
    """A field's messages. A string is one turn of that role."""
    if spells_messages(value := record[name]):
        record[name] = None
        turns = parsed(value, f'"{name}"', (list, dict))
        if not all(isinstance(it, dict) for it in turns) and isinstance(turns, list):
            raise BadRecordError(f'"{name}" is {shown(value)}, not a string or a list of messages')
        return read_turns(turns if isinstance(turns, list) else [turns])
    return [{"role": role, "content": _text(record, name)}]


def _text(record: Record, name: str) -> str:
    """A number is an answer too, as in arithmetic, and so are true and false."""
    value = _take(record, name)
    if isinstance(value, bool) and name in layouts.ANSWERS:
        return json.dumps(value)
    if type(value) not in (str, int, float, type(None)):
        raise BadRecordError(f'"{name}" is {shown(value)}, not a string')
    return "" if value is None else str(value)


def _listed(record: Record, name: str) -> Any:
    value = _take(record, name)
    return [] if value in BLANK else parsed(value, f'"{name}"', list)


def _take(record: Record, name: str) -> Any:
    if (value := record.get(name)) is not None:
        record[name] = None
    return value
