"""The arithmetic of a derived channel, such as `(PZ1 - tailwater) / (level - tailwater)`.

The text is parsed into a tree, and each node must be one of the few kinds below. Nothing is executed.
"""

import ast
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from edge_runtime.readings import Values

MAX_LENGTH = 2000  # characters
MAX_PARTS = 200  # names, numbers and operations, which also bounds the depth

type _Term = Callable[[Mapping[str, Values]], Values]
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "min": np.minimum,
    "max": np.maximum,
    "hypot": np.hypot,
}
_PROFILE_CALL = re.compile(
    r"""\s*(largest_displacement|largest_shear_strain)\((?:(\w+)|'(.+)'|"(.+)")\)\s*"""
)
_ALLOWED = (
    "a formula may hold numbers, channels, + - * / **, brackets, abs(x), sqrt(x), min(x, y), max(x, y) and "
    "hypot(x, y), or be largest_displacement(PROFILE) or largest_shear_strain(PROFILE); "
    "put a channel's name in quotes if it has spaces or signs"
)


class Formula:
    """A parsed formula. `inputs` holds the channels that it names. Raises ValueError if `text` is invalid."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"`formula` may have {MAX_LENGTH:,} characters at most")
        try:
            tree = ast.parse(text.replace("\n", " ").strip(), mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise ValueError(f"`formula` cannot be read: {_ALLOWED}") from None
        if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > MAX_PARTS:
            raise ValueError(f"`formula` may have {MAX_PARTS} names, numbers and operations at most")
        self.inputs: set[str] = set()
        self._term = self._compile_node(tree)
        if not self.inputs:
            raise ValueError("`formula` names no channel")

    def evaluate_inputs(self, inputs: Mapping[str, Values]) -> Values:
        """Evaluate the formula elementwise on `inputs`, by channel name.

        Where it is undefined, as after a division by zero, the result is NaN or infinite.
        """
        with np.errstate(all="ignore"):
            return self._term(inputs)

    def _compile_node(self, node: ast.expr) -> _Term:
        match node:
            case ast.Name(id=name) | ast.Constant(value=str(name)):
                self.inputs.add(name)
                return lambda inputs: inputs[name]
            case ast.Constant(value=int(number) | float(number)) if not isinstance(number, bool):
                constant = np.array(float(str(number)))  # too large an integer becomes infinite
                return lambda _: constant
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._compile_call(_OPERATORS[type(op)], [operand])
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._compile_call(_OPERATORS[type(op)], [left, right])
            case ast.Call(ast.Name(id=name), [_, *more] as arguments, []) if name in _FUNCTIONS:
                if bool(more) == (_FUNCTIONS[name].nin == 2):
                    return self._compile_call(_FUNCTIONS[name], arguments)
        raise ValueError(f"`formula` has {ast.unparse(node)[:60]!r}, but {_ALLOWED}")

    def _compile_call(self, function: np.ufunc, arguments: list[ast.expr]) -> _Term:
        terms = [self._compile_node(argument) for argument in arguments]
        if len(terms) == 1:
            return lambda inputs: np.asarray(function(terms[0](inputs)))
        return lambda inputs: reduce(function, [term(inputs) for term in terms])


class ProfileCall(NamedTuple):
    """A formula that is one `function` of a whole `profile`. `profiles.ProfileFormula` evaluates it."""

    function: str
    profile: str


@lru_cache(maxsize=1024)
def parse_formula(text: str) -> Formula | ProfileCall:
    """Parse a channel's `formula`. Raises ValueError if `text` is invalid."""
    if len(text) <= MAX_LENGTH and (match := _PROFILE_CALL.fullmatch(text)):
        return ProfileCall(match[1], match[2] or match[3] or match[4])
    return Formula(text)
