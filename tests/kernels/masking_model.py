"""The masking kernel as docs/kernels.md defines it, in NumPy."""

import numpy as np


def _absorb(state, field):
    x = ((state ^ field) + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def key_of(seed, number):
    return _absorb(_absorb(_absorb(0, seed), 5), int(number))


def _mix(x):
    x = (x ^ x >> np.uint32(16)) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> np.uint32(13)) * np.uint32(0xC2B2AE35)
    return x ^ x >> np.uint32(16)


def corrupt(
    tokens, key, *, mask_id, vocab_size, special_ids=(), rate=0.15, mask_share=0.8, random_share=0.1
):
    """The inputs and the labels of one sequence."""
    high, low = map(np.uint32, divmod(key, 2**32))
    place = _mix(np.arange(len(tokens), dtype=np.uint32) + low)
    draw = _mix(place ^ high).astype(np.int64) // 2
    random_ids = _mix(place ^ ~high).astype(np.int64) * vocab_size // 2**32

    def under(share):
        return (draw < round(rate * share * 2**31)) & ~np.isin(tokens, list(special_ids))

    changes = [under(mask_share), under(mask_share + random_share)]
    return np.select(changes, [mask_id, random_ids], tokens), np.where(under(1), tokens, -100)
