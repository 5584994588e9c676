"""Plain texts into ids, in which a special token's spelling stays text."""

import numpy as np

from tokenlane.errors import ConfigError
from tokenlane.pretokenize._encode.encoder import Encoder, Integers
from tokenlane.pretokenize._read.records import Records

_STILL_AN_ID = (
    "it spells a special token, which this vocabulary cannot give as text; to take the token's id, "
    "pass --lenient"
)
# Formatted text has so many spellings, in such a share of its texts.
_MANY, _LARGE_SHARE = 8, 0.1


def encode_texts(records: Records, encoder: Encoder) -> tuple[Integers, Integers]:
    """The ids end to end, and each record's count: 0 if it is empty or bad."""
    spec, texts = encoder.spec, records.texts
    ids, lengths = encoder.encode(texts, as_text=spec.spellings_as_text)
    if spec.literal_special_tokens == "id" or not (rows := encoder.spelled_in(texts, ids, lengths)):
        return ids, lengths
    if len(rows) >= _MANY and not spec.lenient:  # In a file that no sample was taken of.
        refuse_formatted(records, encoder)
    each = np.split(ids, np.cumsum(lengths)[:-1])
    for row in rows:
        own = [texts[row] if spec.spellings_as_text else encoder.without_ends(texts[row])]
        each[row], length = encoder.encode(own, as_text=True)
        if encoder.spelled_in(own, each[row], length) and not spec.lenient:
            each[row] = ids[:0]
            records.bad.append((records.positions[row], _STILL_AN_ID))
    return np.concatenate(each), np.array(list(map(len, each)), np.int64)


def refuse_formatted(records: Records, encoder: Encoder) -> None:
    """Spellings may be meant as tokens if they are common, or stand alone between documents."""
    if encoder.spec.literal_special_tokens:
        return
    spellings, texts = {*encoder.spellings.values()}, records.texts
    alone = [text.strip() in spellings for text in texts]
    counts = [
        is_alone or sum(map(encoder.without_ends(text).count, spellings))
        for text, is_alone in zip(texts, alone, strict=True)
    ]
    rows = np.flatnonzero(counts)
    if sum(alone) >= _MANY or (sum(counts) >= _MANY and len(rows) >= _LARGE_SHARE * len(texts)):
        raise ConfigError(
            f"{records.locate(records.positions[rows[0]])}: {len(rows):,} of {len(texts):,} texts "
            "here spell special tokens. If they are formatted with those tokens, pass "
            "--literal-special-tokens id, and if it is only text, --literal-special-tokens text. A "
            "folder that is begun cannot change: --lenient goes on in it, and keeps them as text."
        )
