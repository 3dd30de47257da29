"""A tool is not sandboxed, so this one reads its argument itself, and never hands it to `eval`."""

import ast
import operator
from collections.abc import Callable

OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def value_of(node: ast.expr) -> float:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -value_of(operand)
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            return OPERATORS[type(sign)](value_of(left), value_of(right))
    raise ValueError("use only numbers, brackets and + - * /")


def calculator(expression: str) -> float:
    """Works out an expression such as 12 * 34."""
    return value_of(ast.parse(expression.strip(), mode="eval").body)
