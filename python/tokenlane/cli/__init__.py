"""The `tokenlane` command.

Each public module of this package is one subcommand, named for it. Its docstring is the help,
`configure(parser)` adds its arguments, and `run(args)` returns the exit status.
"""

import argparse
import importlib
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from tokenlane import __version__
from tokenlane.errors import TokenlaneError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized"):
            message = re.sub(r"=\S+", "=...", message)  # It may be a secret key.
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    """It imports only the command that is named, so `checkpoint merge` needs no extension."""
    parser = _Parser(prog="tokenlane", description="Stream tokenized data into training.")
    parser.add_argument("--version", action="version", version=f"tokenlane {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    names = [it.name for it in pkgutil.iter_modules(__path__) if not it.name.startswith("_")]
    for name in [it for it in names if it in argv[:1]] or names:
        module = importlib.import_module(f"{__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser


def _say(message: object) -> None:
    print("tokenlane:", " ".join(str(message).splitlines()), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gets one line and a non-zero status."""
    argv = sys.argv[1:] if argv is None else argv
    try:
        args = _parser(argv).parse_args(argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            return int(args.run(args))
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (TokenlaneError, OSError) as error:
        _say(error)
        return 1
    except KeyboardInterrupt:
        _say("interrupted.")
        return 130
