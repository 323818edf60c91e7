"""Which registers a probe may borrow at each instruction, and what it must wait for first.

A register is free if its value is dead and no instruction in flight can still use it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from neutrino_lab.engine.sass import encoding, liveness
from neutrino_lab.engine.sass.disassembly import Line
from neutrino_lab.engine.sass.encoding import (
    BARRIER_STALL,
    BARRIERS,
    NO_BARRIER,
    READ_BARRIER,
    STALL,
    WAITS,
    WRITE_BARRIER,
)
from neutrino_lab.engine.sass.usage import FILES, GENERAL, PREDICATES, REGISTER, STORES, bit

_SLOW = re.compile(r"LD$|LDG|LDL|ATOM$|ATOMG|TEX|TLD|SULD")
#: These set a predicate late. If a later one of their queue has a barrier, they may have none.
_SETS_PREDICATE_LATE = ("SHFL", "MATCH", "ATOM", "ATOMG", "SYNCS")
_PAIR = re.compile(r"\b(R)(\d+)\.64")
_IN_ORDER = ("LDS", "LDSM")
#: These have no barrier. On any architecture, they are done after this many cycles.
_PRODUCTS, _PRODUCT_CYCLES = ("HMMA", "IMMA"), 80
_STACK_POINTER = bit("R", encoding.STACK_POINTER)
_ASSERTION = "__assertfail"
_SYSTEM_CALLS = {_ASSERTION, "vprintf", "malloc", "free"}
#: What those can read: their arguments and the return address.
_SYSTEM_CALL_READS = sum(bit("R", number) for number in (*range(16), 20, 21))
# What is in flight is one number, with a row of bits for each barrier and one for what has none.
_ROW_BITS, _BORROWABLE = FILES["UR"], GENERAL | PREDICATES
_UNCOVERED, _WHOLE_ROW = BARRIERS, (1 << _ROW_BITS) - 1
_EVERY_ROW = sum(1 << row * _ROW_BITS for row in range(BARRIERS + 1))
#: The bit of RZ marks a barrier that a load from device memory holds.
_LOADING = bit("R", encoding.ZERO_REGISTER)


class Hazards:
    """Ask what is `free`, `borrow` some of it, and then take the `code`."""

    def __init__(
        self,
        lines: Sequence[Line],
        jump_tables: Mapping[int, Sequence[int]],
        callees: set[str],
        registers: int,
    ) -> None:
        """`callees` are the functions in other sections that it can call. It has `registers`."""
        self._own = (1 << registers) - 1 | PREDICATES | _LOADING
        self._lines, self.has_returning_calls = lines, bool(callees - {_ASSERTION})
        self._call_reads = GENERAL if callees - _SYSTEM_CALLS else _SYSTEM_CALL_READS
        self._edges = liveness.successors(lines, jump_tables)
        uses = [0] * BARRIERS
        for line in lines:
            if (barrier := WRITE_BARRIER.get(line.bits)) != NO_BARRIER:
                uses[barrier] += len(lines) if _SLOW.match(line.opcode) else 1
        self._by_use = sorted(range(BARRIERS), key=uses.__getitem__)
        self._spare, self._borrowed = self._by_use[0], 0
        self._code = [self._with_write_barrier(line) for line in lines]

        waited = [_rows(WAITS.get(bits)) for bits in self._code]
        ended = [rows | _overwritten(line) for line, rows in zip(lines, waited, strict=True)]
        self._started = [self._starts(*each) for each in zip(lines, self._code, strict=True)]
        for index, results in _covered_results(lines):
            ended[index] |= results << _UNCOVERED * _ROW_BITS
            self._started[index] |= results << WRITE_BARRIER.get(lines[index].bits) * _ROW_BITS
        arriving = liveness.spread(self._edges, self._started, ended)
        self._in_flight = [each & ~rows for each, rows in zip(arriving, waited, strict=True)]
        for index, registers in _recent_products(lines, self._edges):
            self._in_flight[index] |= registers << _UNCOVERED * _ROW_BITS

    def free(self, index: int, *, across: bool) -> int:
        """The registers and predicates to borrow before an instruction, or `across` it."""
        line, live = self._lines[index], self._live[index]
        live &= ~line.usage.sets if not line.guard else -1
        needed = (live | self._reads(line)) & self._written[index] | line.usage.writes * across
        return self.free_at_exit(index) & ~(needed & self._own)

    def free_at_exit(self, index: int) -> int:
        """The same for the lanes that leave at an `EXIT`."""
        rows = self._rows_at(index, after=False)
        return _BORROWABLE & ~(rows[_UNCOVERED] | self._loading(rows) | _STACK_POINTER)

    def spillable(self, index: int) -> int:
        """The registers that can be put aside around an instruction, after waiting for them."""
        usage, uncovered = self._lines[index].usage, self._rows_at(index, after=False)[_UNCOVERED]
        has_stack = (
            index
            and self._lines[0].usage.sets & _STACK_POINTER
            and not usage.writes & _STACK_POINTER
        )
        needed = usage.reads | usage.writes | uncovered | _STACK_POINTER
        return GENERAL & ~needed if has_stack else 0

    @property
    def has_fixed_stack(self) -> bool:
        """Whether the stack pointer is set first, and then left alone."""
        moves = [n for n, line in enumerate(self._lines) if line.usage.writes & _STACK_POINTER]
        return moves == [0] and not self.has_returning_calls

    def unchanged(self, index: int) -> int:
        return GENERAL & ~self._lines[index].usage.writes

    def busy(self, index: int) -> int:
        """Borrowing any of these takes a wait."""
        return liveness.union(self._rows_at(index, after=False))

    def unfinished(self, index: int) -> int:
        """The results of any file that may still be on their way when this instruction starts."""
        return self._unused_results[index] & ~_awaited(self._lines[index])

    def borrow(self, index: int, registers: int) -> int:
        """Returns the barriers to wait for."""
        rows = self._rows_at(index, after=False)
        self._borrowed |= registers
        return sum(1 << barrier for barrier in range(BARRIERS) if rows[barrier] & registers)

    def code(self) -> list[int]:
        """The kernel, with a barrier on each access whose operands a probe borrows."""
        return [
            encoding.with_stall(READ_BARRIER.set(bits, self._spare), BARRIER_STALL)
            if _lacks_read_barrier(line, bits) and line.usage.reads & self._borrowed
            else bits
            for line, bits in zip(self._lines, self._code, strict=True)
        ]

    def quiet_barrier(self, index: int, *, after: bool) -> int:
        """A barrier for the probe's own use, on which it would not also wait for a load."""
        rows = self._rows_at(index, after=after)
        return min(self._by_use, key=lambda barrier: rows[barrier] & _LOADING)

    def predicate_barriers(self, index: int, *, after: bool) -> int:
        """The barriers to wait for before the predicates are saved."""
        rows = self._rows_at(index, after=after)
        return sum(1 << barrier for barrier in range(BARRIERS) if rows[barrier] & PREDICATES)

    @cached_property
    def _live(self) -> list[int]:
        return liveness.live_after(self._lines, self._edges, list(map(self._reads, self._lines)))

    @cached_property
    def _unused_results(self) -> list[int]:
        results = [
            line.usage.writes * (line.usage.is_late or WRITE_BARRIER.get(line.bits) != NO_BARRIER)
            for line in self._lines
        ]
        return liveness.spread(self._edges, results, list(map(_awaited, self._lines)))

    @cached_property
    def _written(self) -> list[int]:
        """What some path has written so far. A guarded write leaves a register live before it."""
        writes = [line.usage.writes | _BORROWABLE * _calls_out(line) for line in self._lines]
        return liveness.spread(self._edges, writes, [0] * len(writes))

    def _reads(self, line: Line) -> int:
        return line.usage.reads | self._call_reads * _calls_out(line)

    def _rows_at(self, index: int, *, after: bool) -> list[int]:
        state = self._in_flight[index] | self._started[index] * after
        return [state >> row * _ROW_BITS & self._own for row in range(BARRIERS + 1)]

    def _loading(self, rows: Sequence[int]) -> int:
        return liveness.union([row for row in rows if row & _LOADING])

    def _with_write_barrier(self, line: Line) -> int:
        is_late = line.opcode in _SETS_PREDICATE_LATE and line.usage.writes & PREDICATES
        if is_late and WRITE_BARRIER.get(line.bits) == NO_BARRIER and line.guard != "!PT":
            return encoding.with_stall(WRITE_BARRIER.set(line.bits, self._spare), BARRIER_STALL)
        return line.bits

    def _starts(self, line: Line, bits: int) -> int:
        written, read = WRITE_BARRIER.get(bits), READ_BARRIER.get(bits)
        if (not line.usage.is_late or line.opcode in _PRODUCTS) and written == read == NO_BARRIER:
            return 0
        read = self._spare if _lacks_read_barrier(line, bits) else read
        read = min(written if read == NO_BARRIER else read, _UNCOVERED)
        is_loading = bool(_SLOW.match(line.opcode)) and written != NO_BARRIER
        results = line.usage.writes & _BORROWABLE | _LOADING * is_loading
        return (
            results << min(written, _UNCOVERED) * _ROW_BITS
            | (line.usage.reads & GENERAL) << read * _ROW_BITS
        )


