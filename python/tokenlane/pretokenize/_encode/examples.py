"""Examples into ids: conversations and completions with their labels, and preference pairs."""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tokenlane._config.targets import IGNORED_LABEL
from tokenlane.pretokenize._chat.conversation import (
    read_as_before,
    read_conversation,
    read_pair,
    read_texts,
)
from tokenlane.pretokenize._chat.messages import Record, parsed
from tokenlane.pretokenize._chat.spellings import Spellings
from tokenlane.pretokenize._chat.template import Template
from tokenlane.pretokenize._chat.unread import unread_in, unread_in_messages
from tokenlane.pretokenize._chat.writer import Writer, Written
from tokenlane.pretokenize._encode.encoder import Encoder, Integers
from tokenlane.pretokenize._encode.texts import encode_texts
from tokenlane.pretokenize._encode.words import Words
from tokenlane.pretokenize._read.json import refuse_lone_surrogates
from tokenlane.pretokenize._read.records import BadRecordError, Records
from tokenlane.pretokenize._settings import RULES

Example = list[Integers]  # The values of each column. Empty if the record is empty or bad.
_MOST_WRITERS = 64


def encode_examples(records: Records, encoder: Encoder) -> list[Example]:
    """One for each record. Adds to their bad ones."""
    if not encoder.spec.chat:
        return list(_without_template(records, encoder))
    examples: list[Example] = []
    with encoder.tokenizer() as tokenizer:
        tokenizer.encode_special_tokens = False  # A run on plain text may have left it set.
        chats = _chats(encoder, tokenizer)
    for position, text in zip(records.positions, records.texts, strict=True):
        examples.append([])
        with records.trying(position):
            examples[-1] = chats.encode(text)
    return examples


def _without_template(records: Records, encoder: Encoder) -> Iterator[Example]:
    """As in TRL, a completion is tokenized with its prompt, and begins where the ids part."""
    spec, is_pair = encoder.spec, encoder.spec.kind == "pairs"
    width = 2 + is_pair
    prompts, wholes = (Records(spec, records.file, records.unit, records.before) for _ in range(2))
    for position, text in zip(records.positions, records.texts, strict=True):
        found: list[str] = []
        with records.trying(position):
            texts = read_texts(record := json.loads(text), is_pair=is_pair)
            said = [{"role": "assistant", "content": it} for it in texts]
            _refuse(unread_in(record, said, is_pair=is_pair) if texts else (), lenient=spec.lenient)
            found = texts
        prompt, *completions = found or [""] * width
        prompts.texts.append(prompt)
        wholes.texts += (prompt + it for it in completions)
        prompts.positions.append(position)
        wholes.positions += [position] * len(completions)
    starts, ids = (_each_of(*encode_texts(it, encoder)) for it in (prompts, wholes))
    bad = dict(wholes.bad)
    records.bad += bad.items()
    for row, start in enumerate(starts):
        own = ids[row * (width - 1) : (row + 1) * (width - 1)]
        prompt_ids = start[: len(start) - len(encoder.suffix)] if len(start) else encoder.prefix
        if len(own[0]) and not len(own[-1]):  # A rejected text that is empty, and has no prompt.
            own[-1] = np.array(encoder.prefix + encoder.suffix, encoder.dtype)
        if records.positions[row] in bad or not all(map(len, own)):
            yield []
        elif is_pair:
            yield _pair(np.asarray(prompt_ids), *own)
        else:
            first = 0 if spec.train_on == "all" else _shared(np.asarray(prompt_ids), own[0])
            yield _labelled(own[0], [slice(first, None)])


def _each_of(ids: Integers, lengths: Integers) -> list[Integers]:
    return np.split(ids, np.cumsum(lengths))[:-1]


def _shared(prompt: Integers, ids: Integers) -> int:
    """How many ids begin both. A token that straddles the prompt's end is the completion's."""
    count = min(len(prompt), len(ids) - 1)
    return int(np.append(prompt[:count] != ids[:count], True).argmax())


def _pair(prompt: Integers, chosen: Integers, rejected: Integers) -> Example:
    count = min(_shared(prompt, chosen), _shared(prompt, rejected))
    return [chosen[:count], chosen[count:], rejected[count:]]


