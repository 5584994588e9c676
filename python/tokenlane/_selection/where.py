"""`where`: conditions in SQL, which DuckDB evaluates with no way to reach anything else."""

import json
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tokenlane._selection.columns import FileColumns
from tokenlane._support.extras import require
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
# A function varies if it is volatile, or is steady only within a query and takes no argument, as
# now() is. Those that do take one only follow the time zone, which is fixed here.
_FUNCTIONS = """
    SELECT function_name, macro_definition,
        stability = 'VOLATILE' OR (stability = 'CONSISTENT_WITHIN_QUERY' AND parameters = [])
    FROM duckdb_functions()
"""
# These vary too, and DuckDB does not mark them so. Those of the first kind need no brackets.
_VARYING_WORDS = re.compile(r"current_\w+|localtime(stamp)?")
_VARYING_CALLS = {"age", "version", "getvariable"}
_BEYOND_THE_ROW = {"SUBQUERY", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"}
_LONGEST_CAUSE = 300


class Conditions:
    def __init__(self, texts: Sequence[str]) -> None:
        self._duckdb = require("duckdb", extra="where", conda="python-duckdb")
        self._database = self._duckdb.connect(config=_SEALED)
        self._database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._database.execute("SET lock_configuration = true")
        self._texts = texts
        self._varying = self._varying_functions()
        self._checked: dict[pa.Schema, list[str]] = {}

    def columns(self, file: FileColumns) -> list[str]:
        """Those that the conditions read. Raises ConfigError if one is wrong for this file."""
        if file.schema not in self._checked:
            used = {name for text in self._texts for name in self._check(text, file)}
            self._checked[file.schema] = sorted(used)
        return self._checked[file.schema]

    def evaluate(self, table: pa.Table, file: FileColumns) -> list[pa.ChunkedArray]:
        """For each condition, which rows meet it. Null counts as false."""
        conditions = [
            self._duckdb.SQLExpression(text).alias(str(number))
            for number, text in enumerate(self._texts)
        ]
        try:
            found = pa.table(self._database.from_arrow(table).select(*conditions))
        except (self._duckdb.Error, pa.ArrowException, OSError) as error:
            raise ConfigError(
                f"{file.path}: where fails on its values: {_cause(error)} Mend the condition; "
                "TRY(...) makes a failure false."
            ) from None
        return [it.fill_null(False) for it in found.columns]

    def _check(self, text: str, file: FileColumns) -> list[str]:
        def wrong(cause: str) -> ConfigError:
            return ConfigError(f"{file.path}: where={quoted(text)} {cause} {file.describe()}")

        try:
            condition, nodes = self._duckdb.SQLExpression(text), self._parse(text)
            if any(it.get("class") in _BEYOND_THE_ROW for it in nodes):
                raise wrong("must be one condition on a row, with no query, *, #1 or $1 in it.")
            names = {name.lower() for it in nodes for name in it.get("column_names", ())}
            functions = {it["function_name"].lower() for it in nodes if "function_name" in it}
            used = [name for name in file.schema.names if name.lower() in names]
            words = functions | (names - {it.lower() for it in used})
            if varying := [*functions & self._varying, *filter(_VARYING_WORDS.fullmatch, words)]:
                raise wrong(
                    f"calls {min(varying)}, whose value varies, so ranks would disagree. For a "
                    "sample, take `hash(_row) % 100 < 10`; for a date, write it out."
                )
            empty = self._database.from_arrow(file.schema.empty_table().select(used or ["_row"]))
            (kind,) = empty.filter(condition).select(condition).types
        except self._duckdb.Error as error:
            raise wrong(f"is wrong: {_cause(error)}") from None
        except RecursionError:
            raise wrong("is nested too deeply. Write a long sum as list_sum([...]).") from None
        if kind.id != "boolean":
            raise wrong(f"gives {kind.id.upper()}, not true or false. Compare it with something.")
        return used

    def _parse(self, text: str) -> list[dict[str, Any]]:
        """The nodes of its syntax tree."""
        # In brackets, a clause after the condition is an error. Some releases would drop it.
        query = f"SELECT ({text.rstrip().removesuffix(';')}\n)"
        # From DuckDB 2 on, a result that is not fetched to its end blocks the connection.
        [[tree]] = self._database.execute("SELECT json_serialize_sql(?::TEXT)", [query]).fetchall()
        nodes: list[dict[str, Any]] = []
        json.loads(tree, object_hook=nodes.append)
        if nodes[-1]["error"]:
            raise self._duckdb.ParserException(nodes[-1]["error_message"])
        return nodes

    def _varying_functions(self) -> set[str]:
        """With the macros that call one."""
        functions = self._database.execute(_FUNCTIONS).fetchall()
        # Many macros check their arguments with error().
        varying = {name for name, _, varies in functions if varies} - {"error"} | _VARYING_CALLS
        uses = re.compile(rf'\b(({"|".join(varying)})"?\(|{_VARYING_WORDS.pattern})')
        return varying | {name for name, macro, _ in functions if uses.search(macro or "")}


def _cause(error: Exception) -> str:
    """The start of DuckDB's first line, without its kind."""
    line = str(error).partition("\n")[0].rpartition("Error: ")[2]
    return line[:_LONGEST_CAUSE].removesuffix(" in FROM clause!").rstrip(".!") + "."
