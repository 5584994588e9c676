"""Conversations into ids and labels.

Many tokenizers never join a space to the visible character before it. A text can then be cut there
into words, and a word that was met before costs a look-up, which is several times faster than
`tokenizers` 0.2x. With any other tokenizer the whole text counts as one word.
"""

import array
import bisect
import functools
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokenlane._config.targets import IGNORED_LABEL
from tokenlane.pretokenize._chat.conversation import read_conversation, unread_in
from tokenlane.pretokenize._chat.targets import Rendered, render
from tokenlane.pretokenize._chat.template import Template
from tokenlane.pretokenize._encode.encoder import Encoder, Integers
from tokenlane.pretokenize._read.json import refuse_lone_surrogates
from tokenlane.pretokenize._read.records import BadRecordError, Records

_NOTHING = Rendered("", [], [])
_WORD = re.compile(r"\s*+\S*+(?:[^\S ]\s*+\S*+)*+")
_MOST_WORDS, _LONGEST_WORD = 400_000, 32  # About 70 MB.
_ID_BYTES = 4
# Those of Llama 3 and of Qwen. In no match does a space follow a visible character.
_KNOWN_PATTERNS = [
    {
        "Regex": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    }
    for digits in (r"\p{N}{1,3}", r"\p{N}")
]


def encode_conversations(records: Records, encoder: Encoder) -> tuple[Integers, Integers, Integers]:
    """The ids and the labels end to end, and each record's count: 0 if it is empty or bad."""
    conversations = list(_rendered(records, encoder))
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


def _rendered(records: Records, encoder: Encoder) -> Iterator[Rendered]:
    """One for each record. Adds to their bad ones."""
    model, spec = encoder.chat, encoder.spec
    assert model
    special = model.special_tokens if spec.literal_special_tokens is None else []
    spelled = re.compile("|".join(map(re.escape, special)))
    learned: dict[tuple[str, str], Template] = {}
    for position, text in zip(records.positions, records.texts, strict=True):
        rendered = _NOTHING
        try:
            if conversation := read_conversation(record := json.loads(text)):
                _, _, tools, options = conversation
                name = "tool_use" if tools and "tool_use" in model.templates else "default"
                if (key := (name, repr(options))) not in learned:
                    learned[key] = Template(model, name, options)
                rendered = render(conversation, learned[key], spec.train_on, mends=encoder.mends)
                if "\\ud" in text or "\\uD" in text:  # From JSON text inside the record.
                    refuse_lone_surrogates(rendered.text)
                if special and (found := spelled.search(text)):
                    raise BadRecordError(
                        f"it spells the special token {found[0]}; if that token is meant, tokenize "
                        "into a new folder with --literal-special-tokens id"
                    )
                losses = [*rendered.losses, *unread_in(record, conversation)]
                if losses and not spec.lenient:
                    raise BadRecordError(f"{losses[0]}, or take it so with --lenient")
        except BadRecordError as fault:
            rendered = _NOTHING
            records.bad.append((position, str(fault)))
        yield rendered


class Words(dict[str, bytes]):
    """The ids of each word, as the bytes of an array of uint32."""

    def __init__(self, tokenizer: Any, definition: str) -> None:
        self._cut = _WORD.findall if splits_at_spaces(json.loads(definition)) else lambda it: [it]
        encode = functools.partial(tokenizer.encode, add_special_tokens=False)
        self._encode = functools.lru_cache(maxsize=16)(encode)

    def __missing__(self, word: str) -> bytes:
        ids = array.array("I", self._encode(word).ids).tobytes()
        if len(self) >= _MOST_WORDS:
            self.clear()
        if len(word) <= _LONGEST_WORD:
            self[word] = ids
        return ids

    def encode(self, text: str, ranges: list[tuple[int, int]]) -> tuple[Integers, list[slice]]:
        """The ids, and for each range of characters the tokens that hold any of them."""
        words = self._cut(text)
        ids = list(map(self.__getitem__, words))
        characters_before = [0, *itertools.accumulate(map(len, words))]
        bytes_before = [0, *itertools.accumulate(map(len, ids))]

        def tokens_before(at: int, *, wholly: bool) -> int:
            word = bisect.bisect_right(characters_before, at) - 1
            inside, before = at - characters_before[word], bytes_before[word] // _ID_BYTES
            if not inside:
                return before
            encoding = self._encode(words[word])
            tokens, extent = range(len(encoding)), encoding.token_to_chars
            if wholly:
                return before + bisect.bisect_right(tokens, inside, key=lambda it: extent(it)[1])
            # Offsets may leave out white space, so a token of just that may begin at its own end.
            return before + bisect.bisect_left(tokens, (inside, inside + 1), key=extent)

        return np.frombuffer(b"".join(ids), np.uint32), [
            slice(tokens_before(start, wholly=True), tokens_before(stop, wholly=False))
            for start, stop in ranges
        ]


_words = functools.lru_cache(maxsize=1)(Words)


def splits_at_spaces(definition: dict[str, Any]) -> bool:
    """Whether a text's ids are sure to be those of its words, one after another."""
    if definition["normalizer"] not in (None, {"type": "NFC"}):
        return False
    for token in definition["added_tokens"]:
        if token["rstrip"] or token["single_word"] or re.search(r"\S ", token["content"]):
            return False
    splitter = definition["pre_tokenizer"] or {}
    match splitter.get("pretokenizers", [splitter]):
        case [*first, {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}]:
            return all(step["type"] == "Digits" for step in first)
        case [
            {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "add_prefix_space": False},
        ]:
            return pattern in _KNOWN_PATTERNS
    return False
