"""The spellings of one turn, all read into messages as transformers takes them."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tokenlane.pretokenize._read.layouts import EXCHANGES, REASONING
from tokenlane.pretokenize._read.records import BadRecordError

Message = dict[str, Any]
Record = dict[str, Any]
BLANK: tuple[object, ...] = (None, "", [])
AS_PYTHON = re.compile(r"\[\{(?:'content': .*?)?'role': '(?:system|user|assistant)'")

_ROLE_FIELDS, CONTENT_FIELDS = ("role", "from", "speaker"), ("content", "value", "text", "parts")
_CALLERS = ("function_call", "tool_call")  # The roles whose content is a call.
_ROLES = {
    **{
        it: it for it in ("system", "developer", "user", "assistant", "tool", "function", "ipython")
    },
    **dict.fromkeys(
        ["gpt", "chatgpt", "bing", "bard", "model", "bot", "ai", *_CALLERS], "assistant"
    ),
    **dict.fromkeys(["observation", "function_response", "tool_response", "environment"], "tool"),
    **dict.fromkeys(["human", "prompter"], "user"),
}
# Each flag, with the value that keeps an answer out of the loss.
LOSS_FLAGS = {
    **dict.fromkeys(["weight", "train", "training", "trainable", "learn", "loss"], False),
    **dict.fromkeys(["loss_mask", "step_loss_mask", "loss_weight", "loss_scale"], False),
    "masked": True,
}
_TRUTH = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_TEXT_PARTS = (None, "text", "input_text", "output_text")
_MEDIA = ("image", "audio", "video", "input_image", "input_audio", "file")


def first_of(fields: dict[str, Any], names: Iterable[str]) -> Any:
    """The value under the first of these names that is filled, or None."""
    return next((fields[it] for it in names if fields.get(it) not in BLANK), None)


def parsed(value: object, what: str, kind: type | tuple[type, ...]) -> Any:
    """A list or an object, which may be given as JSON text."""
    wanted = "a JSON list" if kind is list else "a JSON object"
    try:
        found = json.loads(value, strict=False) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        printed = AS_PYTHON.match(str(value))
        cause = "it is as Python prints it; save it with json.dumps" if printed else error
        raise BadRecordError(f"{what} is {shown(value)}, not {wanted} ({cause})") from None
    if not isinstance(found, kind):
        raise BadRecordError(f"{what} is {shown(value)}, not {wanted}")
    return found


def shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:40]


def is_turn(value: object) -> bool:
    """Whether it has a known role, and something that is said."""
    if not isinstance(value, dict) or str(first_of(value, _ROLE_FIELDS)).lower() not in _ROLES:
        return False
    return any(it in value for it in (*CONTENT_FIELDS, "tool_calls"))


def spells_messages(value: object) -> bool:
    """Whether it is a list or a message, or those as text: in JSON, or as pandas prints them."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        if AS_PYTHON.match(value):
            return True
        with contextlib.suppress(ValueError, RecursionError, LookupError):
            return is_turn(json.loads(value)[0])
    return isinstance(value, list) or is_turn(value)


def read_turns(turns: list[Any]) -> list[Message]:
    """Bare strings take turns, the user's first. An object may hold a question and its answer."""
    if all(isinstance(it, str) and not it.lstrip().startswith("{") for it in turns):
        turns = [
            {"role": ("user", "assistant")[n % 2], "content": it} for n, it in enumerate(turns)
        ]
    messages: list[Message] = []
    for number, turn in enumerate(turns, 1):
        what = f"message {number}"
        fields = parsed(turn, what, dict)
        if first_of(fields, _ROLE_FIELDS) is None and (names := exchange_in(fields)):
            rest = {name: it for name, it in fields.items() if name not in names}
            if system := rest.pop("system", None):
                messages += _read_turn({"role": "system", "content": system}, what)
            messages += _read_turn({"role": "user", "content": fields[names[0]]}, what)
            fields = rest | {"role": "assistant", "content": fields[names[1]]}
        messages += _read_turn(fields, what)
    return messages


def exchange_in(fields: dict[str, Any]) -> tuple[str, str] | None:
    """The names of an answer that is filled and of a question, which is filled if any is."""
    found = [it for it in EXCHANGES if it[0] in fields and fields.get(it[1]) not in BLANK]
    return min(found, key=lambda it: fields[it[0]] in BLANK, default=None)