def _covered_results(lines: Sequence[Line]) -> Iterator[tuple[int, int]]:
    """Loads of shared memory return in order, so only the last of a run needs a barrier."""
    waiting = dict.fromkeys(_IN_ORDER, 0)
    for index, line in enumerate(lines):
        if line.opcode in liveness.JUMPS:
            waiting = dict.fromkeys(_IN_ORDER, 0)
        elif line.opcode in waiting and WRITE_BARRIER.get(line.bits) == NO_BARRIER:
            waiting[line.opcode] |= line.usage.sets
        elif line.opcode in waiting and not line.guard:
            yield index, waiting[line.opcode]
            waiting[line.opcode] = 0


def _recent_products(lines: Sequence[Line], edges: liveness.Edges) -> Iterator[tuple[int, int]]:
    """The instructions that can come while a tensor core still uses these registers."""
    for first, product in enumerate(lines):
        if product.opcode in _PRODUCTS:
            registers, ages = (product.usage.reads | product.usage.writes) & GENERAL, {first: 0}
            pending = [first]
            while pending:
                age = ages[index := pending.pop()] + STALL.get(lines[index].bits)
                for each in (
                    each for each in edges[index] if age < ages.get(each, _PRODUCT_CYCLES)
                ):
                    ages[each] = age
                    pending.append(each)
            yield from ((index, registers) for index in ages)


