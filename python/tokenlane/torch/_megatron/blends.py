"""The sources that Megatron's flags name, for training, validation and the test."""

import os
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any

from tokenlane.errors import ConfigError
from tokenlane.source import Source, check_sources

Sources = dict[str, Source]


def blend(words: str | Sequence[object], **settings: Any) -> Sources:
    """Sources from what `--data-path` takes: "0.3 a 0.7 b", or paths alone, which count by size.

    Each is named by its place and its file, as in "0-a". `settings` are those of `Source`.
    """
    given = words.split() if isinstance(words, str) else [str(it).strip() for it in words]
    weights: list[Any] = [_as_number(it) for it in given[::2]]
    if not any(it is not None for it in weights):
        weights = [None] * len(given)
    elif None in weights or len(given) % 2:
        raise ConfigError(f"the blend is {' '.join(given)!r}; give each path a weight, or none.")
    else:
        given = given[1::2]
    return {
        f"{number}-{os.path.basename(path.rstrip('/'))}": Source(path, weight, **settings)
        for number, (weight, path) in enumerate(zip(weights, given, strict=True))
    }


def sources_of(args: Any, given: Any) -> list[Sources]:
    """For each of the three. `given` are the provider's own, if any."""
    from megatron.core.datasets.blended_megatron_dataset_config import parse_and_normalize_split
    from megatron.training.utils import get_blend_and_blend_per_split

    def of(found: Any, **settings: Any) -> Sources:
        paths, weights = found or ([], None)
        pairs = zip(weights, paths, strict=True) if weights else zip(paths)
        return blend([word for pair in pairs for word in pair], **settings)

    whole, by_split = get_blend_and_blend_per_split(args)
    if (given is None) == (whole is None and by_split is None):
        raise ConfigError("name the data once: by --data-path, or in the provider's recipe.")
    if by_split:
        return [of(it) for it in by_split]
    if whole and not args.split:
        raise ConfigError("give --split, such as 999,1,0, to say how much is for validation.")
    trained, valid, test = parse_and_normalize_split(args.split) if args.split else (1, 0, 0)
    if whole and not trained:
        rest = of(whole, holdout=round(test, 9) if valid and test else None)
        return [{}, rest if valid else {}, _held_out(rest) if valid else rest]
    train = of(whole, holdout=round(1 - trained, 9) or None) if whole else check_sources(given)
    edge = Fraction(valid / (valid + test)).limit_denominator(10**6) if test else 1
    return [train, _held_out(train, 0, edge), _held_out(train, edge, 1)]


def _held_out(sources: Sources, start: Fraction | int = 0, stop: Fraction | int = 1) -> Sources:
    """That part of each holdout, with the weights."""
    held = {name: it.held_out(keep_weight=True) for name, it in sources.items() if it.holdout}
    if stop - start == 1:
        return held
    return {name: it._with(_part=(start, stop)) for name, it in held.items() if start < stop}


def _as_number(word: str) -> Decimal | None:
    try:
        return Decimal(word)
    except InvalidOperation:
        return None
