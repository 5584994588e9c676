"""Turn text or conversations into shards of token ids, in parallel and resumably.

Run the same command again to go on after any interruption.
"""

import argparse
import re
import sys
from typing import Any, get_args

from tokenlane._support.warn import warn
from tokenlane.cli._loader_options import PAIRS, add_part_option, count, names, storage_options_of
from tokenlane.cli._output import say
from tokenlane.pretokenize import Summary, tokenize
from tokenlane.pretokenize._settings import (
    CsvQuotes,
    Dtype,
    Engine,
    InputFormat,
    LiteralSpecialTokens,
    OutputFormat,
    TextUnit,
    TrainOn,
)


def _token(text: str) -> str | int:
    return int(text) if re.fullmatch("-?[0-9]+", text) else text


class _OneValue(argparse.Action):
    """Keeps the last value, as argparse does, and notes those that it replaces."""

    def __call__(
        self, parser: Any, args: argparse.Namespace, value: Any, option: str | None = None
    ) -> None:
        earlier = getattr(args, self.dest, value)
        if option and earlier != value:
            args.replaced = [*args.replaced, (self.option_strings[0], earlier, value)]
        setattr(args, self.dest, value)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS  # The defaults are those of `tokenize`.
    parser.register("action", None, _OneValue)
    parser.set_defaults(replaced=[])
    add = parser.add_argument
    add("source", nargs="+", metavar="INPUT", help="file, folder, glob, URL or hf://datasets/")
    add("out", metavar="OUT", help="a new or empty folder, or that of an unfinished run")

    add = parser.add_argument_group("tokenizer").add_argument
    add("--tokenizer", required=True, metavar="NAME", help="a Hub name or a tokenizer.json")
    add("--engine", choices=get_args(Engine), help="gigatoken is quicker (default: tokenizers)")
    add("--bos", type=_token, metavar="TOKEN", help="token or id that begins every document")
    add("--eos", type=_token, metavar="TOKEN", help="token or id that ends every document")
    add(
        "--no-special-tokens",
        dest="add_special_tokens",
        action="store_false",
        help="leave out what the tokenizer itself puts round a text",
    )
    add(
        "--literal-special-tokens",
        choices=get_args(LiteralSpecialTokens),
        help="what a special token's spelling in a text becomes (default: id, with a warning)",
    )

    add = parser.add_argument_group("conversations").add_argument
    add("--chat", action="store_true", help="the records are conversations; write labels too")
    add("--chat-template", metavar="FILE", help="in Jinja (default: the model's)")
    add("--train-on", choices=get_args(TrainOn), help="the targets (default: assistant)")

    add = parser.add_argument_group("input").add_argument
    add("--text-column", metavar="NAME", help="or a nested field, as doc.text (default: text)")
    add("--text-unit", choices=get_args(TextUnit), help="a document in plain text (default: line)")
    add("--csv-quotes", choices=get_args(CsvQuotes), help="keep: they are text (default: parse)")
    add("--input-format", choices=get_args(InputFormat), help="default: by the file's name")
    add("--encoding", help="of files with no byte-order mark (default: utf-8)")
    add("--files", metavar="GLOB", help="pick among the files of a folder or a Hub dataset")
    add("--skip-bad", action="store_true", help="skip and count bad records")
    add("--max-document-size", metavar="SIZE", help="a longer text is a bad record (default: 64MB)")
    add("--storage-option", metavar="KEY=VALUE", **PAIRS, help="for URLs; may be repeated")

    add = parser.add_argument_group("Hub datasets").add_argument
    add("--config", help="default: the dataset's own")
    add("--split", help="default: train")
    add("--revision", help="a branch, tag or commit (default: main)")
    add("--cache-dir", metavar="FOLDER", help="for downloads (default: the Hub's cache)")

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=get_args(OutputFormat), help="default: parquet")
    add("--dtype", choices=get_args(Dtype), help="default: the smallest that holds every id")
    add("--keep", type=names, action="extend", metavar="A,B", help="columns to carry along")
    add("--shard-size", metavar="SIZE", help="about how large a shard is (default: 512MB)")
    add("--shuffle-buffer", type=count, metavar="N", help="documents (default: 10000; 0 for none)")
    add("--seed", type=count, help="of the shuffle (default: 42)")

    add = parser.add_argument_group("work").add_argument
    add("--workers", type=count, metavar="N", help="default: the cores that this job may use")
    add_part_option(parser)
    add("--quiet", dest="progress", action="store_false", help="show no progress")


def run(args: argparse.Namespace) -> int:
    settings = {name: it for name, it in vars(args).items() if name not in ("run", "complete")}
    settings["storage_options"] = storage_options_of(settings.pop("storage_option"))
    for option, earlier, later in settings.pop("replaced"):
        warn(f"{option} takes one value, so {later} is used and {earlier} is not. Give it once.")
    try:
        summary = tokenize(**settings)
    except KeyboardInterrupt:
        print(
            "tokenlane: interrupted. The work so far is saved: run the same command to go on.",
            file=sys.stderr,
        )
        return 130
    for line in _describe(args.out, summary, chat="chat" in settings):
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
