"""Rendering a chat template in the Jinja dialect of transformers, which workers need not import.

How a template opens and ends the assistant's turns is learned by rendering tiny conversations.
"""

import contextlib
import datetime
import functools
import itertools
import json
import os
import re
from typing import Any, NamedTuple, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from tokenlane.errors import ConfigError
from tokenlane.pretokenize._chat.messages import Message, as_part
from tokenlane.pretokenize._chat.model import ChatModel
from tokenlane.pretokenize._read.layouts import REASONING
from tokenlane.pretokenize._read.records import BadRecordError

_ASKED, _ANSWER, _AGAIN, _NAME, _RESULT = "qqaskedqq", "qqanswerqq", "qqagainqq", "qqfqq", "qqrqq"
_USER = {"role": "user", "content": _ASKED}
_ASSISTANT = {"role": "assistant", "content": _ANSWER}
_REASONED = _ASSISTANT | dict.fromkeys(REASONING, "qqthoughtqq")
_FOLLOW_UP = {"role": "user", "content": _AGAIN}
_TOOL = {"role": "tool", "tool_call_id": "call00001", "name": _NAME, "content": _RESULT}


class Opening(NamedTuple):
    """The text just before a turn.

    Attributes:
        header: What every turn has, such as "<|im_start|>assistant\\n".
        prompt: What the model is given. It may go on with "<think>", which earlier turns lack.
        bare: What is left of the header in a turn with reasoning, if that says there is none.
    """

    header: str
    prompt: str
    bare: str


class Template:
    """One of a model's templates, with the variables that a record sets for it.

    Each property raises `BadRecordError` if the template does not reveal it.
    """

    def __init__(self, model: ChatModel, name: str, options: dict[str, Any]) -> None:
        self.source = model.templates[name]
        self._compiled = _compile(self.source)
        today = datetime.datetime.fromisoformat(model.date)
        usual = {"documents": None, "strftime_now": today.strftime}
        self._variables = {**usual, **model.named_tokens, **options}
        self._eos = model.named_tokens.get("eos_token", "")
        self._special = set(model.special_tokens)
        spellings = map(re.escape, sorted(self._special, key=len, reverse=True))
        # Texts are compared by these, so that "<|user|>" and "<|end|>" have nothing in common.
        self._pieces = re.compile("|".join([*spellings, r"<[^<>\s]+>", r"\[/?\w+]", "."]), re.S)

    def render(self, messages: list[Message], tools: Any = None, *, prompt: bool = False) -> str:
        """With `prompt`, the text ends where the model would begin to answer."""
        try:
            return self._compiled.render(
                self._variables, messages=messages, tools=tools, add_generation_prompt=prompt
            )
        except MemoryError:
            raise
        except Exception as error:  # A template is a program.
            raise BadRecordError(f"the chat template refuses it ({error})") from None

    @functools.cached_property
    def wants_parts(self) -> bool:
        """Whether it reads content only as a list of parts, as some for images do."""
        with contextlib.suppress(BadRecordError):
            return _ANSWER not in self.render([_USER, _ASSISTANT])
        with contextlib.suppress(BadRecordError):
            return bool(self.render([_USER | {"content": [as_part(_ASKED)]}]))
        return False

    @functools.cached_property
    def opening(self) -> Opening:
        return self._opening_after([_USER], _ASKED)

    @functools.cached_property
    def opening_after_tool(self) -> Opening:
        return self._opening_after([_USER, self._call, _TOOL], _RESULT)

    @functools.cached_property
    def _call(self) -> Message:
        """A tool call in a form that this template writes."""
        for content, arguments in itertools.product(["", None], [{}, "{}"]):
            function = {"name": _NAME, "arguments": arguments}
            calls = [{"type": "function", "id": _TOOL["tool_call_id"], "function": function}]
            message = {"role": "assistant", "content": content, "tool_calls": calls}
            with contextlib.suppress(BadRecordError):
                if _NAME in self.render([_USER, message]):
                    break
        return message

    def _opening_after(self, messages: list[Message], last: str) -> Opening:
        prompt = self._after(last, messages, prompt=True)
        closing = len(_common(prompt, self._after(last, messages)))
        lead = self._after(last, [*messages, _ASSISTANT, _FOLLOW_UP, _ASSISTANT], until=_ANSWER)
        if header := "".join(_common(prompt[closing:], lead[closing:])).lstrip():
            bare = header
            with contextlib.suppress(BadRecordError):
                reasoned = self._after(last, [*messages, _REASONED], until=_ANSWER)
                bare = "".join(_common(prompt[closing:], reasoned[closing:])).lstrip()
            return Opening(header, "".join(prompt[closing:]).lstrip(), min(bare or header, header))
        # There is no generation prompt. What stands before its last tag may vary with the record.
        tag = max((at for at, piece in enumerate(lead) if len(piece) > 1), default=0)
        if header := "".join(lead[tag:]).lstrip().rstrip(" "):
            return Opening(header, header, header)
        raise BadRecordError("the chat template puts nothing before the assistant's turns")

    @functools.cached_property
    def ends(self) -> set[str]:
        """The end-of-turn tokens. The last turn may have another than the rest, or none."""
        messages: list[Message] = [_USER, _ASSISTANT, _FOLLOW_UP]
        earlier = self._after(_ANSWER, messages, until=_AGAIN)
        last = self._after(_ANSWER, messages[:2])
        closing = _common(earlier, last)
        if self._eos in closing:
            return {self._eos}
        # A closing that is all of the text's end has nothing of the next turn's header in it.
        from_end = closing[::-1] if closing == last else closing
        if end := self._first_special(from_end) or "".join(closing).strip():
            return {end}
        return {self._first_special(earlier), self._first_special(last)} - {""}

    @functools.cached_property
    def ends_of_calls(self) -> set[str]:
        """The same for a turn that calls a tool."""
        call = "".join(self._after(_NAME, [_USER, self._call])).rstrip()
        if any(end in call for end in self.ends):
            return self.ends
        # The model stops at the call's last token, or else at the first of the tool's turn.
        rest = self._after(_NAME, [_USER, self._call, _TOOL], until=_RESULT)
        own = self._first_special(rest[len(self._pieces.findall(call)) - 1 :])
        return self.ends | {own} - {""}

    def _first_special(self, pieces: list[str]) -> str:
        return next((piece for piece in pieces if piece in self._special), "")

    def _after(
        self, word: str, messages: list[Message], *, until: str = "", prompt: bool = False
    ) -> list[str]:
        """The pieces of the rendered messages from `word` to `until`, or to the end."""
        if self.wants_parts:
            messages = [it | {"content": [as_part(it["content"] or "")]} for it in messages]
        _, found, rest = self.render(messages, prompt=prompt).partition(word)
        if not found or until not in rest:
            raise BadRecordError("the chat template leaves out messages of a trial conversation")
        return self._pieces.findall(rest.partition(until)[0] if until else rest)


def _common(one: list[str], other: list[str]) -> list[str]:
    return list(os.path.commonprefix([one, other]))


class _Generation(jinja2.ext.Extension):
    """Lets `{% generation %}` through. Targets are found in the same way with and without it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.lru_cache(maxsize=4)
def _compile(source: str) -> jinja2.Template:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _tojson
    environment.globals["raise_exception"] = _raise_exception
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ConfigError(
            f"line {error.lineno} of the chat template is not valid Jinja ({error.message}). "
            "Pass a mended one as --chat-template FILE."
        ) from None
