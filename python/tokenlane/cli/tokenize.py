"""Turn text or conversations into shards of token ids, in parallel and resumably.

Run the same command again to go on after any interruption.
"""

import argparse
import sys
from typing import Any

from tokenlane._config.kinds import add_flags, given_flags
from tokenlane._support.quoting import quoted
from tokenlane.cli._output import say
from tokenlane.pretokenize import Summary, tokenize
from tokenlane.pretokenize._settings import TokenizeSpec


class _OneValue(argparse.Action):
    """argparse would keep the last of several, so `--files A --files B` would lose files."""

    def __call__(
        self, parser: Any, args: argparse.Namespace, value: Any, option: str | None = None
    ) -> None:
        earlier = getattr(args, self.dest, value)
        if option and earlier != value:
            parser.error(
                f"{option} takes one value, not both {quoted(earlier)} and {quoted(value)}."
            )
        setattr(args, self.dest, value)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.register("action", None, _OneValue)
    settings = TokenizeSpec.settings
    parser.add_argument("source", nargs="+", metavar="INPUT", help=settings["source"].help)
    parser.add_argument("out", metavar="OUT", help=settings["out"].help)
    add_flags(parser, TokenizeSpec, settings)


def run(args: argparse.Namespace) -> int:
    try:
        summary = tokenize(**given_flags(args, TokenizeSpec))
    except KeyboardInterrupt:
        print(
            "tokenlane: interrupted. The work so far is saved: run the same command to go on.",
            file=sys.stderr,
        )
        return 130
    for line in _describe(args.out, summary, chat=getattr(args, "chat", False)):
        say(line)
    return 0


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _describe(out: str, summary: Summary, *, chat: bool) -> list[str]:
    if not summary.finished:
        return [
            f"This part is done. {out} lacks {_counted(summary.shards_left, 'shard')} of other "
            "parts, and the last of them to finish writes the index."
        ]
    lines = [
        f"{out} is {'already ' if summary.already_finished else ''}finished: "
        f"{_counted(summary.tokens, 'token')} of {_counted(summary.documents, 'document')} "
        f"in {_counted(summary.shards, 'shard')}."
    ]
    if summary.empty or summary.bad:
        empty, bad = _counted(summary.empty, "empty text"), _counted(summary.bad, "bad record")
        lines.append(f"Skipped {empty} and {bad}.")
    if summary.eos is None and not chat:
        lines.append("No token ends the documents. If the model needs one, give the Loader eos=.")
    return lines
