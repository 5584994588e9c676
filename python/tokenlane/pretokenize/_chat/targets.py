"""A conversation's text, and where in it the assistant's turns are.

The conversation is rendered a second time with a mark at the end of each message. If that gives the
same text but for the marks, they tell where each message ends, whatever the template moved or
stripped. A turn then runs from its header, the first after the message before it, to the first
end-of-turn token after its own mark. So nothing that a message spells can pass for either.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenlane.pretokenize._chat.conversation import Conversation
from tokenlane.pretokenize._chat.messages import Message, function_of, split_thought, texts_of
from tokenlane.pretokenize._chat.template import Template
from tokenlane.pretokenize._read.records import BadRecordError

_MARK = "7~0~3~{}~9~1"  # No filter changes these characters.
_MARKS = re.compile(_MARK.format(r"(\d{1,9})"))
GARBLES = "writes a part of a message in quotes, or as Python prints it"


class _Mark(NamedTuple):
    message: int
    at: int


class Rendering:
    """One conversation in one template. What cannot be proved raises `BadRecordError`.

    Attributes:
        losses: What the template spoils, each as the end of "the chat template ...".
    """

    def __init__(self, conversation: Conversation, template: Template) -> None:
        self.conversation, self._template = conversation, template
        messages, _, tools, _ = conversation
        self.text = template.render(messages, tools)
        marked = [_marked(message, _MARK.format(number)) for number, message in enumerate(messages)]
        numbered = enumerate(tools or (), len(messages))
        marked_tools = [_with_marked_name(tool, _MARK.format(number)) for number, tool in numbered]
        parts = _MARKS.split(template.render(marked, marked_tools or None))
        self._is_exact = "".join(parts[::2]) == self.text
        self._marks: list[_Mark] = []
        at, shown = 0, {*map(int, parts[1::2])}
        for before, number in zip(parts[::2], map(int, parts[1::2]), strict=False):
            at += len(before)
            if number < len(messages):
                self._marks.append(_Mark(number, at))
        self._places = {it.message: place for place, it in reversed([*enumerate(self._marks)])}

        self.losses = list(_left_out(messages, self.text))
        if "None" in self.text and any(it["content"] is None for it in messages):
            filled = [it | {"content": "x"} if it["content"] is None else it for it in messages]
            with contextlib.suppress(BadRecordError):
                if template.render(filled, tools).count("None") < self.text.count("None"):
                    self.losses.append(GARBLES)
        if not shown.issuperset(range(len(messages), len(messages) + len(marked_tools))):
            self.losses.append("leaves out the tools")
        for number, message in enumerate(messages):
            if number not in shown and (marked[number] is not message or self._ignores(number)):
                if message["role"] != "system":
                    what = "a tool call in " if "tool_calls" in message else ""
                    raise BadRecordError(
                        f"the chat template leaves out {what}message {number + 1} "
                        f"({message['role']}); pass one that writes it as --chat-template"
                    )
                self.losses.append("leaves out the system turn")

    def _ignores(self, number: int) -> bool:
        """For content that bears no mark, such as a tool's object. One such is tried."""
        messages, _, tools, _ = self.conversation
        if number != next((n for n, it in enumerate(messages) if _is_object(it)), None):
            return False
        other = [*messages[:number], messages[number] | {"content": _MARK}, *messages[number + 1 :]]
        return self._template.render(other, tools) == self.text

    def turn(self, number: int) -> tuple[int, int]:
        """The characters of an answer, as the model would write it."""
        messages, own = self.conversation.messages, self._place_of(number)
        start = _start(self.text, messages, self._marks, own, self._template)
        if (end := self._end(own)) is None:
            if "tool_calls" in messages[number]:
                raise _unproved(f"no end-of-turn token follows the call in message {number + 1}")
            self.losses.append("ends an answer with no token to stop at")
            end = self._marks[own].at
        said = _answer_in(messages[number])
        if said and not all(it in self.text[start:end] for it in said) and said[0] in self.text:
            raise _unproved(f"the text of message {number + 1} is not written in its own turn")
        return start, end

    def close(self) -> None:
        """In GLM's template only the next turn's tag ends an answer. Give the last one its tag."""
        number, template = len(self.conversation.messages) - 1, self._template
        last = self.conversation.messages[number]
        if last["role"] != "assistant" or number not in self._places or not self._is_exact:
            return
        if self._end(own := self._places[number]) is None:
            calls = "tool_calls" in last
            ends = (calls and template.ends_of_calls - template.ends) or template.ends
            if len(ends) == 1 and (calls or not self.text[self._marks[own].at :].strip()):
                self.text += min(ends)
            else:
                self.losses.append("ends an answer with no token to stop at")

    def _end(self, own: int) -> int | None:
        return _end(self.text, self.conversation.messages, self._marks, own, self._template)

    def _place_of(self, number: int) -> int:
        if not self._is_exact:
            raise _unproved("the chat template's text depends on how a message ends")
        if number not in self._places:
            raise _unproved(f"message {number + 1} has no text")
        return self._places[number]


