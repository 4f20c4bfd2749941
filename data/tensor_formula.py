"""Formulas over tensors, so that a model can compute a reward or a limit exactly instead of learning it."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leadline.data.formula import Formula, Node, operands

Key = str | tuple[str, int]
"""A column, or a column and how many rows back."""
Values = Mapping[Any, Tensor]
# Computes one node from the inputs and from a zero of their type and device.
Part = Callable[[Sequence[Tensor], Tensor], Tensor]


def _round(x: Tensor, digits: Tensor | None = None) -> Tensor:
    """Halves go away from zero, as in SQL."""
    unit = 1 if digits is None else 10**digits
    return torch.sign(x) * torch.floor((x * unit).abs() + 0.5) / unit


def _root(x: Tensor, power: float) -> Tensor:
    """A root's slope at 0 is infinite, and would spoil every gradient that it met."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x) ** power)


def _all(*tests: Tensor) -> Tensor:
    return reduce(torch.logical_and, tests)


def _any(*tests: Tensor) -> Tensor:
    return reduce(torch.logical_or, tests)


def _case(*parts: Tensor) -> Tensor:
    result = parts[-1]
    for position in range(len(parts) - 3, -1, -2):
        result = torch.where(parts[position] != 0, parts[position + 1], result)
    return result


_SAME_NAME = ("abs", "sign", "exp", "log10", "log2", "floor", "ceil", "trunc", "atan2", "pow")
_TRIGONOMETRY = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in (*_SAME_NAME, *_TRIGONOMETRY)},
    **dict.fromkeys(("^", "**", "power"), torch.pow),
    **dict.fromkeys(("/", "//"), operator.truediv),  # DuckDB's // rounds only whole-number types.
    **dict.fromkeys(("%", "mod"), torch.fmod),
    **dict.fromkeys(("if", "CASE_EXPR"), _case),
    **dict.fromkeys(("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM"), operator.eq),
    **dict.fromkeys(("COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM"), operator.ne),
    "+": lambda *terms: reduce(operator.add, terms),
    "-": lambda x, y=None: -x if y is None else x - y,
    "*": operator.mul,
    "fmod": torch.remainder,
    "ln": torch.log,
    "ceiling": torch.ceil,
    "radians": torch.deg2rad,
    "degrees": torch.rad2deg,
    "round": _round,
    "sqrt": lambda x: _root(x, 1 / 2),
    "cbrt": lambda x: torch.sign(x) * _root(x.abs(), 1 / 3),
    "least": lambda *terms: reduce(torch.minimum, terms),
    "greatest": lambda *terms: reduce(torch.maximum, terms),
    "COMPARE_LESSTHAN": operator.lt,
    "COMPARE_LESSTHANOREQUALTO": operator.le,
    "COMPARE_GREATERTHAN": operator.gt,
    "COMPARE_GREATERTHANOREQUALTO": operator.ge,
    "COMPARE_BETWEEN": lambda x, low, high: (x >= low) & (x <= high),
    "COMPARE_IN": lambda x, *options: _any(*(x == option for option in options)),
    "COMPARE_NOT_IN": lambda x, *options: _all(*(x != option for option in options)),
    "CONJUNCTION_AND": _all,
    "CONJUNCTION_OR": _any,
    "OPERATOR_NOT": torch.logical_not,
    "OPERATOR_COALESCE": lambda *terms: reduce(lambda x, y: torch.where(x.isnan(), y, x), terms),
    "CAST_BOOLEAN": lambda x: x != 0,
    "CAST_DOUBLE": operator.pos,
    **dict.fromkeys(("CAST_INTEGER", "CAST_BIGINT"), torch.round),
}
# From the two sides of a comparison, or from the margins of the conditions within, to a margin.
_COMPARISON_MARGINS: dict[str, Callable[..., Tensor]] = {
    "COMPARE_LESSTHAN": lambda x, y: y - x,
    "COMPARE_LESSTHANOREQUALTO": lambda x, y: y - x,
    "COMPARE_GREATERTHAN": operator.sub,
    "COMPARE_GREATERTHANOREQUALTO": operator.sub,
    "COMPARE_BETWEEN": lambda x, low, high: torch.minimum(x - low, high - x),
}
_LOGIC_MARGINS: dict[str, Callable[..., Tensor]] = {
    "CONJUNCTION_AND": _OPERATIONS["least"],
    "CONJUNCTION_OR": _OPERATIONS["greatest"],
    "OPERATOR_NOT": operator.neg,
}


