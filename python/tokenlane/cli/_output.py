"""What the commands put out: tables for people, JSON for programs, progress and plots."""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tokenlane._support.extras import require
from tokenlane.errors import ConfigError


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))


def say(line: str = "") -> None:
    """Names and texts are the user's, so what a terminal would obey or cannot show is escaped."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    encoding = sys.stdout.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding))


def print_table(rows: Sequence[Sequence[object]], indent: str = "") -> None:
    cells = [[f"{it:,}" if isinstance(it, int) else str(it) for it in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


@contextlib.contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Gives what to tell how many files are done, and of how many."""
    from tqdm import tqdm

    with tqdm(desc=doing, unit=" files", disable=None, leave=False, delay=0.2) as bar:

        def show(done: int, total: int) -> None:
            if done < bar.n or total != bar.total:
                bar.reset(total)
            bar.update(done - bar.n)

        yield show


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
