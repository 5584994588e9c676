"""Looking words up gives the ids and the targets of encoding the whole text."""

import json
import random

import pytest

import needs
from tokenlane.pretokenize._encode import words

PIECES = [
    *" \n\r\t\xa0\u2003\u180e\x1c\x85.'sS1é\u0301語🙂",
    "  ",
    "the",
    " a",
    "123",
    "<end>",
    "'ll",
]


def text_of(rng, length):
    return "".join(rng.choices(PIECES, k=length))


def trained(kind):
    """A tokenizer whose tokens span all that its pre-tokenizer lets them."""
    library = needs.module("tokenizers")
    steps = library.pre_tokenizers

    def split(pattern):
        rest = steps.ByteLevel(add_prefix_space=False, use_regex=False)
        return steps.Sequence([steps.Split(library.Regex(pattern), "isolated"), rest])

    gpt2 = steps.ByteLevel(add_prefix_space=kind == "prefix")
    tokenizer = library.Tokenizer(library.models.BPE())
    tokenizer.pre_tokenizer = {
        "digits": steps.Sequence([steps.Digits(True), gpt2]),
        "llama": split(words._KNOWN_PATTERNS[0]["Regex"]),
        "qwen": split(words._KNOWN_PATTERNS[1]["Regex"]),
        "lines": split(r"[^\n]+"),
        "metaspace": steps.Metaspace(prepend_scheme="first", split=False),
    }.get(kind, gpt2)
    normalizers = {"qwen": library.normalizers.NFC(), "strip": library.normalizers.Strip()}
    tokenizer.normalizer = normalizers.get(kind)
    rng = random.Random(0)
    trainer = library.trainers.BpeTrainer(vocab_size=600, show_progress=False)
    tokenizer.train_from_iterator([text_of(rng, 50) for _ in range(200)], trainer)
    added = "the a" if kind == "spaced" else "<end>"
    tokenizer.add_tokens(
        [library.AddedToken(added, lstrip=kind == "digits", rstrip=kind == "rstrip")]
    )
    return tokenizer


CUT = ["gpt2", "digits", "llama", "qwen"]


@pytest.mark.parametrize(
    "kind", [*CUT, "lines", "metaspace", "prefix", "strip", "rstrip", "spaced"]
)
def test_words_give_what_the_whole_text_gives(kind, monkeypatch):
    monkeypatch.setattr(words, "_MOST_WORDS", 100)
    tokenizer, rng = trained(kind), random.Random(1)
    assert words.splits_at_spaces(json.loads(tokenizer.to_str())) == (kind in CUT)
    known = words.Words(tokenizer, tokenizer.to_str())
    for _ in range(300):
        text = f"the{text_of(rng, 40)}"
        start, stop = sorted(rng.sample(range(len(text) + 1), 2))
        ids, [tokens] = known.encode(text, [(start, stop)])
        whole = tokenizer.encode(text)
        assert ids.tolist() == whole.ids
        held = [at for at, (a, b) in enumerate(whole.offsets) if a < stop and b > start]
        assert list(range(len(ids))[tokens]) == held
    assert len(known) <= 100
