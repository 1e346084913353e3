"""A mypy plugin that infers each argument of a numpy call once, instead of once for each overload.

numpy's operators have up to 60 overloads, and mypy infers the arguments again in the context of each, so that its time
grows exponentially with the depth of a formula. An array's type does not depend on that context. Every call is still
checked against numpy's own stubs.
"""

from collections.abc import Callable, Iterable, Iterator

from mypy import nodes
from mypy.plugin import FunctionSigContext, MethodSigContext, Plugin
from mypy.types import CallableType

_PREFIXES = (
    "numpy.",
    "builtins.float.__",
    "builtins.int.__",
)  # `2 * array` tries the operator of `int` first
# The type of any other expression, such as a lambda or an empty list, depends on the parameter that receives it.
_CONTEXT_FREE = (
    nodes.CallExpr,
    nodes.ComparisonExpr,
    nodes.IndexExpr,
    nodes.ListComprehension,
    nodes.OpExpr,
    nodes.UnaryExpr,
)

type SignatureHook = Callable[[FunctionSigContext | MethodSigContext], CallableType]


class NumpyPlugin(Plugin):
    """Attaches a new hook to each call of a function or method of numpy."""

    def get_function_signature_hook(self, fullname: str) -> SignatureHook | None:
        return _create_hook() if fullname.startswith(_PREFIXES) else None

    get_method_signature_hook = get_function_signature_hook


def _create_hook() -> SignatureHook:
    """Return the hook of one call. mypy invokes it for each overload, before it checks any of them."""
    inferred: set[nodes.Expression] = set()

    def fix_argument_types(context: FunctionSigContext | MethodSigContext) -> CallableType:
        overrides = context.api.expr_checker.type_overrides  # not public: constraints.txt pins mypy
        for arguments in context.args:
            for operand in _iter_operands(arguments):
                if operand not in inferred:
                    inferred.add(operand)
                    overrides.pop(operand, None)  # mypy checks a loop's body again with other types
                    overrides[operand] = context.api.get_expression_type(operand)
        return context.default_signature

    return fix_argument_types


def _iter_operands(expressions: Iterable[nodes.Expression]) -> Iterator[nodes.Expression]:
    for expression in expressions:
        if isinstance(expression, _CONTEXT_FREE):
            yield expression
        elif isinstance(expression, nodes.ListExpr | nodes.TupleExpr):
            yield from _iter_operands(expression.items)


def plugin(_version: str) -> type[Plugin]:
    """Return the plugin's class. This is mypy's entry point."""
    return NumpyPlugin
