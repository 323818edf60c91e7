"""Turn a kernel's registers into the inputs of hooks."""

from collections.abc import Callable, Iterator, Sequence

from neutrino_lab.engine.amd.instructions import Transfer, transfer
from neutrino_lab.engine.amd.listing import Instruction, registers
from neutrino_lab.engine.amd.wave import WaveBuilder
from neutrino_lab.engine.ptx.inputs import Inputs
from neutrino_lab.engine.ptx.instructions import Access
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import u32
from neutrino_lab.probes.ir import TRUE, Value, wrap
from neutrino_lab.probes.schema import Type

# Fields of a buffer's descriptor. Scratch memory is swizzled, and adds each lane's number.
_BASE_MASK, _STRIDE_MASK = (1 << 48) - 1, (1 << 14) - 1
_SWIZZLES, _ADDS_LANE = 1 << 31, 1 << 23
_TESTED = {"scc": ["scc"], "vcc": ["vcc_lo", "vcc_hi"], "exec": ["exec_lo", "exec_hi"]}


class InputReader:
    """`read` gives registers as they were before the instruction."""

    def __init__(
        self, emit: WaveBuilder, instruction: Instruction, read: Callable[[Sequence[str]], Value]
    ) -> None:
        self._emit, self._instruction, self._read = emit, instruction, read

    def inputs(self, access: Access | None) -> Iterator[Inputs]:
        """Some LDS instructions make two accesses. A guard leaves out EXEC."""
        found = transfer(self._instruction)
        if not (access and found):
            predicate = self._is_taken()
            yield Inputs({ir.PREDICATE: predicate}, predicate)
            return
        for part in range(len(found.offsets)):
            address, guard, nbytes = self._access(found, part, access)
            values = {ir.ADDRESS: address, ir.BYTES: nbytes, ir.KIND: u32(access.kind)}
            values |= {ir.ROWS: u32(1), ir.PITCH: wrap(0, Type.U64), ir.PREDICATE: guard}
            operands = self._operands(found, part, address)
            yield Inputs(values | dict(zip((ir.OUT, *ir.OPERANDS), operands, strict=False)), guard)

    def _is_taken(self) -> Value:
        condition = self._instruction.mnemonic.removeprefix("s_cbranch_")
        for name, words in _TESTED.items():
            if condition.startswith(name):
                is_zero = condition.removeprefix(name) in ("0", "z")
                return self._emit.binary("eq" if is_zero else "ne", self._read(words), 0)
        return TRUE

    def _operands(self, found: Transfer, part: int, address: Value) -> list[Value]:
        """In the order of the PTX counterpart."""
        if found.opcode == "cp":
            return [self._lds_address(found), address, wrap(found.nbytes, Type.U64)]
        results = [self._data(found, self._emit.kernel, names) for names in found.results[part:]]
        values = [self._data(found, self._read, names) for names in found.values[part:]]
        return [*results[:1], address, *values[:1]]

    def _data(
        self, found: Transfer, read: Callable[[Sequence[str]], Value], names: list[str]
    ) -> Value:
        emit, value = self._emit, read(names[: 2 if found.nbytes == 8 else 1])
        if found.nbytes < 4:
            value = emit.binary("shr", value, 16 * self._instruction.mnemonic.endswith("_hi"))
            value = emit.binary("and", value, (1 << 8 * found.nbytes) - 1)
        return emit.cast(value, Type.U64)

    def _access(self, found: Transfer, part: int, access: Access) -> tuple[Value, Value, Value]:
        """Each lane's address, whether it is accessed, and its bytes."""
        emit, nbytes = self._emit, u32(found.nbytes)
        offset = emit.site_constant(found.offsets[part])
        if found.opcode == "cp" and access.space == "shared":
            return self._lds_address(found), TRUE, nbytes
        if found.family == "buffer":
            return self._buffer_access(found, offset)
        terms = [self._operand(each) for each in found.address if each != "off"]
        if found.family in ("ds", "scratch"):
            return emit.cast(emit.add(offset, *terms), Type.U64), TRUE, nbytes
        signed = emit.cast(emit.cast(offset, Type.S32), Type.U64)
        address = emit.add(signed, *(emit.cast(term, Type.U64) for term in terms))
        if not access.is_generic:
            return address, TRUE, nbytes
        # The hardware tells the spaces apart before it adds the offset.
        is_shared = emit.op("is_shared", Type.PRED, terms[0])
        if access.space == "shared":
            return emit.binary("and", address, (1 << 32) - 1), is_shared, nbytes
        is_private = emit.op("is_private", Type.PRED, terms[0])
        return address, emit.negate(emit.either(is_shared, is_private)), nbytes

    def _lds_address(self, found: Transfer) -> Value:
        """Where a load into LDS puts each lane's word."""
        emit, start = self._emit, self._emit.binary("and", self._read(["m0"]), 0x3FFFC)
        own = emit.binary("mul", emit.op("lane", Type.U32), 4)
        return emit.cast(emit.add(start, emit.site_constant(found.offsets[0]), own), Type.U64)

    def _buffer_access(self, found: Transfer, offset: Value) -> tuple[Value, Value, Value]:
        """Words outside the buffer are not accessed. That is how Triton masks lanes."""
        emit, modifiers = self._emit, self._instruction.modifiers
        vector, descriptor, scalar = found.address
        low, high, size, flags = (self._read([name]) for name in registers(descriptor))
        if "offen" in modifiers:
            offset = emit.add(offset, self._read(registers(vector)[-1:]))
        start = emit.add(emit.cast(offset, Type.U64), emit.cast(self._operand(scalar), Type.U64))
        address = emit.add(emit.binary("and", emit.join([low, high]), _BASE_MASK), start)

        limit = emit.cast(size, Type.U64)
        room = emit.cast(emit.binary("sub", limit, emit.binary("min", start, limit)), Type.U32)
        if "idxen" in modifiers:
            index = self._read(registers(vector)[:1])
            stride = emit.binary("and", emit.binary("shr", high, 16), _STRIDE_MASK)
            address = emit.op("offset", Type.U64, address, index, stride)
            in_record = emit.select(emit.binary("lt", index, size), found.nbytes, 0)
            room = emit.select(emit.binary("ne", stride, 0), in_record, room)
        nbytes: Value = u32(found.nbytes)
        is_inside = emit.binary("ge", room, nbytes)
        if found.nbytes > 4 and found.opcode in ("ld", "st"):
            nbytes = emit.binary("min", emit.binary("and", room, -4), nbytes)
            is_inside = emit.binary("ne", nbytes, 0)
        scratch = emit.binary("and", high, _SWIZZLES), emit.binary("and", flags, _ADDS_LANE)
        is_global = emit.binary("eq", emit.binary("or", *scratch), 0)
        return address, emit.both(is_inside, is_global), nbytes

    def _operand(self, text: str) -> Value:
        if names := registers(text):
            return self._read(names)
        try:
            return self._emit.site_constant(int(text, 0))
        except ValueError:
            raise InstrumentError(
                f"Line {self._instruction.line} has an address with '{text}' in it, which a probe "
                "cannot read. Use a register or a number there."
            ) from None
