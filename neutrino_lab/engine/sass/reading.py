"""Read the kernel's registers into the IR."""

from neutrino_lab.engine.ptx.dataflow import Dataflow
from neutrino_lab.engine.ptx.operands import OperandReader
from neutrino_lab.engine.sass.lifting import Condition, Skeleton, Sum, Term
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Reg, Value, wrap
from neutrino_lab.probes.schema import Type
from neutrino_lab.ptx_syntax import Name

#: Before a register's name, this means the value that it had before the instruction.
EARLIER = "earlier "


def word(emit: Builder, register: str) -> Value:
    """A predicate, such as `P0` or `!P0`, gives 1 or 0."""
    return emit.op("mov", Type.U32, Reg(register, Type.U32, "kernel"))


def join(emit: Builder, low: Value, high: Value) -> Value:
    return emit.op("ptx", Type.U64, low, high, text="mov.b64 {d}, {{{0}, {1}}}")


class RegisterReader(OperandReader):
    """What differs between similar sites is a `site_constant`, so that they share their code."""

    def __init__(self, emit: Builder, flow: Dataflow, skeleton: Skeleton, prefix: str = "") -> None:
        super().__init__(emit, flow, skeleton.module, {})
        self._sources, self._prefix = skeleton.sources, prefix
        self._bases: dict[tuple[tuple[Term, ...], Type], Value] = {}
        #: The 64-bit addresses that are another value plus a constant.
        self.sums: dict[Value, tuple[Value, int]] = {}

    def name(self, name: Name) -> Value:
        emit, source = self._emit, self._sources[name.text]
        if isinstance(source, Condition):
            return emit.negate(self._holds(source)) if name.negated else self._holds(source)
        if isinstance(source, Sum):
            return (
                emit.binary("and", self._sum(source), ~source.low_bits)
                if source.low_bits
                else self._sum(source)
            )
        skipped = emit.binary(
            "and", emit.cast(self._sum(source.source), Type.U32), source.source.low_bits
        )
        copied = emit.binary("sub", u32(source.source.low_bits + 1), skipped)
        return emit.select(self._holds(source.condition), copied, 0)

    def _holds(self, condition: Condition) -> Value:
        emit, tests = self._emit, []
        for predicate in condition.predicates:
            if predicate.lstrip("!") == "PT":
                tests.append(TRUE if predicate == "PT" else emit.negate(TRUE))
                continue
            if not predicate.lstrip("!")[1:].isdigit():
                raise InstrumentError(
                    f"A site depends on the uniform predicate {predicate}, which a probe cannot "
                    "read. Build the kernel with its PTX."
                )
            tests.append(emit.binary("ne", self._word(predicate), 0))
        return emit.both(*tests)

    def _sum(self, source: Sum) -> Value:
        emit, kind = self._emit, Type(f"u{source.bits}")
        if (key := (source.terms, kind)) not in self._bases:
            terms = [
                emit.binary("mul", emit.cast(self._term(each), kind), each.scale)
                for each in source.terms
            ]
            self._bases[key] = emit.add(wrap(0, kind), *terms)
        base = self._bases[key]
        if source.offset is None:
            return base
        total = emit.add(
            base, emit.cast(emit.cast(emit.site_constant(source.offset), Type.S32), kind)
        )
        if kind is Type.U64:
            self.sums[total] = base, source.offset
        return total

    def _term(self, term: Term) -> Value:
        file, _, number = term.register.rpartition("R")
        if number == "Z":
            return u32(0)
        low = self._word(term.register)
        return (
            join(self._emit, low, self._word(f"{file}R{int(number) + 1}")) if term.is_pair else low
        )

    def _word(self, register: str) -> Value:
        return word(self._emit, self._prefix + register)
