"""A conversation's text, and where in it the assistant's turns are.

The conversation is rendered a second time with a mark at the end of each message. If that gives the
same text but for the marks, they tell where each message ends, whatever the template moved or
stripped. A turn then runs from its header, the first after the message before it, to the first
end-of-turn token after its own mark. So nothing that a message spells can pass for either.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenlane.pretokenize._chat.conversation import (
    Conversation,
    function_of,
    in_plainest_form,
    mended,
)
from tokenlane.pretokenize._chat.template import Message, Template
from tokenlane.pretokenize._read.records import BadRecordError
from tokenlane.pretokenize._settings import TrainOn

_MARK = "7~0~3~{}~9~1"  # No filter changes these characters.
_MARKS = re.compile(_MARK.format(r"(\d{1,9})"))


class Rendered(NamedTuple):
    """`targets` are ranges of the text's characters. `losses` say what the template spoilt."""

    text: str
    targets: list[tuple[int, int]]
    losses: list[str]


class _Mark(NamedTuple):
    message: int
    at: int


def render(
    conversation: Conversation, template: Template, train_on: TrainOn | None, *, mends: bool
) -> Rendered:
    """Raises `BadRecordError` if the template refuses it or the targets cannot be proved."""
    messages, answers, tools, _ = conversation
    try:
        text = template.render(messages, tools)
    except BadRecordError:
        messages = list(map(in_plainest_form, messages))
        text = template.render(messages, tools)
    if mends and _is_garbled(messages, text):
        messages = list(map(mended, messages))
        text = template.render(messages, tools)
    marked = [_marked(message, _MARK.format(number)) for number, message in enumerate(messages)]
    parts = _MARKS.split(template.render(marked, tools))
    marks, at = [], 0
    for before, number in zip(parts[::2], parts[1::2], strict=False):
        at += len(before)
        marks.append(_Mark(int(number), at))

    def is_ignored(number: int) -> bool:
        """For content that bears no mark, such as a tool's object. One such is tried."""
        if number != next((n for n, it in enumerate(messages) if _is_object(it)), None):
            return False
        other = [*messages[:number], messages[number] | {"content": _MARK}, *messages[number + 1 :]]
        return template.render(other, tools) == text

    losses = list(_left_out(messages, tools, text))
    shown = {mark.message for mark in marks}
    for number, message in enumerate(messages):
        if number not in shown and (marked[number] is not message or is_ignored(number)):
            if message["role"] != "system":
                what = "a tool call in " if "tool_calls" in message else ""
                raise BadRecordError(
                    f"the chat template leaves out {what}message {number + 1} "
                    f"({message['role']}); pass one that writes it as --chat-template"
                )
            losses.append(_loss("leaves out the system turn"))
    if train_on == "all":
        return Rendered(text, [(0, len(text))], losses)

    if not answers:
        raise BadRecordError("it has no answer of the assistant's to train on")
    if "".join(parts[::2]) != text:
        raise _unproved("the chat template's text depends on how a message ends")
    targets = []
    for number in answers[-1:] if train_on == "last" else answers:
        if number not in shown:
            raise _unproved(f"message {number + 1} has no text")
        own = next(place for place, mark in enumerate(marks) if mark.message == number)
        start = _start(text, messages, marks, own, template)
        if (end := _end(text, messages, marks, own, template)) is None:
            end = marks[own].at
            # In GLM's, only the next turn's tag ends an answer, and the model stops at that.
            if mends and len(template.ends) == 1 and not text[end:].strip():
                text += min(template.ends)
                end = len(text)
            else:
                losses.append(_loss("ends an answer with no token to stop at"))
        said = _beside_calls(messages[number])
        if said not in text[start:end] and said in text:
            raise _unproved(f"the text of message {number + 1} is not written with its tool call")
        targets.append((start, end))
    return Rendered(text, targets, losses)


def _unproved(cause: str) -> BadRecordError:
    return BadRecordError(f"its targets cannot be proved, as {cause}")


