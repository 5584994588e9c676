"""How a message shows what a user gave."""

import numbers
import os
import re
from collections.abc import Mapping

_MOST_CHARACTERS = 120
_MOST_ITEMS = 4
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|(?<=://)[^/:]*:.*@|(?<=\?)\S*=.*", re.DOTALL)


def quoted(value: object, *, depth: int = 2) -> str:
    """A short `repr` that is safe to print.

    A secret may lie in a mapping, an object or a URL. So a mapping shows only its keys, an object
    only its type, and a URL neither its user nor its query.
    """
    if isinstance(value, str | bytes | os.PathLike):
        text = _URL_SECRETS.sub("...", os.fsdecode(value)[: 8 * _MOST_CHARACTERS])
        return repr(text[:_MOST_CHARACTERS]) + "..." * (len(text) > _MOST_CHARACTERS)
    if isinstance(value, int) and value.bit_length() > 2 * _MOST_CHARACTERS:
        return "a huge number"
    if value is None or isinstance(value, numbers.Number):
        return str(value)
    if isinstance(value, Mapping | list | tuple | set) and depth:
        is_mapping = isinstance(value, Mapping)
        items = [
            quoted(it, depth=depth - 1) + ": ..." * is_mapping for it in [*value][:_MOST_ITEMS]
        ]
        inside = ", ".join(items + ["..."] * (len(value) > _MOST_ITEMS))
        return f"{{{inside}}}" if is_mapping else f"[{inside}]"
    return f"a {type(value).__name__}"
