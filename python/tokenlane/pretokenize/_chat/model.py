"""A model's tokenizer and chat template, as transformers loads them.

Its tokenizer classes rebuild parts of tokenizer.json, so that the file alone can give other ids.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenlane._support.extras import require
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError, TokenlaneError
from tokenlane.pretokenize._settings import TokenizeSpec


@dataclass(frozen=True)
class ChatModel:
    """What `apply_chat_template` works with.

    Attributes:
        definition: The tokenizer, as the text of a tokenizer.json.
        templates: Under "default", and under "tool_use" if records with tools have their own.
        named_tokens: The templates' variables, such as `eos_token`.
        special_tokens: The spellings of all special tokens.
        date: What templates are told is today, which must not change when a run goes on.
    """

    definition: str
    templates: dict[str, str]
    named_tokens: dict[str, str]
    special_tokens: list[str]
    eos: int | None
    date: str

    def recorded(self) -> dict[str, object]:
        """Its entry in index.json. `template` is as a tokenizer's `chat_template` holds it."""
        dated = any("strftime_now" in source for source in self.templates.values())
        return {
            "template": self.templates if len(self.templates) > 1 else self.templates["default"],
            "template_sha256": _sha256(json.dumps([self.templates, self.named_tokens])),
            "tokenizer_sha256": _sha256(self.definition),
            "date": self.date if dated else None,
        }


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def open_chat_model(spec: TokenizeSpec, file: Path, date: str) -> ChatModel:
    """`file` is the tokenizer's tokenizer.json."""
    require("jinja2", extra="transformers", conda="jinja2")  # transformers alone does not bring it.
    given = _read_template(spec.chat_template) if spec.chat_template is not None else None
    load = _load if "transformers" in sys.modules else _load_without_torch
    model = ChatModel(**load(spec.tokenizer, str(file)), date=date)
    if given is not None:
        return replace(model, templates={"default": given})
    if spec.chat and "default" not in model.templates:
        raise ConfigError(
            f"the tokenizer {spec.tokenizer} has no chat template. Give that of an "
            "instruction-tuned model, or pass --chat-template FILE. To read one column as plain "
            "text, name it as --text-column."
        )
    return model


def _read_template(name: str) -> str:
    try:
        source = Path(name).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"--chat-template cannot be read from {quoted(name)} "
            f"({getattr(error, 'strerror', error)}). Give a Jinja file, saved as UTF-8."
        ) from None
    if re.match(r'\s*\{\s*"', source):  # It would render, with the JSON round every conversation.
        raise ConfigError(
            f'--chat-template {name} is JSON. Save the text of its "chat_template" as a Jinja file.'
        )
    return source


def _load(name: str, file: str) -> dict[str, Any]:
    transformers = require("transformers", extra="transformers", conda="transformers")
    path = Path(file)
    try:
        if path.name != "tokenizer.json" or not path.with_name("tokenizer_config.json").exists():
            loaded = transformers.PreTrainedTokenizerFast(tokenizer_file=file)
        else:
            on_disk = Path(name).expanduser().exists()
            place, _, revision = (path.parent, "", "") if on_disk else name.partition("@")
            loaded = transformers.AutoTokenizer.from_pretrained(
                place, revision=revision or None, trust_remote_code=False
            )
        backend = loaded.backend_tokenizer
    except Exception as error:  # It raises nothing narrower.
        raise ConfigError(
            f"transformers cannot load the tokenizer {name} ({error}). "
            "Give a folder that a fast tokenizer's save_pretrained() wrote."
        ) from None
    templates = loaded.chat_template or {}
    added = backend.get_added_tokens_decoder().values()
    return {
        "definition": backend.to_str(),
        "templates": {"default": templates} if isinstance(templates, str) else templates,
        "named_tokens": loaded.special_tokens_map,
        "special_tokens": sorted(token.content for token in added if token.special),
        "eos": loaded.eos_token_id,
    }


def _load_without_torch(name: str, file: str) -> dict[str, Any]:
    """In another process, as importing transformers takes seconds longer where it finds torch."""
    script = f"import sys; sys.modules['torch'] = None; from {__name__} import serve; serve()"
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    child = subprocess.run(
        [sys.executable, "-P", "-c", script, name, file],
        env=os.environ | {"PYTHONPATH": paths, "TRANSFORMERS_NO_ADVISORY_WARNINGS": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TokenlaneError(f"transformers ended with status {child.returncode} ({cause}).")
    reply: dict[str, Any] | str = json.loads(child.stdout.splitlines()[-1])
    if isinstance(reply, str):
        raise ConfigError(reply)
    return reply


def serve() -> None:
    """Print what `_load` gives for the command's arguments, or its complaint."""
    try:
        print(json.dumps(_load(*sys.argv[1:])))
    except ConfigError as error:
        print(json.dumps(str(error)))
