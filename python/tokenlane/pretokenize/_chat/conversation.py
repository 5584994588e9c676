"""The layouts of chat records, all read into messages as transformers takes them."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenlane.pretokenize._chat.template import Message
from tokenlane.pretokenize._read.records import BadRecordError

_ROLES = {
    **{
        it: it for it in ("system", "developer", "user", "assistant", "tool", "function", "ipython")
    },
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function_response"], "tool"),
    "human": "user",
}
_BLANK: tuple[object, ...] = (None, "", [])
_AS_PYTHON = re.compile(r"\[\{(?:'content': .*?)?'role': '(?:system|user|assistant)'")
_MEDIA = ("image", "audio", "video", "input_image", "input_audio", "file")


class Conversation(NamedTuple):
    """`answers` has the numbers of the assistant's messages that the record lets be targets."""

    messages: list[Message]
    answers: list[int]
    tools: list[dict[str, Any]] | None
    options: dict[str, Any]


def read_conversation(record: dict[str, Any]) -> Conversation | None:
    """From the fields that a reader found. None if the record is empty."""
    context, turns = _turns(record)
    if not turns:
        return None
    messages = [_message(number, turn) for number, turn in enumerate(context + turns, 1)]
    first = len(context)
    if system := _text(record, "system") or _text(record, "system_prompt"):
        if messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})
            first += 1
        elif messages[0].get("content") != system:
            raise BadRecordError('"system" and its first message are two system turns; keep one')
    if not any(it.get("content") for it in messages if it["role"] != "assistant"):
        raise BadRecordError("only the assistant says anything in it, so the prompt is missing")
    answers = [
        number
        for number, message in enumerate(messages)
        if number >= first and message["role"] == "assistant" and _has_weight(message)
    ]
    tools = [
        _named(tool, "a tool") for tool in _listed(record, "tools") or _listed(record, "functions")
    ]
    options = _parsed(record.get("chat_template_kwargs") or {}, '"chat_template_kwargs"', dict)
    return Conversation(messages, answers, tools or None, options)


def unread_in(record: dict[str, Any], conversation: Conversation) -> Iterator[str]:
    """The faults of fields that would change a record's meaning, and are not in its messages."""
    for name in ("context", "input"):
        if value := record.get(name):
            said = [part for it in conversation.messages for part in _strings(it.get("content"))]
            if not all(any(part.strip() in it for it in said) for part in _strings(value)):
                yield f'its "{name}" is in no message, and would be left out; put it into one'
    # Beside a completion it is KTO's verdict. Elsewhere 0 may be the number of a class.
    label = str(record.get("label")).lower()
    if label == "false" or (label == "0" and "completion" in record):
        yield 'its "label" is false, yet its answer would be a target; drop the record'


def _strings(value: object) -> list[str]:
    """Those of a field, at any depth. Of a message they are only those of its content."""
    if isinstance(value, dict):
        value = value.get("content", [*value.values()])
    if isinstance(value, list):
        return [part for it in value for part in _strings(it)]
    return [value] if isinstance(value, str) else []


