"""The expressions of a hook."""

import ast
from collections.abc import Mapping

from neutrino_lab.probes import ir, tracepoints
from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.frontend.syntax import Syntax
from neutrino_lab.probes.ir import Reg, Value, wrap
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import suggest

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_READINGS = {
    "clock": ("clock", Type.U64),
    "time": ("time", Type.U64),
    "cuid": ("sm", Type.U32),
    "smid": ("sm", Type.U32),
}
_INPUTS = {reg.name: reg for reg in (ir.ADDRESS, ir.BYTES, ir.KIND, ir.SITE)}


class Expressions:
    def __init__(
        self,
        syntax: Syntax,
        emit: Builder,
        positions: tuple[str, ...],
        registers: Mapping[str, Reg],
    ) -> None:
        self.syntax, self.emit, self.registers = syntax, emit, registers
        self.variables: dict[str, Value] = {}
        self._positions = positions

    def compile_as(self, node: ast.expr, kind: Type) -> Value:
        return self.emit.cast(self.compile(node), kind)

    def compile(self, node: ast.expr) -> Value:
        called = node.func if isinstance(node, ast.Call) and not node.args else node
        if helper := self.syntax.helper(called):
            return self._helper(node, helper)
        match node:
            case ast.Constant(int(value)):
                return wrap(value, Type.U64)
            case ast.Name(name) if name in self.registers:
                # A copy, so that the value outlives a later assignment to the register.
                return self.emit.op("mov", self.registers[name].type, self.registers[name])
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name):
                remedy = suggest(name, [*self.registers, *self.variables])
                raise self.syntax.error(node, f"'{name}' has not been set.", remedy)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                operands = (self.compile_as(operand, Type.U64) for operand in (left, right))
                return self.emit.binary(_OPERATORS[type(operator)], *operands)
        remedy = "Use integers, registers, nl helpers, +, - and *."
        raise self.syntax.error(node, "A probe cannot compute this.", remedy)

    def _helper(self, node: ast.expr, name: str) -> Value:
        if name in _READINGS:
            return self.emit.op(*_READINGS[name])
        if name == "elapsed":
            return self.emit.op("elapsed", Type.U64, self.emit.op("clock", Type.U64))
        if name not in _INPUTS:
            remedy = suggest(name, [*_READINGS, *_INPUTS, "elapsed"])
            raise self.syntax.error(node, f"There is no nl.{name}.", remedy)
        if tracepoints.KERNEL in self._positions:
            message = f"nl.{name} does not exist at kernel entry or exit."
            raise self.syntax.error(node, message, "Keep it in a register from another probe.")
        return _INPUTS[name]
