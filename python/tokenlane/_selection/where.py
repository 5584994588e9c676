"""`where` and `times`: SQL, which DuckDB evaluates with no way to reach anything else."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokenlane._selection.columns import FileColumns
from tokenlane._support.extras import require
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

Node = dict[str, Any]  # Of a syntax tree.

_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
# DuckDB takes its time zone and its calendar from the machine, and has NaN above every number.
_SETUP = """
    SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false;
    CREATE MACRO nan_as_null(x) AS CASE
        WHEN typeof(x) IN ('FLOAT', 'DOUBLE') AND isnan(TRY_CAST(x AS DOUBLE)) THEN NULL ELSE x END;
    SET lock_configuration = true
"""
_THRESHOLD = re.compile(r"COMPARE_((LESS|GREATER)THAN\w*|(NOT_)?BETWEEN)")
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


class _WrongError(Exception):
    """What is wrong with an expression, as the rest of a sentence."""


class Conditions:
    """`texts` are those of `where`, and `numbers` those of `times`."""

    def __init__(self, texts: Sequence[str], numbers: Sequence[str] = ()) -> None:
        self._duckdb = require("duckdb", extra="where", conda="python-duckdb")
        self._texts = [*(("where", it) for it in texts), *(("times", it) for it in numbers)]
        self._checked: dict[pa.Schema, tuple[list[str], list[Any]]] = {}
        self._database = self._duckdb.connect(config=_SEALED)
        with self._interruptibly():
            self._database.execute(_SETUP)
            self._varying = self._varying_functions()
            self._nan_as_null = self._parse("nan_as_null(0)")

    def columns(self, file: FileColumns) -> list[str]:
        """Those that the expressions read. Raises ConfigError if one is wrong for this file."""
        return self._for(file)[0]

    def evaluate(self, table: pa.Table, file: FileColumns) -> list[pa.ChunkedArray]:
        """For each condition, which rows meet it, with null as false. Then each of `numbers`."""
        used, expressions = self._for(file)
        try:
            with self._interruptibly():
                found = pa.table(self._relation(table, used, file).select(*expressions))
        except (self._duckdb.Error, pa.ArrowException, OSError) as error:
            settings = " or ".join(dict(self._texts))
            raise ConfigError(
                f"{file.path}: {settings} fails on its values: {_cause(error)} Mend it; TRY(...) "
                "makes a failure null."
            ) from None
        return [it.fill_null(False) if it.type == pa.bool_() else it for it in found.columns]

    @contextlib.contextmanager
    def _interruptibly(self) -> Iterator[None]:
        """DuckDB wraps what a signal's handler raises, such as KeyboardInterrupt."""
        try:
            yield
        except RuntimeError as error:
            # Its threads go on until the next query, and would crash a Python that is exiting.
            self._call("?", "")
            raise error.__cause__ or error from None

    def _for(self, file: FileColumns) -> tuple[list[str], list[Any]]:
        """The columns that are read of such a file, and the expressions."""
        if file.schema not in self._checked:
            found = [self._compile(setting, text, file) for setting, text in self._texts]
            self._checked[file.schema] = (
                sorted({name for used, _ in found for name in used}),
                [expression.alias(str(number)) for number, (_, expression) in enumerate(found)],
            )
        return self._checked[file.schema]

    def _compile(self, setting: str, text: str, file: FileColumns) -> tuple[list[str], Any]:
        try:
            with self._interruptibly():
                expression, tree = self._duckdb.SQLExpression(text), self._parse(text)
                used = self._check(tree, file)
                if (mended := self._mended(tree, _aliases(file.schema))) != json.loads(tree):
                    query = self._call("json_deserialize_sql(?::JSON)", json.dumps(mended))
                    expression = self._duckdb.SQLExpression(query.removeprefix("SELECT "))
                empty = self._relation(file.schema.empty_table(), used, file)
                # As a filter, an aggregate or a window is an error.
                (kind,) = empty.filter(expression.isnull()).select(expression).types
            if setting == "where" and kind.id != "boolean":
                raise _WrongError(f"gives {kind}, not true or false. Compare it with something.")
            if setting == "times" and not _NUMERIC.fullmatch(kind.id):
                raise _WrongError(f"gives {kind}, not a number. Use CASE or CAST to make one.")
            return used, expression.cast(_RESULTS[setting])
        except _WrongError as error:
            cause = str(error)
        except (self._duckdb.Error, RecursionError) as error:
            cause = f"is wrong: {_cause(error)}"
            if isinstance(error, RecursionError) or "nesting depth" in cause:
                cause = "is nested too deeply. Write a long sum as list_sum([...])."
        raise ConfigError(f"{file.path}: {setting}={quoted(text)} {cause} {file.describe()}")

    def _check(self, tree: str, file: FileColumns) -> list[str]:
        """The columns that it may read."""
        nodes: list[Node] = []

        def keep(node: Node) -> Node:
            nodes.append(node)
            return node

        json.loads(tree, object_hook=keep)
        if nodes[-1]["error"]:
            raise self._duckdb.ParserException(nodes[-1]["error_message"])
        if any(it.get("class") in _BEYOND_THE_ROW for it in nodes):
            raise _WrongError("must be one expression on a row, with no query, *, #1 or $1 in it.")
        if any(map(_joins_by_bits, nodes)):
            raise _WrongError("has & or | between comparisons, where SQL needs AND or OR.")
        names = {name.lower() for it in nodes for name in it.get("column_names", ())}
        functions = {it["function_name"].lower() for it in nodes if "function_name" in it}
        used = [it for it in file.schema if it.name.lower() in names]
        words = functions | (names - {it.name.lower() for it in used})
        if varying := [*functions & self._varying, *filter(_VARYING_WORDS.fullmatch, words)]:
            raise _WrongError(
                f"calls {min(varying)}, whose value varies, so ranks would disagree. For a "
                "sample, give the Source fraction=0.1; for a date, write it out."
            )
        # As in meta['a']. From DuckDB 2 on, a constant has a text and no value.
        names |= {str(it.get("text", it.get("value"))).lower() for it in nodes}
        if twins := [name for it in used for name in _twins_in(it.type) if name.lower() in names]:
            raise _WrongError(
                f"cannot tell the fields {quoted(twins)} apart, since SQL ignores case. Take one "
                "by its number, as in struct_extract_at(meta, 2)."
            )
        return [it.name for it in used]

    def _mended(self, tree: str, aliases: dict[str, str]) -> Any:
        """The tree, such that NaN meets no threshold, and with the columns' `aliases`."""

        def guarded(operand: Node) -> Node:
            if _is(operand, "CONSTANT"):  # '2024-01-01' must stay free to be a date.
                return operand
            call = json.loads(
                self._nan_as_null, object_hook=lambda it: operand if _is(it, "CONSTANT") else it
            )
            found: Node = call["statements"][0]["node"]["select_list"][0]
            return found

        def mend(node: Node) -> Node:
            if names := node.get("column_names"):
                names[0] = aliases.get(names[0], names[0])
            if _THRESHOLD.fullmatch(str(node.get("type")) if "class" in node else ""):
                sides = node.keys() & {"left", "right", "input", "lower", "upper"}
                return node | {side: guarded(node[side]) for side in sides}
            return node

        return json.loads(tree, object_hook=mend)

    def _relation(self, table: pa.Table, used: list[str], file: FileColumns) -> Any:
        aliases = _aliases(file.schema)
        columns = {aliases.get(name, name): table[name] for name in (*used, "_row")}
        halves = [name for name, it in columns.items() if it.type == pa.float16()]
        columns |= {name: columns[name].cast(pa.float32()) for name in halves}  # DuckDB has none.
        return self._database.from_arrow(pa.table(columns))

    def _parse(self, text: str) -> str:
        """Its syntax tree, as JSON."""
        # In brackets, a clause after the condition is an error. Some releases would drop it.
        query = f"SELECT ({text.rstrip().removesuffix(';')}\n)"
        return self._call("json_serialize_sql(?::TEXT)", query)

    def _call(self, function: str, argument: str) -> str:
        # From DuckDB 2 on, a result that is not fetched to its end blocks the connection.
        [[result]] = self._database.execute(f"SELECT {function}", [argument]).fetchall()
        return str(result)

    def _varying_functions(self) -> set[str]:
        """With the macros that call one."""
        functions = self._database.execute(_FUNCTIONS).fetchall()
        # Many macros check their arguments with error().
        varying = {name for name, _, varies in functions if varies} - {"error"} | _VARYING_CALLS
        uses = re.compile(rf'\b(({"|".join(varying)})"?\(|{_VARYING_WORDS.pattern})')
        return varying | {name for name, macro, _ in functions if uses.search(macro or "")}


