"""A formatted text into ids, and its ranges of characters into ranges of tokens.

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
from typing import Any

import numpy as np

from tokenlane.pretokenize._encode.encoder import Integers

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
