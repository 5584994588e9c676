"""A tokenizer's mark: a short text that tells whether two give each id the same meaning.

It leaves out all that the variants of one model differ in: added tokens, templates, and how the
file is written.
"""

import hashlib
import json
from typing import Any


def mark_of(tokenizer: Any) -> str:
    """Of one of `tokenizers`: its size, and digests of its first 1, 2, 4, ... tokens and of all."""
    ids: dict[str, int] = tokenizer.get_vocab(with_added_tokens=False)
    tokens = sorted((number, token) for token, number in ids.items())
    sizes = [*(2**it for it in range(len(tokens).bit_length())), len(tokens)]
    digests = (hashlib.sha256(json.dumps(tokens[:it]).encode()).hexdigest()[:6] for it in sizes)
    return f"{len(tokens)} {' '.join(digests)}"


def differ(one: str, other: str) -> bool:
    """One that only has more tokens at its end does not."""
    (size, *ours), (other_size, *theirs) = (it.split(" ") for it in (one, other))
    if size == other_size:
        return ours != theirs
    return any(a != b for a, b in zip(ours[:-1], theirs[:-1], strict=False))
