"""The statements of a hook. An `if` becomes guards on what has an effect, and never a branch."""

import ast
from collections.abc import Mapping, Sequence

from neutrino_lab.probes import verifier
from neutrino_lab.probes.frontend.arithmetic import Arithmetic
from neutrino_lab.probes.frontend.expressions import Expressions
from neutrino_lab.probes.frontend.maps import DeclaredMap
from neutrino_lab.probes.frontend.scope import Scope
from neutrino_lab.probes.ir import FALSE, Const, Op, Save, Value
from neutrino_lab.probes.source import Refusal


def compile_body(
    scope: Scope, body: Sequence[ast.stmt], maps: Mapping[str, DeclaredMap]
) -> tuple[Op | Save, ...]:
    _Statements(scope, maps).compile(body)
    return scope.emit.hook_body()


class _Statements:
    def __init__(self, scope: Scope, maps: Mapping[str, DeclaredMap]) -> None:
        self._scope, self._maps = scope, maps
        self._syntax, self._emit, self._expressions = scope.syntax, scope.emit, Expressions(scope)

    def compile(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            with self._syntax.blaming(node):
                self._compile(node)

    def _compile(self, node: ast.stmt) -> None:
        scope = self._scope
        match node:
            case ast.Assign([target], value):
                self._assign(target, value)
            case ast.AugAssign(target, operator, value):
                self._assign(target, ast.copy_location(ast.BinOp(target, operator, value), node))
            case ast.If():
                self._branch(node)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as target, "save"), args, [])):
                self._save(target, args)
            case ast.Expr(ast.Call(function, [], [])) if self._syntax.helper(function) == "wait":
                verifier.check_wait(scope.positions, scope.before)
                self._emit.effect("wait", guard=scope.guard)
            case ast.Pass() | ast.Global() | ast.Expr(ast.Constant()):
                pass
            case ast.For() | ast.While():
                raise verifier.control_flow("a loop", "Write out each step.")
            case ast.Return() | ast.Raise() | ast.Assert():
                keyword = type(node).__name__.lower()
                raise verifier.control_flow(f"'{keyword}'", "Put the rest under an 'if'.")
            case _:
                raise Refusal(
                    "A probe cannot hold this statement.",
                    "Use 'name = value', 'if', 'some_map.save(value, ...)' and 'nl.wait()'.",
                )

    def _assign(self, target: ast.expr, node: ast.expr) -> None:
        scope = self._scope
        with self._syntax.blaming(target):
            if isinstance(target, ast.Attribute) and self._syntax.helper(target):
                raise verifier.foreign_write(ast.unparse(target))
            if isinstance(target, ast.Subscript):
                raise Refusal("A probe may not write to memory.", "Record values with save.")
            if not isinstance(target, ast.Name) or target.id in self._maps:
                raise Refusal("A probe cannot assign to this.", "Assign to one variable.")
        if register := scope.registers.get(target.id):
            value = self._expressions.narrowed(node, target.id, register.type)
            self._emit.assign(register, value, scope.guard)
        else:
            scope.variables[target.id] = self._expressions.compile(node)

    def _branch(self, node: ast.If) -> None:
        holds, outer = self._expressions.condition(node.test), self._scope.variables
        chosen = self._arm(holds, node.body, outer)
        otherwise = self._arm(self._emit.negate(holds), node.orelse, outer)
        self._scope.variables = merged = dict.fromkeys([*chosen, *otherwise])
        for name in merged:
            if (first := chosen.get(name)) and (second := otherwise.get(name)):
                merged[name] = Arithmetic(self._emit).choose(holds, first, second)

    def _arm(
        self, condition: Value, body: Sequence[ast.stmt], variables: Mapping[str, Value | None]
    ) -> Mapping[str, Value | None]:
        """Returns the variables as the arm leaves them."""
        self._scope.variables = dict(variables)
        with self._scope.only_if(condition):
            self.compile(body)
        return self._scope.variables

    def _save(self, target: ast.Name, args: Sequence[ast.expr]) -> None:
        with self._syntax.blaming(target):
            verifier.check_map(target.id, self._maps)
        schema, counts = self._maps[target.id]
        given = [field for field in schema.fields if field.name not in counts]
        verifier.check_save(schema.name, given, len(args))
        values = {
            field: self._expressions.narrowed(arg, field.name, field.type)
            for field, arg in zip(given, args, strict=True)
        }
        record = tuple(values.get(field, Const(1, field.type)) for field in schema.fields)
        if self._scope.guard != FALSE:
            self._emit.nodes.append(Save(schema.name, record, self._scope.guard))