def _turns(record: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """Those that are only context, and the rest."""
    for name in ("messages", "conversations", "conversation"):
        if record.get(name) not in _BLANK:
            return [], _listed(record, name)
    if record.get("completion") not in _BLANK and "prompt" in record:
        if _spells_messages(record["prompt"]):
            context = _listed(record, "prompt")
        else:
            context = [{"role": "user", "content": _text(record, "prompt")}]
        if _spells_messages(record["completion"]):
            return context, _listed(record, "completion")
        return context, [{"role": "assistant", "content": _text(record, "completion")}]
    if (output := _text(record, "output")) and "instruction" in record:
        asked = "\n\n".join(filter(None, [_text(record, "instruction"), _text(record, "input")]))
        pairs = [*_listed(record, "history"), [asked, output]]
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise BadRecordError('"history" is not a list of [instruction, output] pairs')
        return [], [
            {"role": role, "content": content}
            for pair in pairs
            for role, content in zip(("user", "assistant"), pair, strict=True)
        ]
    return [], []


def _spells_messages(value: object) -> bool:
    """Whether it is a list, or messages as text: in JSON, or as pandas prints them into CSV."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        if _AS_PYTHON.match(value):
            return True
        with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
            first = json.loads(value)[0]
            return first["role"] in _ROLES and ("content" in first or "tool_calls" in first)
    return isinstance(value, list)


def _text(record: dict[str, Any], name: str) -> str:
    if not isinstance(value := record.get(name), str | None):
        raise BadRecordError(f'"{name}" is {_shown(value)}, not a string')
    return value or ""


def _listed(record: dict[str, Any], name: str) -> Any:
    return [] if record.get(name) in _BLANK else _parsed(record[name], f'"{name}"', list)


def _parsed(value: object, what: str, kind: type | tuple[type, ...]) -> Any:
    """A list or an object, which may be given as JSON text."""
    wanted = "a JSON list" if kind is list else "a JSON object"
    try:
        parsed = json.loads(value, strict=False) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        printed = _AS_PYTHON.match(str(value))
        cause = "it is as Python prints it; save it with json.dumps" if printed else error
        raise BadRecordError(f"{what} is {_shown(value)}, not {wanted} ({cause})") from None
    if not isinstance(parsed, kind):
        raise BadRecordError(f"{what} is {_shown(value)}, not {wanted}")
    return parsed


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:40]


def _message(number: int, turn: object) -> Message:
    what = f"message {number}"
    # Tables give each message the fields of all, and templates ask whether a field is there.
    fields = _parsed(turn, what, dict).items()
    message = {key: value for key, value in fields if value is not None or key == "content"}
    if "from" in message and "role" not in message:
        message["role"], message["content"] = message.pop("from"), message.pop("value", None)
    role = message.get("role")
    if not isinstance(role, str) or role.lower() not in _ROLES:
        raise BadRecordError(
            f"{what} has the role {_shown(role)}; use system, user, assistant or tool"
        )
    message["role"] = _ROLES[role.lower()]
    if role.lower() == "function_call":
        message["function_call"], message["content"] = message.get("content"), ""
    if "function_call" in message:
        called = _parsed(message.pop("function_call"), f"the call in {what}", (dict, list))
        functions = called if isinstance(called, list) else [called]
        message["tool_calls"] = [{"type": "function", "function": it} for it in functions]
    if calls := _listed(message, "tool_calls"):
        message["tool_calls"] = [_named(call, f"a tool call in {what}") for call in calls]
    else:
        message.pop("tool_calls", None)
        _check_content(message, what)
    return message


def _named(value: object, what: str) -> Any:
    """A tool, or a call of one."""
    call = _parsed(value, what, dict)
    function = function_of(call)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadRecordError(f'{what} has no "name"')
    return call


def function_of(call: dict[str, Any]) -> Any:
    """The name and the rest of a tool or a call, which may be wrapped as OpenAI's are."""
    return call.get("function", call)


def _check_content(message: Message, what: str) -> None:
    if "content" not in message:
        raise BadRecordError(f'{what} has no "content", only {json.dumps(list(message))}')
    content = message["content"]
    if isinstance(content, str) or (content is not None and message["role"] == "tool"):
        return
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise BadRecordError(f"the content of {what} is {_shown(content)}, not text")
    if any(str(part.get("type")).startswith(_MEDIA) for part in content):
        raise BadRecordError(f"{what} holds an image or other media, and only text is tokenized")


def _has_weight(message: Message) -> bool:
    if (weight := message.get("weight", message.get("train", 1))) not in (0, 1):
        raise BadRecordError(f'an answer has the "weight" {_shown(weight)}; only 0 and 1 are read')
    return bool(weight)


def in_plainest_form(message: Message) -> Message:
    """For templates that refuse a null, content in parts, or arguments as JSON text."""
    content = message.get("content")
    plain = message | {"content": "" if content is None else content}
    with contextlib.suppress(KeyError, TypeError):
        if isinstance(content, list):
            plain["content"] = "".join(part["text"] for part in content)
    if "tool_calls" in message:
        plain["tool_calls"] = json.loads(json.dumps(message["tool_calls"]))
        for function in map(function_of, plain["tool_calls"]):
            function["arguments"] = _parsed(function.get("arguments") or {}, '"arguments"', dict)
    return plain


def mended(message: Message) -> Message:
    """For templates that would print an object as Python does, or put JSON text in quotes."""
    match message:
        case {"content": None | str() | [{"type": "text"}, *_]}:
            pass
        case {"role": "tool", "content": result}:
            message = message | {"content": json.dumps(result, ensure_ascii=False)}
    return in_plainest_form(message)