def _lacks_read_barrier(line: Line, bits: int) -> bool:
    """ptxas gives an access none unless something soon overwrites its operands."""
    is_access = line.opcode in STORES or bool(_SLOW.match(line.opcode))
    has_operands = line.usage.reads & GENERAL and line.guard != "!PT"
    return bool(is_access and has_operands and READ_BARRIER.get(bits) == NO_BARRIER)


def _overwritten(line: Line) -> int:
    """ptxas has made sure that nothing is in flight on what a quick instruction overwrites."""
    return 0 if line.guard or line.usage.is_late else (line.usage.sets & _BORROWABLE) * _EVERY_ROW


def _awaited(line: Line) -> int:
    """The registers that must be ready for it. Of a vector, only the first is certain."""
    named = liveness.union(bit(*each) for each in REGISTER.findall(line.text))
    addresses = liveness.union(bit(*each) << 1 for each in _PAIR.findall(line.text))
    return line.usage.reads & (named | addresses) | line.usage.sets * (not line.usage.is_late)


def _calls_out(line: Line) -> bool:
    return line.mnemonic.startswith("CALL.ABS")


def _rows(barriers: int) -> int:
    return sum(_WHOLE_ROW << row * _ROW_BITS for row in range(BARRIERS) if barriers >> row & 1)
