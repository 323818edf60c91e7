"""The statements of a hook."""

import ast
from collections.abc import Mapping, Sequence

from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.frontend.expressions import Expressions
from neutrino_lab.probes.frontend.syntax import Syntax
from neutrino_lab.probes.ir import Op, Rarely, Reg, Save
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.probes.source import suggest


def compile_body(
    syntax: Syntax,
    body: Sequence[ast.stmt],
    positions: tuple[str, ...],
    maps: Mapping[str, MapSchema],
    registers: Mapping[str, Reg],
) -> tuple[Op | Save, ...]:
    emit = Builder()
    _Statements(Expressions(syntax, emit, positions, registers), maps).compile(body)
    return tuple(node for node in emit.nodes if not isinstance(node, Rarely))


class _Statements:
    def __init__(self, expressions: Expressions, maps: Mapping[str, MapSchema]) -> None:
        self._expressions, self._maps = expressions, maps
        self._syntax, self._emit = expressions.syntax, expressions.emit

    def compile(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            match node:
                case ast.Assign([ast.Name(name)], value):
                    self._assign(name, value)
                case ast.AugAssign(ast.Name(name) as target, operator, value):
                    self._assign(name, ast.copy_location(ast.BinOp(target, operator, value), node))
                case ast.Expr(ast.Call(ast.Attribute(ast.Name() as target, "save")) as call):
                    self._save(target, call)
                case ast.Pass() | ast.Global() | ast.Expr(ast.Constant()):
                    pass
                case _:
                    raise self._syntax.error(
                        node,
                        "A probe cannot hold this statement.",
                        "Use assignments and calls of a map's save.",
                    )

    def _assign(self, name: str, node: ast.expr) -> None:
        expressions = self._expressions
        if register := expressions.registers.get(name):
            self._emit.assign(register, expressions.compile_as(node, register.type))
        else:
            expressions.variables[name] = expressions.compile(node)

    def _save(self, target: ast.Name, call: ast.Call) -> None:
        if target.id not in self._maps:
            message = f"There is no map '{target.id}'."
            raise self._syntax.error(target, message, suggest(target.id, self._maps))
        fields = self._maps[target.id].fields
        if len(call.args) != len(fields) or call.keywords:
            raise self._syntax.error(
                call,
                f"This save does not match the fields of '{target.id}'.",
                f"Give one value for each, in order: {', '.join(field.name for field in fields)}.",
            )
        values = map(self._expressions.compile_as, call.args, (field.type for field in fields))
        self._emit.nodes.append(Save(target.id, tuple(values)))