def _read_turn(fields: dict[str, Any], what: str) -> Iterator[Message]:
    # Tables give each message the fields of all, and templates ask whether a field is there.
    message = {key: value for key, value in fields.items() if value is not None}
    role = first_of(message, _ROLE_FIELDS)
    if not isinstance(role, str) or role.lower() not in _ROLES:
        raise BadRecordError(
            f"{what} has the role {shown(role)}; use system, user, assistant or tool"
        )
    said = next((message.pop(it) for it in CONTENT_FIELDS if it in message), None)
    for name in _ROLE_FIELDS:
        message.pop(name, None)
    message = {"role": _ROLES[role.lower()], "content": said, **message}
    if role.lower() in _CALLERS:
        message["function_call"], message["content"] = said, ""
    calls = parsed(message.pop("tool_calls", None) or [], f'"tool_calls" in {what}', list)
    if called := message.pop("function_call", None):
        called = parsed(called, f"the call in {what}", (dict, list))
        calls = [*calls, *(called if isinstance(called, list) else [called])]
    if calls:
        message["tool_calls"] = [wrapped(call, f"a tool call in {what}") for call in calls]
    if isinstance(said, list) and message["role"] != "tool" and role.lower() not in _CALLERS:
        yield from _with_parts_read(message, what)
        return
    says_more = calls or first_of(message, ["refusal", "function_calls"])
    if said is None and not says_more and not any(it in fields for it in CONTENT_FIELDS):
        raise BadRecordError(f'{what} has no "content", only {json.dumps(list(fields))}')
    is_result = said is not None and message["role"] == "tool"
    if not (isinstance(message["content"], str) or is_result or (says_more and said is None)):
        raise BadRecordError(f"the content of {what} is {shown(said)}, not text")
    yield message


def _with_parts_read(message: Message, what: str) -> Iterator[Message]:
    """Only parts of text stay in its content. A part that is a tool's result is a message."""
    texts, has_results = [], False
    for given in message["content"]:
        part = given if isinstance(given, dict) else {"text": given}
        kind, text = part.get("type"), first_of(part, CONTENT_FIELDS)
        if str(kind).startswith(_MEDIA):
            raise BadRecordError(
                f"{what} holds an image or other media, and only text is tokenized"
            )
        if not is_target(part):
            raise BadRecordError(f"a part of {what} has a loss flag; only whole turns can have one")
        if kind in REASONING and isinstance(thought := first_of(part, REASONING) or text, str):
            message["reasoning_content"] = message.get("reasoning_content", "") + thought
        elif kind == "tool_use":
            call = {"id": part.get("id"), "name": part.get("name"), "arguments": part.get("input")}
            message.setdefault("tool_calls", []).append(wrapped(call, f"a tool call in {what}"))
        elif kind == "tool_result":
            has_results = True
            yield {"role": "tool", "content": text or "", "tool_call_id": part.get("tool_use_id")}
        elif kind in _TEXT_PARTS and (isinstance(text, str) or "" in part.values()):
            texts.append(as_part(text or ""))
        else:
            raise BadRecordError(f"a part of {what} is {shown(given)}, not text")
    if texts or not has_results:
        yield message | {"content": texts or ""}


def wrapped(value: object, what: str) -> dict[str, Any]:
    """A tool or a call of one, as OpenAI wraps them."""
    call: dict[str, Any] = parsed(value, what, dict)
    if "function" not in call:
        outer = {it: call[it] for it in ("type", "id") if call.get(it) is not None}
        names = {"input_schema": "parameters"}
        function = {names.get(it, it): call[it] for it in call if it not in ("type", "id")}
        call = outer | {"type": "function", "function": function}
    if not isinstance(call["function"], dict) or not isinstance(call["function"].get("name"), str):
        raise BadRecordError(f'{what} has no "name"')
    return call


def function_of(call: dict[str, Any]) -> Any:
    """The name and the rest of a tool or a call, whether it is wrapped or not."""
    return call.get("function", call)


def is_target(message: Message, flags: Iterable[str] = LOSS_FLAGS) -> bool:
    """Whether no flag keeps it out of the loss."""
    values = {
        it: _TRUTH.get(str(message[it]).lower()) for it in flags if message.get(it) is not None
    }
    for name, value in values.items():
        if value is None:
            raise BadRecordError(
                f'an answer has the "{name}" {shown(message[name])}; only 0 and 1 are read'
            )
    return all(value != LOSS_FLAGS[name] for name, value in values.items())


def as_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def texts_of(message: Message) -> list[str]:
    """Its content, or each part of it. A tool's object has none."""
    match message["content"]:
        case str(text):
            return [text]
        case [*parts] if all(isinstance(it, dict) and "text" in it for it in parts):
            return [it["text"] for it in parts if it.get("type") == "text"]
    return []


def reasoning_of(message: Message) -> str:
    """From a field of any name, or from between <think> and </think> in an answer."""
    if message["role"] != "assistant":
        return ""
    return str(first_of(message, REASONING) or split_thought("".join(texts_of(message)))[0]).strip()


def split_thought(text: str) -> tuple[str, str]:
    """The reasoning before the last </think>, whose <think> may be missing, and what follows."""
    before, _, answer = text.rpartition("</think>")
    return before.rpartition("<think>")[2].strip(), answer.lstrip()


def strings_in(value: object, inside: Callable[[Record], Iterable[object]]) -> list[str]:
    """At any depth. `inside` gives what counts of an object."""
    if isinstance(value, dict):
        value = [*inside(value)]
    if isinstance(value, list | tuple):
        return [text for it in value for text in strings_in(it, inside)]
    return [value] if isinstance(value, str) else []


def is_said(texts: Iterable[str], said: list[str]) -> bool:
    """Whether each text is a part of what is said, but for letter case and white space."""
    others = {*texts}.difference(said)
    whole = _plain(" ".join(said)) if others else ""
    return all(_plain(it) in whole for it in others)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
