"""`where` and `times`: SQL, which DuckDB evaluates with no way to reach anything else."""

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
_RESULTS = {"where": "BOOLEAN", "times": "DOUBLE"}
_NUMERIC = re.compile(r"u?(tinyint|smallint|integer|bigint|hugeint)|float|double|decimal")
_LONGEST_CAUSE = 300


class Conditions:
    """`texts` are those of `where`, and `numbers` those of `times`."""

    def __init__(self, texts: Sequence[str], numbers: Sequence[str] = ()) -> None:
        self._duckdb = require("duckdb", extra="where", conda="python-duckdb")
        self._database = self._duckdb.connect(config=_SEALED)
        self._database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._database.execute("SET lock_configuration = true")
        self._texts = [*(("where", it) for it in texts), *(("times", it) for it in numbers)]
        self._varying = self._varying_functions()
        self._checked: dict[pa.Schema, list[str]] = {}

    def columns(self, file: FileColumns) -> list[str]:
        """Those that the expressions read. Raises ConfigError if one is wrong for this file."""
        if file.schema not in self._checked:
            used = {name for it in self._texts for name in self._check(*it, file)}
            self._checked[file.schema] = sorted(used)
        return self._checked[file.schema]

    def evaluate(self, table: pa.Table, file: FileColumns) -> list[pa.ChunkedArray]:
        """For each condition, which rows meet it, with null as false. Then each of `numbers`."""
        expressions = [
            self._duckdb.SQLExpression(text).cast(_RESULTS[setting]).alias(str(number))
            for number, (setting, text) in enumerate(self._texts)
        ]
        try:
            found = pa.table(self._database.from_arrow(table).select(*expressions))
        except (self._duckdb.Error, pa.ArrowException, OSError) as error:
            settings = " or ".join(dict(self._texts))
            raise ConfigError(
                f"{file.path}: {settings} fails on its values: {_cause(error)} Mend it; TRY(...) "
                "makes a failure null."
            ) from None
        return [it.fill_null(False) if it.type == pa.bool_() else it for it in found.columns]

    def _check(self, setting: str, text: str, file: FileColumns) -> list[str]:
        def wrong(cause: str) -> ConfigError:
            return ConfigError(f"{file.path}: {setting}={quoted(text)} {cause} {file.describe()}")

        try:
            expression, nodes = self._duckdb.SQLExpression(text), self._parse(text)
            if any(it.get("class") in _BEYOND_THE_ROW for it in nodes):
                raise wrong("must be one expression on a row, with no query, *, #1 or $1 in it.")
            names = {name.lower() for it in nodes for name in it.get("column_names", ())}
            functions = {it["function_name"].lower() for it in nodes if "function_name" in it}
            used = [name for name in file.schema.names if name.lower() in names]
            words = functions | (names - {it.lower() for it in used})
            if varying := [*functions & self._varying, *filter(_VARYING_WORDS.fullmatch, words)]:
                raise wrong(
                    f"calls {min(varying)}, whose value varies, so ranks would disagree. For a "
                    "sample, give the Source fraction=0.1; for a date, write it out."
                )
            empty = self._database.from_arrow(file.schema.empty_table().select(used or ["_row"]))
            # As a filter, an aggregate or a window is an error.
            (kind,) = empty.filter(expression.isnull()).select(expression).types
        except self._duckdb.Error as error:
            raise wrong(f"is wrong: {_cause(error)}") from None
        except RecursionError:
            raise wrong("is nested too deeply. Write a long sum as list_sum([...]).") from None
        if setting == "where" and kind.id != "boolean":
            raise wrong(f"gives {kind.id.upper()}, not true or false. Compare it with something.")
        if setting == "times" and not _NUMERIC.fullmatch(kind.id):
            raise wrong(f"gives {kind.id.upper()}, not a number. Use CASE or CAST to make one.")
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
