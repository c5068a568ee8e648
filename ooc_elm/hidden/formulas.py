"""Activations and kernels typed as formulas: checked against a whitelist, run by numexpr."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ooc_elm.errors import OptionError
from ooc_elm.runtime.thread_limits import serial_numexpr

MAX_CHARACTERS = 1000
MAX_TERMS = 200
ACTIVATION_NAMES = ("x", "z")
KERNEL_NAMES = ("d", "d2", "dot", "gamma")
_FUNCTIONS = {
    **dict.fromkeys(("sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos"), 1),
    **dict.fromkeys(("arctan", "arcsinh", "exp", "expm1", "log", "log1p", "sqrt", "abs"), 1),
    "where": 3,
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


@dataclass(frozen=True)
class Formula:
    expression: str
    names: frozenset[str]
    has_jumps: bool

    def evaluate(self, out: np.ndarray, variables: dict[str, object]) -> None:
        with serial_numexpr() as numexpr:
            out[...] = numexpr.evaluate(self.expression, local_dict=variables, global_dict={})


class _Checker:
    """Rebuilds a syntax tree from allowed nodes only, with every number a float."""

    def __init__(self, allowed: tuple[str, ...]) -> None:
        self._allowed = allowed
        self.names: set[str] = set()
        self.has_jumps = False

    def number(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant(value=int() | float() as value) if math.isfinite(value):
                # Whole numbers would let 9**9**9 run for hours.
                return ast.Constant(float(value))
            case ast.Name(id=name) if name in _CONSTANTS:
                return ast.Constant(_CONSTANTS[name])
            case ast.Name(id=name) if name in self._allowed:
                self.names.add(name)
                return ast.Name(name)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return ast.UnaryOp(node.op, self.number(node.operand))
            case ast.BinOp() if isinstance(node.op, _ARITHMETIC):
                return ast.BinOp(self.number(node.left), node.op, self.number(node.right))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if _FUNCTIONS.get(
                name
            ) == len(args):
                first = self.condition(args[0]) if name == "where" else self.number(args[0])
                return ast.Call(ast.Name(name), [first, *map(self.number, args[1:])], [])
        raise ValueError(f"{ast.unparse(node)[:60]!r} is not allowed")

    def condition(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Compare(ops=[op], comparators=[right]) if isinstance(op, _COMPARISONS):
                self.has_jumps = True
                return ast.Compare(self.number(node.left), [op], [self.number(right)])
        raise ValueError("where() starts with one comparison")


@lru_cache(64)
def parse_formula(text: str, allowed: tuple[str, ...]) -> Formula:
    """Check a formula of the `allowed` variables, or raise `OptionError`."""
    checker = _Checker(allowed)
    try:
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it is longer than {MAX_CHARACTERS} characters")
        tree = ast.parse(text.strip(), mode="eval")
        if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > MAX_TERMS:
            raise ValueError(f"it has more than {MAX_TERMS} terms")
        expression = ast.unparse(checker.number(tree.body))
        if not checker.names - {"gamma"}:
            raise ValueError("it does not depend on the row")
        formula = Formula(expression, frozenset(checker.names), checker.has_jumps)
        formula.evaluate(np.empty(1), {name: np.full(1, 0.5) for name in allowed})
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as e:
        cause = e.msg if isinstance(e, SyntaxError) else e
        raise OptionError(
            f"{text[:80]!r} is neither a built-in name nor a usable formula: {cause}. A formula "
            f"may use {', '.join(allowed)}, numbers, + - * / ** and {', '.join(_FUNCTIONS)}."
        ) from None
    return formula
