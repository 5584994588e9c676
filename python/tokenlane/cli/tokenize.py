"""Turn text, conversations or preference pairs into shards of token ids, in parallel and resumably.

Run the same command again to go on after any interruption.
"""

import argparse
import sys
from typing import Any

from tokenlane._config.kinds import add_flags, given_flags
from tokenlane._support.quoting import quoted
from tokenlane.cli._output import say
from tokenlane.pretokenize._settings import TokenizeSpec
from tokenlane.pretokenize._summary import Summary, counted, describe_skipped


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
    from tokenlane.pretokenize._job import driver  # It brings in pyarrow.

    try:
        summary = driver.run(TokenizeSpec(**given_flags(args, TokenizeSpec)))
    except KeyboardInterrupt:
        print(
            "tokenlane: interrupted. The work so far is saved: run the same command to go on.",
            file=sys.stderr,
        )
        return 130
    for line in _describe(args.out, summary):
        say(line)
    return 0


def _describe(out: str, summary: Summary) -> list[str]:
    if not summary.finished:
        return [
            f"This part is done. {out} lacks {counted(summary.shards_left, 'shard')} of other "
            "parts, and the last of them to finish writes the index."
        ]
    lines = [
        f"{out} is {'already ' if summary.already_finished else ''}finished: "
        f"{counted(summary.tokens, 'token')} of {counted(summary.documents, 'document')} "
        f"in {counted(summary.shards, 'shard')}."
    ]
    template = "with the" if summary.chat else "with no"
    lines.append(f"The records were read as --kind {summary.kind}, {template} chat template.")
    lines += describe_skipped(summary)
    if summary.eos is None:
        lines.append("No token ends the documents. If the model needs one, give the Loader eos=.")
    return lines
