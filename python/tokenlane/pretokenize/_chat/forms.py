"""The forms in which a conversation can be given to a template. Templates read different ones."""

import itertools
import json
from collections import deque
from typing import Any, NamedTuple

from tokenlane.pretokenize._chat.aliases import calls_in
from tokenlane.pretokenize._chat.conversation import Conversation, tools_in
from tokenlane.pretokenize._chat.messages import (
    Message,
    as_part,
    first_of,
    parsed,
    split_thought,
    texts_of,
)
from tokenlane.pretokenize._read.layouts import REASONING, TOOLS

INLINE, IN_A_PART = "<think>", "part"
_PLAIN_ROLES = {"developer": "system", "function": "tool", "ipython": "tool"}


class Form(NamedTuple):
    """How one template wants its conversations.

    Attributes:
        parts: Whether content is a list of parts.
        no_text: The content of a turn that only calls a tool.
        arguments_as_text: Whether a call's arguments are JSON text.
        new_ids: Whether calls lose their own ids, as the template wants nine letters or digits.
        bare_tools: Whether a tool's schema is not wrapped.
        reasoning: The field that holds it, `INLINE` or `IN_A_PART`. Empty if none is written.
    """

    parts: bool = False
    no_text: str | None = ""
    arguments_as_text: bool = False
    new_ids: bool = False
    bare_tools: bool = False
    reasoning: str = ""


def in_plainest_form(conversation: Conversation) -> Conversation:
    """Content is a string, and arguments are objects."""
    return conversation._replace(messages=[*map(_plain, conversation.messages)])


def _plain(message: Message) -> Message:
    texts, content = texts_of(message), message["content"]
    text = "".join(texts) if texts or content is None else json.dumps(content, ensure_ascii=False)
    plain = message | {"content": text}
    if "tool_calls" in message:
        plain["tool_calls"] = [*map(_with_arguments_parsed, message["tool_calls"])]
    return plain


def _with_arguments_parsed(call: dict[str, Any]) -> dict[str, Any]:
    arguments = parsed(call["function"].get("arguments") or {}, '"arguments"', (dict, list))
    return call | {"function": call["function"] | {"arguments": arguments}}


def has_inline_reasoning(conversation: Conversation) -> bool:
    answers = (it for it in conversation.messages if it["role"] == "assistant")
    return any(_opens_with_thought("".join(texts_of(it))) for it in answers)


def _opens_with_thought(text: str) -> bool:
    return text.lstrip().startswith(INLINE) and text.count(INLINE) == text.count("</think>") == 1


def in_form(conversation: Conversation, form: Form) -> Conversation:
    """Besides, each call has an id, and each result the id and the name of its call."""
    messages, _, tools, _ = in_plainest_form(_without_own_tools(conversation))
    numbers, waiting = itertools.count(1), deque[tuple[object, dict[str, Any]]]()
    for message in messages:
        message["role"] = _PLAIN_ROLES.get(message["role"], message["role"])
        if message["role"] == "assistant":
            waiting.extend((it.get("id"), it) for it in message.get("tool_calls", ()))
            _place_reasoning(message, form.reasoning)
        elif message["role"] == "tool" and waiting:
            own = next((it for it in waiting if it[0] == message.get("tool_call_id")), waiting[0])
            waiting.remove(own)
            message["tool_call_id"] = own[1]["id"]
            message.setdefault("name", own[1]["function"]["name"])
        for call in message.get("tool_calls", ()):
            number, function = next(numbers), call["function"]
            if form.new_ids or not call.get("id"):
                call["id"] = f"call{number:05}"
            call.setdefault("type", "function")
            if form.arguments_as_text:
                function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        if "tool_calls" in message and not message["content"]:
            message["content"] = form.no_text
        elif form.parts and isinstance(message["content"], str):
            message["content"] = [as_part(message["content"])]
    if tools and form.bare_tools:
        tools = [it["function"] for it in tools]
    return conversation._replace(messages=messages, tools=tools)


def _without_own_tools(conversation: Conversation) -> Conversation:
    """Few templates read the tools and the `function_calls` that a message has itself."""
    messages = [dict(it) for it in conversation.messages]
    tools = tools_in([{"tools": conversation.tools}, *messages])
    for message in messages:
        for name in TOOLS:
            message.pop(name, None)
        if written := message.pop("function_calls", None):
            message.setdefault("tool_calls", calls_in(written))
    return conversation._replace(messages=messages, tools=tools)


def _place_reasoning(message: Message, place: str) -> None:
    thought, text = first_of(message, REASONING), message["content"]
    if not thought and _opens_with_thought(text):
        thought, text = split_thought(text)
    if not place or thought is None or (place == INLINE and text != message["content"]):
        return
    for name in REASONING:
        message.pop(name, None)
    if place == INLINE:
        message["content"] = f"<think>\n{thought}\n</think>\n\n{text}"
    elif place == IN_A_PART:
        parts = [{"type": "thinking", "thinking": thought}, as_part(text)]
        message["content"] = parts if text else parts[:1]
    else:
        message[place], message["content"] = thought, text
