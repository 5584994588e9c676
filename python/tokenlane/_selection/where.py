"""`where`: conditions in SQL, which DuckDB evaluates with no way to reach anything else."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokenlane._selection.rows import Rows
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError

_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
# These vary too, and DuckDB does not mark them so. Those of the first kind need no brackets.
_VARYING_WORDS = re.compile(r"current_\w+|localtime(stamp)?")
_VARYING_CALLS = {"age", "ago", "version", "getvariable"}
_FUNCTIONS = "SELECT function_name, stability, macro_definition FROM duckdb_functions()"


class Conditions:
    def __init__(self, texts: Sequence[str]) -> None:
        self._duckdb = require("duckdb", extra="where", conda="python-duckdb")
        self._database = self._duckdb.connect(config=_SEALED)
        self._database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._database.execute("SET lock_configuration = true")
        self._texts = texts
        self._varying = self._varying_functions()
        self._checked: dict[pa.Schema, list[str]] = {}

    def columns(self, rows: Rows) -> list[str]:
        """Those that the conditions read. Raises ConfigError if one is wrong for this file."""
        if rows.schema not in self._checked:
            used = {name for text in self._texts for name in self._check(text, rows)}
            self._checked[rows.schema] = sorted(used)
        return self._checked[rows.schema]

    def evaluate(self, table: pa.Table, rows: Rows) -> list[pa.ChunkedArray]:
        """For each condition, which rows meet it. Null counts as false."""
        conditions = [
            self._duckdb.SQLExpression(text).alias(str(number))
            for number, text in enumerate(self._texts)
        ]
        try:
            found = pa.table(self._database.from_arrow(table).select(*conditions))
        except (self._duckdb.Error, pa.ArrowException, OSError) as error:
            raise ConfigError(
                f"{rows.path}: where fails on its values: {_cause(error)} Mend the condition; "
                "TRY(...) makes a failure false."
            ) from None
        return [it.fill_null(False) for it in found.columns]

    def _check(self, text: str, rows: Rows) -> list[str]:
        def wrong(cause: str) -> ConfigError:
            return ConfigError(f"{rows.path}: where={text!r} {cause} {rows.describe()}")

        try:
            condition = self._duckdb.SQLExpression(text)
            names, functions, is_self_contained = self._parse(text)
            if not is_self_contained:
                raise wrong("must be one condition on a row, with no query or * in it.")
            used = [name for name in rows.schema.names if name.lower() in names]
            words = functions | (names - {it.lower() for it in used})
            varying = [*functions & self._varying, *filter(_VARYING_WORDS.fullmatch, words)]
            if varying:
                raise wrong(
                    f"calls {min(varying)}, whose value varies, so ranks would disagree. For a "
                    "sample, take `hash(_row) % 100 < 10`; for a date, write it out."
                )
            empty = self._database.from_arrow(rows.schema.empty_table().select(used or ["_row"]))
            (kind,) = empty.filter(condition).select(condition).types
        except self._duckdb.Error as error:
            raise wrong(f"is wrong: {_cause(error)}") from None
        if str(kind) != "BOOLEAN":
            raise wrong(f"gives {kind}, not true or false. Compare it with something.")
        return used

    def _parse(self, text: str) -> tuple[set[str], set[str], bool]:
        """The names and functions in it, and whether it is a lone expression of those."""
        query = "SELECT json_serialize_sql(?::VARCHAR)"
        (tree,) = self._database.execute(query, [f"SELECT {text}"]).fetchone()
        (statement,) = json.loads(tree)["statements"]
        nodes = list(_nodes(statement["node"].get("select_list")))
        names = {name.lower() for it in nodes for name in it.get("column_names", ())}
        functions = {it["function_name"].lower() for it in nodes if "function_name" in it}
        is_lone = statement["node"].get("from_table", {}).get("type") == "EMPTY"
        reaches_out = any(it.get("class") in ("SUBQUERY", "STAR") for it in nodes)
        return names, functions, is_lone and not reaches_out

    def _varying_functions(self) -> set[str]:
        functions = self._database.execute(_FUNCTIONS).fetchall()
        varying = {name for name, kind, _ in functions if kind not in (None, "CONSISTENT")}
        varying.discard("error")  # Many macros check their arguments with it.
        calls = re.compile(r'(\w+)"?\(')
        macros = {name for name, _, text in functions if varying & set(calls.findall(text or ""))}
        return varying | macros | _VARYING_CALLS


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _cause(error: Exception) -> str:
    """DuckDB's first line, without its kind."""
    line = str(error).partition("\n")[0].rpartition("Error: ")[2]
    return line.removesuffix(" in FROM clause!").rstrip(".!") + "."
