"""Row-wise arithmetic on columns. It is held as a tree of plain values, so it can run no code."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from expfam._types import Floats
from expfam.core.parameters import listed

# A column's name, a number, or an operation followed by its operands.
Tree: TypeAlias = "str | float | tuple[Tree, ...]"

FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "I": np.positive,
}
OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
}
SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
AS_FACTOR, AS_OFFSET = "C", "offset"  # which can only be the outermost operation
LONGEST = 500  # characters, which keeps a tree far from Python's limit on recursion


@dataclass(frozen=True, repr=False)
class Expression:
    """Such as log(x), I(x**2) or C(group)."""

    text: str = field(compare=False)
    tree: Tree

    def __post_init__(self) -> None:
        if not (isinstance(self.text, str) and self.columns):
            raise ValueError(f"{self.text} names no column")

    def __repr__(self) -> str:
        return self.text

    @property
    def is_factor(self) -> bool:
        """Whether it is C() of a column."""
        tree = self.tree
        return isinstance(tree, tuple) and tree[0] == AS_FACTOR and isinstance(tree[-1], str)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Those that it reads. Finding them checks the tree, which may have come from a file."""
        tree = self.tree[-1] if isinstance(self.tree, tuple) and self.is_factor else self.tree
        return tuple(dict.fromkeys(_columns_in(tree)))

    def evaluate(self, column: Callable[[str], Floats]) -> Floats:
        """Its value in each row."""
        with np.errstate(all="ignore"):
            return np.asarray(_value_of(self.tree, column))


# What a term multiplies: an expression, or else the name of a column.
Variable: TypeAlias = Hashable


def columns_of(variable: Variable) -> tuple[Hashable, ...]:
    """Those that a variable reads."""
    return variable.columns if isinstance(variable, Expression) else (variable,)


def name_of(variable: Variable) -> Hashable:
    """By which users know it."""
    return variable.text if isinstance(variable, Expression) else variable


def is_declared_factor(variable: Variable) -> bool:
    """Whether it is one whatever its column holds."""
    return isinstance(variable, Expression) and variable.is_factor


def _operation_of(tree: tuple[Tree, ...]) -> np.ufunc:
    name, *operands = tree
    known = FUNCTIONS if len(operands) == 1 else OPERATORS if len(operands) == 2 else {}
    if not isinstance(name, str) or name not in known:
        raise ValueError(
            f"A formula cannot call {name!r} so. It has C() of a column, offset(), and "
            f"{listed(FUNCTIONS)} of one argument. Make anything else a column of the data."
        )
    return known[name]


def _columns_in(tree: Tree) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif not isinstance(tree, float):
        _operation_of(tree)
        for operand in tree[1:]:
            yield from _columns_in(operand)


def _value_of(tree: Tree, column: Callable[[str], Floats]) -> Floats | float:
    if not isinstance(tree, tuple):
        return column(tree) if isinstance(tree, str) else tree
    value: Floats = _operation_of(tree)(*(_value_of(operand, column) for operand in tree[1:]))
    return value


def parsed(text: str) -> Tree:
    """Python's parser reads the text, and nothing runs it. A name in backticks is a column."""
    if len(text) > LONGEST:
        raise ValueError(f"One term of a formula can have at most {LONGEST} characters")
    quoted: dict[str, str] = {}

    def placeholder(match: re.Match[str]) -> str:
        name = f"_quoted_{len(quoted)}_"
        quoted[name] = match[1]
        return name

    refusal = ValueError(
        f"A formula cannot hold {text}. Within a function it has columns, numbers and "
        f"{listed(OPERATORS)}. Make anything else a column of the data."
    )

    def dotted(node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):  # as in R's Solar.R
            return f"{dotted(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            raise refusal
        return quoted.get(node.id, node.id)

    def tree_of(node: ast.expr) -> Tree:
        match node:
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.Attribute(value=ast.Name(id="np" | "numpy" | "math"), attr="pi"):
                return np.pi
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return "*", -1.0, tree_of(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in SIGNS:
                return SIGNS[type(op)], tree_of(left), tree_of(right)
            case ast.Call(func=function, args=arguments, keywords=[]):
                name = re.sub(r"^(np|numpy)\.", "", dotted(function))
                return AS_FACTOR if name == "factor" else name, *map(tree_of, arguments)
        return dotted(node)

    try:
        # In R a caret is a power.
        source = re.sub("`([^`]*)`", placeholder, text).replace("^", "**")
        return tree_of(ast.parse(source.strip(), mode="eval").body)
    except (SyntaxError, OverflowError, MemoryError, RecursionError):
        raise refusal from None
