"""Formulas over columns: SQL expressions that can compute, row by row, and do nothing else."""

import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from leadline.data.schema import Array
from leadline.errors import InputError, unknown
from leadline.extras import needs_extra

with needs_extra("tables", "Reading a table or a formula"):
    import duckdb

_ALLOWED = {"BETWEEN", "CASE", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION", "OPERATOR"}
_FUNCTIONS = {
    *("+", "-", "*", "/", "//", "%", "^", "**", "abs", "sign", "sqrt", "cbrt", "pow", "power", "exp", "ln", "log10"),
    *("log2", "least", "greatest", "floor", "ceil", "ceiling", "round", "trunc", "mod", "fmod", "pi", "radians"),
    *("degrees", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "if"),
}


def connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    """A database in memory that downloads nothing, spills nothing to disk and sees no Python variable."""
    off = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    connection = duckdb.connect(config={**dict.fromkeys(off, False), "temp_directory": "", **settings})
    connection.execute("SET enable_progress_bar = false")
    return connection


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"{}"'.format(name.replace('"', '""'))


def plain(name: str) -> str:
    """Column names match whatever their letter case, their Unicode form and the spaces around them."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def find(name: str, columns: Sequence[str]) -> int:
    """The position of a column."""
    matches = [position for position, column in enumerate(columns) if plain(column) == plain(name)]
    if not matches:
        raise unknown("column", name, [column.strip() for column in columns])
    exact = [position for position in matches if columns[position].strip() == name.strip()]
    if len(exact or matches) > 1:
        raise InputError(f"There are {len(matches)} columns named {name!r}. Rename all but one.")
    return (exact or matches)[0]


class Formula:
    """`text` is a column's bare name, or an expression in which odd names stand in double quotes."""

    def __init__(self, text: str, columns: Sequence[str]) -> None:
        self.text = text
        self.connection = connect(enable_external_access=False)
        is_bare_name = plain(text) in map(plain, columns)
        self.sql = quoted(text) if is_bare_name else self._with_usual_signs()
        self.columns = {name: columns[find(name, columns)] for name in self._names()}
        """From each name as the formula spells it to the column."""

    def __call__(self, values: Mapping[str, Array], rows: int) -> Array:
        """`values` holds the formula's columns. The result is NaN wherever it is undefined."""
        named = {
            name.lower(): np.ascontiguousarray(values[column], np.float64) for name, column in self.columns.items()
        }
        self.connection.register("log", {" row ": np.zeros(rows), **named})
        try:
            (result,) = self.connection.sql(f"SELECT try(({self.sql})::DOUBLE) FROM log").fetchnumpy().values()
        except duckdb.Error as error:
            raise self._error(str(error).splitlines()[0]) from error
        return np.asarray(np.ma.filled(result, np.nan), np.float64)

    def _with_usual_signs(self) -> str:
        """SQL reads -x^2 as (-x)^2, which would turn a cost into a gain. As -1*x^2 it means what people mean."""
        source = self.text.encode()
        tokens = duckdb.tokenize(self.text)
        stops = [start for start, _ in tokens[1:]] + [len(source)]
        words = [source[start:stop].decode().strip() for (start, _), stop in zip(tokens, stops, strict=False)]
        if any(kind.name == "comment" for _, kind in tokens):
            raise self._error("-- and /* start comments. For two minus signs, write - -")
        for position, word in enumerate(words):
            before = words[position - 1].lower() if position else "("
            follows_a_value = before not in ("case", "when", "then", "else", "and", "or", "not", "between") and (
                before == ")" or (position > 0 and tokens[position - 1][1] != duckdb.token_type.operator)
            )
            if word != "-" or follows_a_value:
                continue
            if before not in ("/", "//", "%", "^", "**"):
                words[position] = "-1 *"
            elif {"^", "**"} & set(words[position:]):
                raise self._error(f"put the negative term after {before} in parentheses")
        return " ".join(words)

    def _names(self) -> Iterator[str]:
        [(text,)] = self.connection.execute("SELECT json_serialize_sql(?)", [f"SELECT ({self.sql})"]).fetchall()
        parsed = json.loads(text)
        if parsed["error"]:
            raise self._error(f"{parsed['error_message'].splitlines()[0]}. Put odd column names in double quotes")
        try:
            duckdb.SQLExpression(self.sql)
        except duckdb.Error as error:
            raise self._error("it must be one expression") from error
        for node in _nodes(parsed["statements"]):
            if node["class"] not in _ALLOWED:
                raise self._error(f"it may only compute from the columns of one row, so no {node['class'].lower()}")
            if node["class"] == "FUNCTION" and node["function_name"].lower() not in _FUNCTIONS:
                raise self._error(str(unknown("function", node["function_name"], sorted(_FUNCTIONS))).rstrip("."))
            if node["class"] == "COLUMN_REF":
                if len(node["column_names"]) > 1:
                    raise self._error(f'write "{".".join(node["column_names"])}" in double quotes')
                yield node["column_names"][0]

    def _error(self, cause: str) -> InputError:
        return InputError(f"The formula {self.text!r} cannot be used: {cause}.")


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(branch)
