"""Special tokens' spellings inside messages, which stay text.

The template is given a stand-in of the same length for each. In its text the stand-ins and the
template's own tokens then change places, and a tokenizer that knows only the stand-ins encodes it.
"""

import re
from collections.abc import Callable
from typing import Any

from tokenlane.pretokenize._chat.conversation import Conversation
from tokenlane.pretokenize._chat.messages import strings_in, texts_of
from tokenlane.pretokenize._read.records import BadRecordError
from tokenlane.pretokenize._settings import LiteralSpecialTokens

_FIRST_PRIVATE = 0x100000  # Unicode's last plane is for private use.
_PRIVATE = re.compile("[\U00100000-\U0010ffff]")
_REASONING_TAGS = ("<think>", "</think>")
_AS_ID = "if that token is meant, tokenize into a new folder with --literal-special-tokens id"


class Spellings:
    """`stand_ins` has one for each special token, unless spellings are to become ids."""

    def __init__(self, special: list[str], choice: LiteralSpecialTokens | None) -> None:
        special = [] if choice == "id" else sorted(special, key=len, reverse=True)
        self._is_told = choice is not None
        self.stand_ins = {it: chr(_FIRST_PRIVATE + n) * len(it) for n, it in enumerate(special)}
        self._other = self.stand_ins | {it: token for token, it in self.stand_ins.items()}
        self._spelled, self._hidden, self._either = (
            re.compile("|".join(map(re.escape, it)) or "(?!)")
            for it in (special, self.stand_ins.values(), self._other)
        )

    def hidden_in(self, conversation: Conversation) -> Conversation:
        """With stand-ins, or itself if it needs none. An answer's <think> is meant as the token."""
        messages, _, tools, options = conversation
        strings = strings_in(conversation, dict.items)
        if not any(map(self._spelled.search, strings)):
            return conversation
        in_options = any(map(self._spelled.search, strings_in(options, dict.items)))
        if in_options or any(map(_PRIVATE.search, strings)):
            raise self.refusal(conversation)
        hidden = []
        for message in messages:
            meant = _REASONING_TAGS if message["role"] == "assistant" else ()
            hidden.append(_changed(message, self._hider(meant)))
            said = "".join(texts_of(hidden[-1])).strip() if meant and not self._is_told else ""
            if _PRIVATE.search(said[:1] + said[-1:]):
                raise BadRecordError(
                    f"an answer begins or ends with a special token's spelling, as if it were "
                    f"formatted already; {_AS_ID}, and if not, with --literal-special-tokens text"
                )
        return conversation._replace(messages=hidden, tools=_changed(tools, self._hider(())))

    def _hider(self, meant: tuple[str, ...]) -> Callable[[str], str]:
        return lambda text: self._spelled.sub(
            lambda it: it[0] if it[0] in meant else self._other[it[0]], text
        )

    def restored(self, text: str) -> str:
        return self._hidden.sub(lambda it: self._other[it[0]], text)

    def exchanged(self, text: str) -> str:
        """With spellings for the stand-ins, and stand-ins for the template's own tokens."""
        return self._either.sub(lambda it: self._other[it[0]], text)

    def refusal(self, conversation: Conversation) -> BadRecordError:
        strings = map(self.restored, strings_in(conversation, dict.items))
        token = next(filter(None, map(self._spelled.search, strings)))[0]
        return BadRecordError(
            f"it spells the special token {token}, which cannot stay text there; {_AS_ID}"
        )


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    """With each string changed, at any depth."""
    if isinstance(value, dict):
        return {change(key): _changed(it, change) for key, it in value.items()}
    if isinstance(value, list):
        return [_changed(it, change) for it in value]
    return change(value) if isinstance(value, str) else value
