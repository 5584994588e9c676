"""A spec's settings as flags."""

import argparse
from collections.abc import Iterable
from typing import Any

from tokenlane._config.spec import Spec


def add_flags(parser: argparse.ArgumentParser, spec: type[Spec], names: Iterable[str]) -> None:
    """One for each of those settings that text can give. One that is left out sets nothing."""
    sections: dict[str, Any] = {}
    for name in names:
        it = spec.settings[name]
        if it.kind.flag is not None:
            if it.section not in sections:
                sections[it.section] = parser.add_argument_group(it.section)
            is_shown = type(it.default) in (int, str)
            sections[it.section].add_argument(
                f"--{it.flag or name.replace('_', '-')}",
                dest=name,
                default=argparse.SUPPRESS,
                help=it.help.replace("%", "%%") + f" (default: {it.default})" * is_shown,
                **it.kind.flag,
            )


def given_flags(args: argparse.Namespace, spec: type[Spec]) -> dict[str, Any]:
    return {name: it for name, it in vars(args).items() if name in spec.settings}