def _marked(message: Message, mark: str) -> Message:
    """With the mark on its last call's name, or else on its text. Itself if it has neither."""
    if calls := message.get("tool_calls"):
        function = function_of(calls[-1])
        function = function | {"name": function["name"] + mark}
        last = calls[-1] | {"function": function} if "function" in calls[-1] else function
        return message | {"tool_calls": [*calls[:-1], last]}
    content = message["content"]
    if isinstance(content, str) and (content.strip() or message["role"] == "assistant"):
        return message | {"content": _ending_in(mark, content)}
    match content:
        case [*parts, {"text": str(text)} as part] if text.strip():
            return message | {"content": [*parts, part | {"text": _ending_in(mark, text)}]}
    return message


def _is_object(message: Message) -> bool:
    return message["role"] == "tool" and not isinstance(message["content"], str)


def _ending_in(mark: str, text: str) -> str:
    """The mark goes before any white space at the end, which a template may trim."""
    kept = text.rstrip()
    return kept + mark + text[len(kept) :]


def _start(
    text: str, messages: list[Message], marks: list[_Mark], own: int, template: Template
) -> int:
    number, stop = marks[own]
    after_tool = number and messages[number - 1]["role"] in ("tool", "ipython")
    header, prompt = template.opening_after_tool if after_tool else template.opening
    before = marks[own - 1] if own else _Mark(-1, 0)
    start = text.find(header, before.at, stop)
    # Unless a mark ends the message before, the search has passed over some of that one's text.
    passed_over = before.message != number - 1 or (number and "tool_calls" in messages[number - 1])
    if start < 0 or (passed_over and text.count(header, before.at, stop) > 1):
        raise _unproved(f"message {number + 1} does not follow exactly one {header!r}")
    return start + len(prompt if text.startswith(prompt, start, stop) else header)


def _end(
    text: str, messages: list[Message], marks: list[_Mark], own: int, template: Template
) -> int | None:
    """Just after the end-of-turn token, if there is one."""
    number, start = marks[own]
    later = (marks[place] for place in range(own, len(marks)))
    stop = next((mark.at for mark in later if mark.message != number), len(text))
    calls = messages[number].get("tool_calls")
    ends = template.ends_of_calls if calls else template.ends
    found = [at + len(end) for end in ends if (at := text.find(end, start, stop)) >= 0]
    if calls and not found:
        raise _unproved(f"no end-of-turn token follows the tool call in message {number + 1}")
    if calls and any(end in json.dumps(calls[-1], ensure_ascii=False) for end in ends):
        raise _unproved(f"the tool call in message {number + 1} spells the end-of-turn token")
    return min(found, default=None)


def _loss(what: str) -> str:
    return f"the chat template {what}; pass another as --chat-template"


def _left_out(
    messages: list[Message], tools: list[dict[str, Any]] | None, text: str
) -> Iterator[str]:
    if tools and function_of(tools[0])["name"] not in text:
        yield _loss("leaves out the tools")
    if _reasoning(messages[-1]) not in text:
        yield _loss("leaves out the last answer's reasoning")
    if any(_beside_calls(it) not in text for it in messages):
        yield _loss("leaves out the text beside a tool call")
    if _is_garbled(messages, text):
        yield _loss("writes a message's parts as Python prints them")


def _is_garbled(messages: list[Message], text: str) -> bool:
    """Whether it has arguments that are JSON text in quotes, or content as Python prints it."""
    quoted = []
    for message in messages:
        arguments = [function_of(call).get("arguments") for call in message.get("tool_calls", ())]
        quoted += [json.dumps(it, ensure_ascii=False) for it in arguments if isinstance(it, str)]
        content = message.get("content")
        if isinstance(content, list | dict) and str(content) != json.dumps(content):
            quoted.append(str(content))
    return any(it in text for it in quoted)


def _beside_calls(message: Message) -> str:
    """What a turn says besides its tool calls and its reasoning. It bears no mark."""
    content = message.get("content") if "tool_calls" in message else None
    return content.rpartition("</think>")[2].strip() if isinstance(content, str) else ""


def _reasoning(message: Message) -> str:
    if message["role"] != "assistant":
        return ""
    inside = str(message.get("content")).rpartition("</think>")[0].rpartition("<think>")[2]
    return str(message.get("reasoning_content") or message.get("thinking") or inside).strip()