def _is(node: Node, kind: str) -> bool:
    return node.get("class") == kind


def _joins_by_bits(node: Node) -> bool:
    """To SQL, pandas' `a > 1 & b == 1` is `(a > (1 & b)) == 1`."""
    return _is(node, "COMPARISON") and any(
        _is(node[side], "COMPARISON") and node[side][inner].get("function_name") in ("&", "|")
        for side, inner in (("left", "right"), ("right", "left"))
    )


def _twins(names: Collection[str]) -> list[str]:
    """Those that differ from another only in case."""
    lower = [it.lower() for it in names]
    return [it for it in names if lower.count(it.lower()) > 1]


def _twins_in(kind: pa.DataType) -> list[str]:
    fields = [kind.field(number) for number in range(kind.num_fields)]
    deeper = [name for it in fields for name in _twins_in(it.type)]
    return _twins([it.name for it in fields]) + deeper


def _aliases(schema: pa.Schema) -> dict[str, str]:
    """SQL ignores case, so twins get other names, by which only an exact spelling finds them."""
    return {name: f"{name} ({number})" for number, name in enumerate(_twins(schema.names))}


def _cause(error: Exception) -> str:
    """The start of DuckDB's first line, without its kind."""
    line = str(error).partition("\n")[0].rpartition("Error: ")[2]
    return line[:_LONGEST_CAUSE].removesuffix(" in FROM clause!").rstrip(".!") + "."
