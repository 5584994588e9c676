"""What the commands' --plot share."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tokenlane._support.extras import require
from tokenlane.errors import ConfigError


@contextlib.contextmanager
def drawing(path: str, height: float) -> Iterator[Any]:
    """A matplotlib figure, which is saved at the end."""
    figures = require("matplotlib.figure", extra="plot", conda="matplotlib-base")
    figure = figures.Figure(figsize=(10, height), layout="constrained")
    yield figure
    try:
        figure.savefig(path)
    except ValueError as error:
        raise ConfigError(f"--plot is {path}: {error}") from None


def add_legend(figure: Any, drawn: Sequence[Any], names: Sequence[str]) -> None:
    texts = [it.encode(errors="backslashreplace").decode() for it in names]
    for label in figure.legend(drawn, texts, loc="outside right upper", fontsize=8).get_texts():
        label.set_parse_math(False)  # A $ in a name is no formula.
