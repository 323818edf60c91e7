"""Read and write the operands of a snippet: registers, helpers, special registers and numbers."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from neutrino_lab.probes import ir, verifier
from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.declarations import initial_value
from neutrino_lab.probes.ir import TRUE, Const, Reg, Value, wrap
from neutrino_lab.probes.safe_ptx import SPECIAL_REGISTERS
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import Refusal
from neutrino_lab.probes.toml_frontend.document import Text
from neutrino_lab.ptx_syntax import Immediate, Name, Operand

_HELPERS = {reg.name.upper(): reg for reg in (ir.ADDRESS, ir.BYTES, ir.OUT, *ir.OPERANDS)}
#: Special registers that the IR knows, so that fields get their units and their compact encoding.
_READINGS = {
    **dict.fromkeys(("%clock64", "%clock"), ("clock", Type.U64)),
    **dict.fromkeys(("%globaltimer", "%globaltimer_lo"), ("time", Type.U64)),
    "%smid": ("sm", Type.U32),
    "%laneid": ("lane", Type.U32),
}
_LOW_HALVES = ("%clock", "%globaltimer_lo")


class SharedRegisters:
    """The registers that all snippets see. Each becomes state when it is first used."""

    def __init__(self, probe: str, types: Mapping[str, Type]) -> None:
        self.types, self._probe = types, probe
        self.used: dict[str, Reg] = {}
        self.written: set[str] = set()
        self.first_reads: dict[str, tuple[Text, Name]] = {}

    def state(self, name: str) -> Reg:
        kind = Type.U32 if self.types[name] is Type.PRED else self.types[name]
        return self.used.setdefault(name, Reg(f"{self._probe}.{name}", kind, "state"))

    def check_all_set(self) -> None:
        for text, name in self.first_reads.values():
            with text.blaming(name.start, name.end):
                if name.text not in self.written:
                    raise verifier.never_set(name.text)


@dataclass
class _Register:
    type: Type
    is_shared: bool
    #: What it holds at this point of the snippet, once the snippet has used it.
    value: Value | None = None


class Operands:
    def __init__(
        self, text: Text, shared: SharedRegisters, positions: tuple[str, ...], before: bool
    ) -> None:
        self.emit = Builder()
        self._text, self._shared, self._positions, self._before = text, shared, positions, before
        self._registers = ChainMap({name: _Register(to, True) for name, to in shared.types.items()})

    @contextmanager
    def scope(self, registers: Mapping[str, Type]) -> Iterator[None]:
        own = {name: _Register(kind, False) for name, kind in registers.items()}
        self._registers = self._registers.new_child(own)
        yield
        self._registers = self._registers.parents

    def guard(self, name: Name | None) -> Value:
        return self.read(name, Type.PRED) if name else TRUE

    def read(self, operand: Operand, kind: Type, may_be_wider: bool = False) -> Value:
        """The operand's bits as `kind`. A helper fits any size, and a register only its own."""
        if isinstance(operand, Immediate):
            return self._immediate(operand, kind)
        value = self.read_as_declared(operand)
        assert isinstance(operand, Name)
        is_narrowed = may_be_wider and value.type.bits > kind.bits
        if (operand.text in self._registers or kind is Type.PRED) and not is_narrowed:
            self._check_size(operand, value.type, kind)
        return self.emit.reinterpret(value, kind)

    def read_as_declared(self, operand: Operand) -> Value:
        if isinstance(operand, Immediate):
            kind = Type.S64 if operand.value < 0 else Type.U64
            is_float = isinstance(operand.value, float)
            return self._immediate(operand, Type(f"f{operand.width or 64}") if is_float else kind)
        name = _plain_name(operand)
        with self._text.blaming(name.start, name.end):
            value = self._named(name)
            if name.negated:
                self._check_size(name, value.type, Type.PRED)
        return self.emit.negate(value) if name.negated else value

    def write(self, operand: Operand, value: Value, guard: Value) -> None:
        name, emit = _plain_name(operand), self.emit
        with self._text.blaming(name.start, name.end):
            if name.text not in self._registers or name.negated:
                raise verifier.foreign_write(name.text)
        register = self._registers[name.text]
        self._check_size(name, register.type, value.type)
        value = emit.reinterpret(value, register.type)
        if guard != TRUE:
            is_known = register.is_shared or register.value
            value = emit.select(guard, value, self._named(name) if is_known else 0)
        register.value = value
        if register.is_shared:
            state = self._shared.state(name.text)
            self._shared.written.add(name.text)
            emit.assign(state, emit.cast(value, state.type))

    def _named(self, name: Name) -> Value:
        emit, text = self.emit, name.text
        if register := self._registers.get(text):
            if register.is_shared and not register.value:
                state = self._shared.state(text)
                self._shared.first_reads.setdefault(text, (self._text, name))
                register.value = emit.cast(emit.op("mov", state.type, state), register.type)
            if not register.value:
                raise verifier.never_set(text)
            return register.value
        if text in _HELPERS:
            verifier.check_input(_HELPERS[text], text, self._positions, self._before)
            return _HELPERS[text]
        if text in _READINGS:
            reading = emit.op(*_READINGS[text])
            return emit.cast(reading, Type.U32) if text in _LOW_HALVES else reading
        if kind := SPECIAL_REGISTERS.get(text):
            return emit.op("ptx", kind, text=f"mov.{kind} {{d}}, {text}")
        raise Refusal(
            f"'{text}' is not a register of this probe.",
            "Declare it with .reg. Reach the kernel's values through ADDR, BYTES, OUT and IN1.",
        )

    def _immediate(self, number: Immediate, kind: Type) -> Value:
        if number.bits is not None and number.width == kind.bits:
            return self.emit.reinterpret(Const(number.bits, Type(f"u{kind.bits}")), kind)
        if kind.is_float or isinstance(number.value, float):
            return initial_value(number.value, kind)
        return wrap(number.value, kind)

    def _check_size(self, name: Name, held: Type, wanted: Type) -> None:
        with self._text.blaming(name.start, name.end):
            if held.bits != wanted.bits:
                raise Refusal(
                    f"'{name.text}' is {held}, and this instruction needs {wanted} here.",
                    "Convert it with cvt or setp, or declare it with that type.",
                )


def _plain_name(operand: Operand) -> Name:
    if not isinstance(operand, Name) or operand.offset:
        raise Refusal("A probe cannot use an operand of this kind here.", "Use one register.")
    return operand