class TensorFormula:
    """Raises `InputError` if the formula names a column outside `columns`, or reads text."""

    def __init__(self, text: str, columns: Sequence[str]) -> None:
        formula = Formula(text, columns)
        if words := [each.column for each in formula.inputs if each.text]:
            raise formula.error(f"it reads {words[0]!r} as text, which a model does not predict")
        formula(dict.fromkeys(columns, np.ones(1)), 1, np.ones(1, bool))  # DuckDB checks types and arguments.
        self.text, self.lag = text, formula.lag
        self.inputs: list[Key] = [(each.column, each.lag) if each.lag else each.column for each in formula.inputs]
        """The keys that a call needs: a name from `columns`, or (name, k) for that column k rows back."""
        self.columns = formula.columns
        self.is_condition = _kind(formula.tree).startswith(("COMPARE", "CONJUNCTION", "OPERATOR_NOT"))
        self._value, self._margin = _value(formula.tree, formula), _margin(formula.tree, formula)

    def __call__(self, values: Values) -> Tensor:
        """The result, with 1 and 0 for true and false. `values` are floats in the user's units, and broadcast."""
        return self._run(self._value, values)

    def margin(self, values: Values) -> Tensor:
        """How far a condition is from turning false: positive where it holds, and negative where it does not.

        It is in the units of what is compared, and 0 on the boundary. A test with no distance, such as =, gives ±1.
        """
        return self._run(self._margin, values)

    def _run(self, part: Part, values: Values) -> Tensor:
        inputs = [values[key] for key in self.inputs]
        like = inputs[0] if inputs else next(iter(values.values()))
        result = part(inputs, like.new_zeros(()))
        return result if inputs else result.expand_as(like)


def _kind(node: Node) -> str:
    if node["class"] == "CAST":
        return f"CAST_{node['type_expr']['type_name'].upper()}"
    return str(node["function_name"].lower() if node["class"] == "FUNCTION" else node["type"])


def _applying(operation: Callable[..., Tensor], parts: Sequence[Part]) -> Part:
    return lambda inputs, zero: operation(*[part(inputs, zero) for part in parts]).to(zero.dtype)


def _value(node: Node, formula: Formula) -> Part:
    kind = _kind(node)
    if kind == "COLUMN_REF":
        position = int(node["column_names"][0].removeprefix("v"))
        return lambda inputs, zero: inputs[position]
    if kind in ("VALUE_CONSTANT", "pi"):
        number = math.pi if kind == "pi" else _number(node["literal"], formula)
        return lambda inputs, zero: zero + number
    if kind not in _OPERATIONS:
        raise formula.error(f"a model cannot compute {kind.lower().replace('_', ' ')}")
    return _applying(_OPERATIONS[kind], [_value(part, formula) for part in operands(node)])


def _number(literal: Node, formula: Formula) -> float:
    if literal["kind"] == "STRING":
        raise formula.error("it holds text, which a model does not predict")
    words = {"true": 1.0, "false": 0.0, "": math.nan}
    return words[literal["text"]] if literal["text"] in words else float(literal["text"])


def _margin(node: Node, formula: Formula) -> Part:
    kind = _kind(node)
    if kind in _LOGIC_MARGINS:
        return _applying(_LOGIC_MARGINS[kind], [_margin(part, formula) for part in operands(node)])
    if kind in _COMPARISON_MARGINS:
        return _applying(_COMPARISON_MARGINS[kind], [_value(part, formula) for part in operands(node)])
    return _applying(lambda x: torch.where(x != 0, 1.0, -1.0), [_value(node, formula)])