def _labelled(ids: Integers, targets: list[slice]) -> Example:
    labels = np.full(len(ids), IGNORED_LABEL, np.int32)
    for tokens in targets:
        labels[tokens] = ids[tokens]
    return [ids, labels]


def _refuse(losses: Iterable[str], *, lenient: bool) -> None:
    for loss in () if lenient else losses:
        raise BadRecordError(f"{loss}, or take it so with --lenient")


class _Chats:
    """Encodes records through the chat template. A worker keeps one, with all that it learns."""

    def __init__(self, encoder: Encoder, tokenizer: Any) -> None:
        assert encoder.chat
        self._encoder, self._model, self._tokenizer = encoder, encoder.chat, tokenizer
        self._spellings = Spellings(self._model.special_tokens, encoder.spec.literal_special_tokens)
        self._words = Words(tokenizer, encoder.definition)
        self._writer = functools.lru_cache(_MOST_WRITERS)(self._new_writer)

    def _new_writer(self, name: str, options: str) -> Writer:
        spec, template = self._encoder.spec, Template(self._model, name, json.loads(options))
        train_on = "all" if spec.kind == "pairs" else spec.train_on or "assistant"
        return Writer(template, self._spellings, train_on, self._encoder.rules)

    def encode(self, fields: str) -> Example:
        spec, is_pair = self._encoder.spec, self._encoder.spec.kind == "pairs"
        record: Record = json.loads(fields)
        read = read_conversation if self._encoder.rules == RULES else read_as_before
        if not (conversations := (read_pair if is_pair else read)(record)):
            return []
        _, _, tools, options = conversations[0]
        name = "tool_use" if tools and "tool_use" in self._model.templates else "default"
        if record.get("documents") and "documents" in self._model.templates[name]:
            options = {"documents": parsed(record["documents"], '"documents"', list)} | options
            conversations = [it._replace(options=options) for it in conversations]
        writer = self._writer(name, json.dumps(options))
        if not (written := writer.write(conversations)):
            return []
        if "\\ud" in fields or "\\uD" in fields:  # From JSON text inside the record.
            refuse_lone_surrogates([it.text for it in written])
        spoilt = [loss for it in written for loss in it.losses]
        losses = [f"the chat template {it}; pass another as --chat-template" for it in spoilt]
        messages = [message for it in conversations for message in it.messages]
        losses += unread_in(record, messages, is_pair=is_pair, written=written[0].text)
        if self._encoder.rules == RULES:
            losses += unread_in_messages(messages)
        _refuse(losses, lenient=spec.lenient)
        if not is_pair:
            return _labelled(*self._ids(written[0]))
        prompt = written[0]._replace(text=writer.prompt_of(written[0]), targets=[])
        return _pair(*(self._ids(it)[0] for it in (prompt, *written)))

    def _ids(self, written: Written) -> tuple[Integers, list[slice]]:
        if not written.hides:
            with self._encoder.tokenizer():
                return self._words.encode(written.text, written.targets)
        words, originals = self._with_stand_ins
        text = self._spellings.exchanged(written.text)
        with self._encoder.tokenizer():
            ids, targets = words.encode(text, written.targets)
        spelled = [number for number, it in self._encoder.spellings.items() if it in text]
        if np.isin(ids, spelled).any():  # The vocabulary has it as a word too.
            raise self._spellings.refusal(written.conversation)
        return np.array([originals.get(it, it) for it in ids.tolist()], np.uint32), targets

    @functools.cached_property
    def _with_stand_ins(self) -> tuple[Words, dict[int, int]]:
        """An encoder that takes each stand-in as its special token, and each stand-in's true id."""
        tokenizer = type(self._tokenizer).from_str(self._encoder.definition)
        special = tokenizer.get_added_tokens_decoder()
        names = {
            n: self._spellings.stand_ins[it.content] for n, it in special.items() if it.special
        }
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        tokenizer.add_tokens(
            [
                type(special[number])(name, **{it: getattr(special[number], it) for it in flags})
                for number, name in names.items()
            ]
        )
        tokenizer.encode_special_tokens = True
        originals = {tokenizer.token_to_id(name): number for number, name in names.items()}
        return Words(tokenizer, self._encoder.definition), originals


_chats = functools.lru_cache(maxsize=1)(_Chats)
