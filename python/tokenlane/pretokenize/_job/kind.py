"""What the records are, where the user has not said: texts, examples for SFT, or pairs."""

import contextlib
import json
from dataclasses import replace

from tokenlane._config.targets import MARGIN
from tokenlane.errors import ConfigError, DataError
from tokenlane.pretokenize._chat.conversation import needs_template
from tokenlane.pretokenize._chat.messages import Record, spells_messages
from tokenlane.pretokenize._read.inputs import Input, open_reader, reading
from tokenlane.pretokenize._read.layouts import MESSAGES, has_layout
from tokenlane.pretokenize._settings import RecordKind, TokenizeSpec

_SAMPLED_BYTES = 64 << 10
_SAMPLED_FILES = 4


def with_kind(spec: TokenizeSpec, inputs: list[Input]) -> TokenizeSpec:
    """With `kind`, `chat` and `keep` as the first records need them."""
    usual: RecordKind = "sft" if spec.chat else "text"
    if spec.text_column is not None or spec.kind == "text" or inputs[0].format == "text":
        spec = replace(spec, kind=spec.kind or usual)
        return replace(spec, chat=spec.kind == "sft")
    records = _first_records(spec, inputs)
    kinds: list[RecordKind] = ["sft", "pairs"] if spec.chat else ["text", "sft", "pairs"]
    found = [it for it in kinds if any(has_layout(it, record) for record in records)]
    if "text" in found and not spec.kind:
        _refuse_two_meanings(inputs[0], records)
    if not records and not spec.kind:  # A table's header still tells.
        found = [it for it in kinds if _opens(inputs[0], spec, it)][:1]
    if found == ["sft", "pairs"] and not (spec.kind or spec.chat):
        raise ConfigError(
            f"{inputs[0].file.path} has preference pairs and other answers too. Pass "
            "--kind pairs, or --kind sft."
        )
    kind: RecordKind = spec.kind or (found[0] if found else usual)
    own = [it for it in records if kind != "text" and has_layout(kind, it)]
    chat = spec.chat or any(needs_template(it, is_pair=kind == "pairs") for it in own)
    if kind == "pairs" and MARGIN not in spec.kept_names and any(MARGIN in it for it in own):
        spec = replace(spec, keep=[*spec.keep, MARGIN])
    return replace(spec, kind=kind, chat=chat)


def _refuse_two_meanings(source: Input, records: list[Record]) -> None:
    """A text may have a `prompt` or a number beside it, but no whole example."""
    filled = [[name for name in it if _is_content(name, it[name])] for it in records]
    others: dict[RecordKind, str] = {"sft": "conversations or answers", "pairs": "preference pairs"}
    if found := [it for it in others if any(has_layout(it, names) for names in filled)]:
        ways = ", or ".join(f"--kind {it} for the {others[it]}" for it in found)
        raise ConfigError(
            f'{source.file.path} has a "text", and {others[found[0]]} too. Pass --kind text to '
            f"train on all of that text, or {ways}."
        )


def _is_content(name: str, value: object) -> bool:
    return bool(value) and (
        spells_messages(value) or (isinstance(value, str) and name not in MESSAGES)
    )


def _opens(source: Input, spec: TokenizeSpec, kind: RecordKind) -> bool:
    with contextlib.suppress(DataError, ConfigError), reading(source):
        open_reader(source, replace(spec, kind=kind)).close()
        return True
    return False


def _first_records(spec: TokenizeSpec, inputs: list[Input]) -> list[Record]:
    """Their fields of any layout. The run itself will explain what cannot be read."""
    probe = replace(spec, kind=None, keep=())
    for source in inputs[:_SAMPLED_FILES]:
        with (
            contextlib.suppress(DataError, ConfigError),
            reading(source),
            contextlib.closing(open_reader(source, probe)) as reader,
        ):
            if texts := reader.read(0, _SAMPLED_BYTES).texts:
                return [*map(json.loads, texts)]
    return []
