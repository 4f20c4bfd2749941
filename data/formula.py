"""Formulas over columns: SQL expressions that can compute, row by row, and do nothing else."""

import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from leadline.data.episodes import ages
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
    "lag",
}
_LIKE = {"~~", "!~~", "~~*", "!~~*"}
_BLANK_TESTS = {"OPERATOR_IS_NULL": "COMPARE_EQUAL", "OPERATOR_IS_NOT_NULL": "COMPARE_NOTEQUAL"}
MAX_LAG = 50

Node = dict[str, Any]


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


class Input(NamedTuple):
    """What a formula reads: a column, `lag` rows back, as numbers or as text."""

    column: str
    lag: int = 0
    text: bool = False


class Formula:
    """`text` is a column's bare name, or an expression in which odd names stand in double quotes."""

    def __init__(self, text: str, columns: Sequence[str]) -> None:
        self.text, self._known = text, columns
        self.connection = connect(enable_external_access=False)
        self.inputs: list[Input] = []
        self._guarded: set[str] = set()
        self._bare: set[str] = set()
        is_bare_name = plain(text) in map(plain, columns)
        parsed = self._parse(quoted(text) if is_bare_name else self._with_usual_signs())
        selected = parsed["statements"][0]["node"]["select_list"]
        self.tree = selected[0] = self._resolve(selected[0])
        """DuckDB's syntax tree, in which the column `v3` stands for `inputs[3]`."""
        [(query,)] = self.connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(parsed)]).fetchall()
        self.sql = query.removeprefix("SELECT ")

    @property
    def lag(self) -> int:
        """The most rows that it looks back."""
        return max((each.lag for each in self.inputs), default=0)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(each.column for each in self.inputs))

    @property
    def required(self) -> list[str]:
        """The columns in which a missing number is not provided for, by `coalesce` or by `IS NULL`."""
        return [name for name in self.columns if name in self._bare - self._guarded]

    def __call__(
        self,
        numbers: Mapping[str, Array],
        rows: int,
        ends: Array | None = None,
        texts: Mapping[str, Array] | None = None,
    ) -> Array:
        """The result for each row, or NaN where it is undefined.

        `ends` marks each episode's last row, for `lag`. `texts` are spelt as `plain` leaves them, and '' if blank.
        """
        if self.lag and ends is None:
            raise self.error("lag needs the earlier rows of an episode, and here steps are scored one at a time")
        named = {}
        for position, (column, lag, is_text) in enumerate(self.inputs):
            if is_text and texts is None:
                raise self.error(f"{column!r} holds numbers, not text")
            values = texts[column] if is_text and texts else np.ascontiguousarray(numbers[column], np.float64)
            if lag and ends is not None:
                values = values[np.arange(rows) - np.minimum(ages(ends), lag)]
            named[f"v{position}"] = values
        self.connection.register("log", {"row": np.zeros(rows), **named})
        try:
            (result,) = self.connection.sql(f"SELECT try(({self.sql})::DOUBLE) FROM log").fetchnumpy().values()
        except duckdb.Error as error:
            raise self.error(str(error).splitlines()[0]) from error
        return np.asarray(np.ma.filled(result, np.nan), np.float64)

    def _with_usual_signs(self) -> str:
        """SQL reads -x^2 as (-x)^2, which would turn a cost into a gain. As -1*x^2 it means what people mean."""
        source = self.text.encode()
        tokens = duckdb.tokenize(self.text)
        stops = [start for start, _ in tokens[1:]] + [len(source)]
        words = [source[start:stop].decode().strip() for (start, _), stop in zip(tokens, stops, strict=False)]
        if any(kind.name == "comment" for _, kind in tokens):
            raise self.error("-- and /* start comments. For two minus signs, write - -")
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
                raise self.error(f"put the negative term after {before} in parentheses")
        return " ".join(words)

    def _parse(self, sql: str) -> Node:
        [(text,)] = self.connection.execute("SELECT json_serialize_sql(?)", [f"SELECT ({sql})"]).fetchall()
        parsed: Node = json.loads(text)
        if parsed["error"]:
            raise self.error(f"{parsed['error_message'].splitlines()[0]}. Put odd column names in double quotes")
        try:
            duckdb.SQLExpression(sql)
        except duckdb.Error as error:
            raise self.error("it must be one expression") from error
        for node in _nodes(parsed["statements"]):
            if node["class"] not in _ALLOWED | {"TYPE"}:
                raise self.error(f"it may only compute from columns and their lags, so no {node['class'].lower()}")
            if node["class"] == "FUNCTION" and node["function_name"].lower() not in _FUNCTIONS | _LIKE:
                raise self.error(str(unknown("function", node["function_name"], sorted(_FUNCTIONS))).rstrip("."))
        return parsed

    def _resolve(self, node: Node, as_text: bool = False, guarded: bool = False) -> Node:
        """Put inputs in place of columns and lags. A column is text where it is compared with text."""
        if node["class"] == "COLUMN_REF" or _is_lag(node):
            return self._input(node, as_text, guarded)
        parts = operands(node)
        if node["type"] in _BLANK_TESTS and parts[0]["class"] == "COLUMN_REF":
            self._guarded.add(self._column(parts[0]))
            blank = {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": {"kind": "STRING", "text": ""}}
            left = self._resolve(parts[0], as_text=True)
            return {"class": "COMPARISON", "type": _BLANK_TESTS[node["type"]], "left": left, "right": blank}
        words = [part["literal"] for part in parts if part.get("literal", {}).get("kind") == "STRING"]
        for word in words:
            word["text"] = plain(word["text"])
        for part in parts:
            has_default = node["type"] == "OPERATOR_COALESCE" and part is not parts[-1]
            resolved = dict(self._resolve(part, as_text=bool(words), guarded=guarded or has_default))
            part.clear()
            part.update(resolved)
        return node

    def _input(self, node: Node, as_text: bool, guarded: bool) -> Node:
        lag = 0
        if _is_lag(node):
            parts = operands(node)
            count = parts[1].get("literal", {}).get("text", "") if len(parts) == 2 else "1"
            if len(parts) not in (1, 2) or parts[0]["class"] != "COLUMN_REF" or not count.isdigit():
                raise self.error("write lag(COLUMN), or lag(COLUMN, ROWS) with a whole number of rows")
            node, lag = parts[0], int(count)
            if not 1 <= lag <= MAX_LAG:
                raise self.error(f"lag looks back 1 to {MAX_LAG} rows, not {lag}")
        wanted = Input(self._column(node), lag, as_text)
        if wanted not in self.inputs:
            self.inputs.append(wanted)
        if not (as_text or guarded):
            self._bare.add(wanted.column)
        return node | {"column_names": [f"v{self.inputs.index(wanted)}"]}

    def _column(self, node: Node) -> str:
        if len(node["column_names"]) > 1:
            raise self.error(f'write "{".".join(node["column_names"])}" in double quotes')
        return self._known[find(node["column_names"][0], self._known)]

    def error(self, cause: str) -> InputError:
        return InputError(f"The formula {self.text!r} cannot be used: {cause}.")


def operands(node: Node) -> list[Node]:
    """The expressions directly within one, in the order in which they are written."""
    return [part for branch in node.values() for part in _outermost(branch) if part["class"] != "TYPE"]


def _is_lag(node: Node) -> bool:
    return bool(node["class"] == "FUNCTION" and node["function_name"].lower() == "lag")


def _outermost(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
        return
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _outermost(branch)


def _nodes(tree: Any) -> Iterator[Node]:
    for node in _outermost(tree):
        yield node
        yield from _nodes(list(node.values()))
