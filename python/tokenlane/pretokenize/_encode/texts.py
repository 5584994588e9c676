"""Plain texts into ids, in which a special token's spelling stays text."""

import numpy as np

from tokenlane.errors import ConfigError
from tokenlane.pretokenize._encode.encoder import Encoder, Integers
from tokenlane.pretokenize._read.records import Records

_STILL_AN_ID = (
    "it spells a special token, which this vocabulary cannot give as text; to take the token's id, "
    "pass --lenient"
)
# Formatted text has so many spellings in a sample, and in such a share of the texts.
_MANY_SPELLINGS, _MANY_TEXTS = 8, 0.1


def encode_texts(records: Records, encoder: Encoder) -> tuple[Integers, Integers]:
    """The ids end to end, and each record's count: 0 if it is empty or bad."""
    spec, texts = encoder.spec, records.texts
    ids, lengths = encoder.encode(texts, as_text=spec.spellings_as_text)
    if spec.literal_special_tokens == "id" or not (rows := encoder.spelled_in(texts, ids, lengths)):
        return ids, lengths
    each = np.split(ids, np.cumsum(lengths)[:-1])
    for row in rows:
        own = [texts[row] if spec.spellings_as_text else encoder.without_ends(texts[row])]
        each[row], length = encoder.encode(own, as_text=True)
        if encoder.spelled_in(own, each[row], length) and not spec.lenient:
            each[row] = ids[:0]
            records.bad.append((records.positions[row], _STILL_AN_ID))
    return np.concatenate(each), np.array(list(map(len, each)), np.int64)


def refuse_formatted(sample: Records, encoder: Encoder) -> None:
    """Spellings that are common may be meant as tokens, as where a chat template was applied."""
    if encoder.chat or encoder.spec.literal_special_tokens:
        return
    rows = [
        (position, count)
        for position, text in zip(sample.positions, sample.texts, strict=True)
        if (count := sum(map(encoder.without_ends(text).count, encoder.spellings.values())))
    ]
    spellings = sum(count for _, count in rows)
    if spellings >= _MANY_SPELLINGS and len(rows) >= _MANY_TEXTS * len(sample.texts):
        raise ConfigError(
            f"{sample.locate(rows[0][0])}: {len(rows):,} of the first {len(sample.texts):,} texts "
            "spell special tokens. If they are formatted with those tokens, pass "
            "--literal-special-tokens id. If it is only text, pass --literal-special-tokens text."
        )