def _unproved(cause: str) -> BadRecordError:
    return BadRecordError(f"its targets cannot be proved, as {cause}")


def _marked(message: Message, mark: str) -> Message:
    """With the mark on its last call's name, or else on its text. Itself if it has neither."""
    if calls := message.get("tool_calls"):
        return message | {"tool_calls": [*calls[:-1], _with_marked_name(calls[-1], mark)]}
    content = message["content"]
    if isinstance(content, str) and (content.strip() or message["role"] == "assistant"):
        return message | {"content": _ending_in(mark, content)}
    match content:
        case [*parts, {"text": str(text)} as part] if text.strip():
            return message | {"content": [*parts, part | {"text": _ending_in(mark, text)}]}
    return message


def _with_marked_name(call: dict[str, Any], mark: str) -> dict[str, Any]:
    function = function_of(call) | {"name": function_of(call)["name"] + mark}
    return call | {"function": function} if "function" in call else function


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
    header, prompt, bare = template.opening_after_tool if after_tool else template.opening
    before = marks[own - 1] if own else _Mark(-1, 0)
    if (start := text.find(header, before.at, stop)) < 0:
        start = text.find(header := bare, before.at, stop)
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
    if calls and any(end in json.dumps(calls[-1], ensure_ascii=False) for end in ends):
        raise _unproved(f"the tool call in message {number + 1} spells the end-of-turn token")
    return min(found, default=None)


def _left_out(messages: list[Message], text: str) -> Iterator[str]:
    """Of what bears no mark."""

    def lacks(words: str) -> bool:
        return words not in text and json.dumps(words, ensure_ascii=False)[1:-1] not in text

    for message in messages:
        functions = [call["function"] for call in message.get("tool_calls", ())]
        if any(it not in text for it in _answer_in(message)):
            yield "leaves out the text beside a tool call" if functions else "changes an answer"
        if any(lacks(it.strip()) for it in texts_of(message)[:-1]):
            yield "leaves out a part of a message"
        if any(lacks(it["name"]) or any(map(lacks, _argument_names(it))) for it in functions):
            yield "leaves out a tool call or its arguments"
        values = [message["content"], *(it.get("arguments") for it in functions)]
        printed = [str(it) for it in values if isinstance(it, list | dict) and "'" in str(it)]
        quoted = [json.dumps(it, ensure_ascii=False) for it in values[1:] if isinstance(it, str)]
        if any(it in text for it in printed + quoted if it != '""'):
            yield GARBLES


def _argument_names(function: dict[str, Any]) -> list[str]:
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        return re.findall(r'^\s*\{\s*"(\w+)"', arguments)
    return list(arguments) if isinstance(arguments, dict) else []


def _answer_in(message: Message) -> list[str]:
    """The texts of the assistant's, without its tool calls and its reasoning."""
    texts = texts_of(message) if message["role"] == "assistant" else []
    return [said for it in texts if (said := split_thought(it)[1].strip())]
