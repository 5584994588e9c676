"""Rendering a chat template in the Jinja dialect of transformers, which workers need not import."""

import datetime
import functools
import json
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from tokenlane.errors import ConfigError
from tokenlane.pretokenize._chat.model import ChatModel
from tokenlane.pretokenize._read.records import BadRecordError

Message = dict[str, Any]


class Template:
    """One of a model's templates, with the variables that a record sets for it."""

    def __init__(self, model: ChatModel, name: str, options: dict[str, Any]) -> None:
        self.model = model
        self._compiled = _compile(model.templates[name])
        today = datetime.datetime.fromisoformat(model.date)
        usual = {"documents": None, "strftime_now": today.strftime}
        self._variables = {**usual, **model.named_tokens, **options}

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
