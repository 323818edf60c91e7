"""The expressions of a hook. All of one is computed, and `select` picks among its branches."""

import ast
from collections.abc import Sequence

from neutrino_lab.probes import verifier
from neutrino_lab.probes.frontend import helpers
from neutrino_lab.probes.frontend.arithmetic import Arithmetic, literal
from neutrino_lab.probes.frontend.constants import exact_integer
from neutrino_lab.probes.frontend.scope import Scope
from neutrino_lab.probes.ir import TRUE, Value
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import Refusal

_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"},
    **{ast.Div: "div", ast.FloorDiv: "floordiv", ast.Mod: "rem"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "shr"},
}
_RELATIONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


class Expressions:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._syntax, self._emit = scope, scope.syntax, scope.emit
        self._arithmetic = Arithmetic(scope.emit)

    def compile(self, node: ast.expr) -> Value:
        with self._syntax.blaming(node):
            return self._compile(node)

    def condition(self, node: ast.expr) -> Value:
        return self._emit.cast(self.compile(node), Type.PRED)

    def narrowed(self, node: ast.expr, name: str, kind: Type) -> Value:
        """The value to put into the register or field `name`."""
        value = self.compile(node)
        with self._syntax.blaming(node):
            verifier.check_narrowing(value.type, name, kind)
        return self._emit.cast(value, kind)

    def _compile(self, node: ast.expr) -> Value:
        scope, arithmetic = self._scope, self._arithmetic
        if (integer := exact_integer(node)) is not None:
            return literal(integer)
        match node:
            case ast.Constant(bool(value) | float(value)):
                return literal(value)
            case ast.Name(name) if name in scope.registers or name in scope.variables:
                return self._variable(name)
            case _ if helper := self._syntax.helper(node):
                return helpers.use_helper(scope, helper, None)
            case ast.Name(name):
                raise verifier.never_set(name, [*scope.registers, *scope.variables])
            case ast.Call(function, args, []):
                return self._call(function, args)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                operands = self.compile(left), self.compile(right)
                return arithmetic.binary(_OPERATORS[type(operator)], *operands)
            case ast.UnaryOp(ast.Not(), operand):
                return self._emit.negate(self.condition(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return arithmetic.negative(self.compile(operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return arithmetic.inverted(self.compile(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return arithmetic.number(self.compile(operand))
            case ast.Compare(_, relations) if all(type(each) in _RELATIONS for each in relations):
                return self._chain(node)
            case ast.BoolOp(operator, operands_):
                return self._short_circuit(isinstance(operator, ast.And), operands_)
            case ast.IfExp(test, chosen, otherwise):
                holds = self.condition(test)
                first = self._only_if(holds, chosen)
                return arithmetic.choose(
                    holds, first, self._only_if(self._emit.negate(holds), otherwise)
                )
        raise Refusal(
            "A probe cannot compute this.",
            "Use numbers, variables, nl helpers, comparisons and + - * / // % & | ^ ~ << >>.",
        )

    def _variable(self, name: str) -> Value:
        scope = self._scope
        if name in scope.unset:
            raise verifier.never_set(name)
        if register := scope.registers.get(name):
            # A copy, so that the value outlives a later assignment to the register.
            return self._emit.op("mov", register.type, register)
        if value := scope.variables[name]:
            return value
        raise Refusal(f"Only some branches set '{name}'.", "Give it a value before the 'if'.")

    def _call(self, function: ast.expr, args: Sequence[ast.expr]) -> Value:
        helper, name = self._syntax.helper(function), ast.unparse(function)
        if not helper and name not in helpers.BUILTINS:
            raise Refusal(
                f"A probe cannot call '{name}' here.",
                "An expression can call nl helpers, abs, min and max. Record values with save.",
            )
        values = [self.compile(arg) for arg in args]
        if helper:
            return helpers.use_helper(self._scope, helper, values)
        return helpers.call_builtin(self._scope, name, values)

    def _chain(self, node: ast.Compare) -> Value:
        holds: Value = TRUE
        left = self.compile(node.left)
        for relation, operand in zip(node.ops, node.comparators, strict=True):
            right = self._only_if(holds, operand)
            link = self._arithmetic.compare(_RELATIONS[type(relation)], left, right)
            holds, left = self._emit.both(holds, link), right
        return holds

    def _short_circuit(self, is_and: bool, operands: Sequence[ast.expr]) -> Value:
        emit, result = self._emit, self.compile(operands[0])
        for operand in operands[1:]:
            is_true = emit.cast(result, Type.PRED)
            goes_on = is_true if is_and else emit.negate(is_true)
            following = self._only_if(goes_on, operand)
            if result.type is following.type is Type.PRED:
                result = (emit.both if is_and else emit.either)(result, following)
            else:
                result = self._arithmetic.choose(goes_on, following, result)
        return result

    def _only_if(self, condition: Value, node: ast.expr) -> Value:
        with self._scope.only_if(condition):
            return self.compile(node)
