"""Conversations into ids and labels."""

import functools
import json
import re
from collections.abc import Iterator

import numpy as np

from tokenlane._config.targets import IGNORED_LABEL
from tokenlane.pretokenize._chat.conversation import read_conversation, unread_in
from tokenlane.pretokenize._chat.targets import Rendered, render
from tokenlane.pretokenize._chat.template import Template
from tokenlane.pretokenize._chat.turns import Turns
from tokenlane.pretokenize._encode.encoder import Encoder, Integers
from tokenlane.pretokenize._encode.words import Words
from tokenlane.pretokenize._read.json import refuse_lone_surrogates
from tokenlane.pretokenize._read.records import BadRecordError, Records
from tokenlane.pretokenize._settings import TokenizeSpec

_NOTHING = Rendered("", [], [])
_BECAME_ID = (
    "a special token's spelling in a message became its id, as it does in transformers. Take it "
    "out, or if it is meant, pass --literal-special-tokens id."
)
_words = functools.lru_cache(maxsize=1)(Words)


def encode_conversations(
    records: Records, spec: TokenizeSpec, encoder: Encoder
) -> tuple[Integers, Integers, Integers]:
    """The ids and the labels end to end, and each record's count: 0 if it is empty or bad."""
    conversations = list(_rendered(records, spec, encoder))
    ids, labels = [np.empty(0, np.uint32)], [np.empty(0, np.int32)]
    with encoder.tokenizer() as tokenizer:
        tokenizer.encode_special_tokens = False  # A run on plain text may have left it set.
        words = _words(tokenizer, encoder.definition)
        for text, ranges, _ in conversations:
            own, targets = words.encode(text, ranges)
            ids.append(own)
            labels.append(np.full(len(own), IGNORED_LABEL, np.int32))
            for tokens in targets:
                labels[-1][tokens] = own[tokens]
    lengths = np.array([len(own) for own in ids[1:]], np.int64)
    return np.concatenate(ids).astype(encoder.dtype), np.concatenate(labels), lengths


def _rendered(records: Records, spec: TokenizeSpec, encoder: Encoder) -> Iterator[Rendered]:
    """One for each record. Adds to their warnings and bad ones."""
    model = encoder.chat
    assert model
    special = model.special_tokens if spec.literal_special_tokens is None else []
    spelled = re.compile("|".join(map(re.escape, special)))
    learned: dict[tuple[str, str], Turns] = {}
    for position, text in zip(records.positions, records.texts, strict=True):
        rendered = _NOTHING
        try:
            if conversation := read_conversation(record := json.loads(text)):
                _, _, tools, options = conversation
                name = "tool_use" if tools and "tool_use" in model.templates else "default"
                if (key := (name, repr(options))) not in learned:
                    learned[key] = Turns(Template(model, name, options))
                rendered = render(conversation, learned[key], spec.train_on)
                rendered.warnings.extend(unread_in(record, conversation))
                if "\\ud" in text or "\\uD" in text:  # From JSON text inside the record.
                    refuse_lone_surrogates(rendered.text)
                if special and spelled.search(text):
                    rendered.warnings.append(_BECAME_ID)
        except BadRecordError as fault:
            rendered = _NOTHING
            records.bad.append((position, str(fault)))
        for warning in rendered.warnings:
            records.warnings.setdefault(warning, position)
        yield rendered
