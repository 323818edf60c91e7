"""One instruction while it is decoded."""

from collections.abc import Callable, Collection, Sequence

from neutrino_lab.engine.cpu.code import Action, Operation, Reader, Writer
from neutrino_lab.engine.cpu.faults import UnsupportedError
from neutrino_lab.engine.cpu.scope import Scope
from neutrino_lab.engine.cpu.values import DTYPES, Elementwise
from neutrino_lab.engine.cpu.wave import Lanes
from neutrino_lab.ptx_syntax import Instruction, Operand


class Site:
    """Decoders take the modifiers that they understand. Any that is left over is unsupported."""

    def __init__(self, instruction: Instruction, scope: Scope, targets: Sequence[int]) -> None:
        self.instruction, self.scope, self.targets = instruction, scope, targets
        self.opcode, self.operands = instruction.opcode, instruction.operands
        self.types = [modifier for modifier in instruction.modifiers if modifier in DTYPES]
        self.unused = [modifier for modifier in instruction.modifiers if modifier not in DTYPES]

    @property
    def type(self) -> str:
        if len(self.types) != 1:
            raise UnsupportedError
        return self.types[0]

    def type_among(self, allowed: Collection[str]) -> str:
        if self.type not in allowed:
            raise UnsupportedError
        return self.type

    def two_types(self) -> tuple[str, str]:
        if len(self.types) != 2:
            raise UnsupportedError
        return self.types[0], self.types[1]

    def flag(self, modifier: str) -> bool:
        return bool(self.option((modifier,)))

    def option(self, choices: Collection[str], default: str = "") -> str:
        for modifier in self.unused:
            if modifier in choices:
                self.unused.remove(modifier)
                return modifier
        return default

    def choice(self, choices: Collection[str]) -> str:
        if chosen := self.option(choices):
            return chosen
        raise UnsupportedError

    def ignore(self, *families: str) -> None:
        """Take modifiers that change nothing here. `L2` stands for `L2::128B` and its like."""
        self.unused = [name for name in self.unused if name.partition("::")[0] not in families]

    def expect_operands(self, *counts: int) -> None:
        if len(self.operands) not in counts:
            raise UnsupportedError(f"it has {len(self.operands)} operands")

    def operand(self, position: int) -> Operand:
        if position >= len(self.operands):
            raise UnsupportedError("it has too few operands")
        return self.operands[position]

    def reader(self, position: int, ptx_type: str) -> Reader:
        return self.scope.reader(self.operand(position), ptx_type)

    def writer(self, position: int, ptx_type: str) -> Writer:
        return self.scope.writer(self.operand(position), ptx_type)

    def elements(self, position: int, count: int | None = None) -> tuple[Operand, ...]:
        elements = self.scope.elements(self.operand(position))
        if count not in (None, len(elements)):
            raise UnsupportedError(f"operand {position + 1} should have {count} elements")
        return elements

    def readers(self, position: int, ptx_type: str, count: int) -> list[Reader]:
        return [self.scope.reader(item, ptx_type) for item in self.elements(position, count)]

    def writers(self, position: int, ptx_type: str, count: int) -> list[Writer]:
        return [self.scope.writer(item, ptx_type) for item in self.elements(position, count)]

    def results(self, *types: str) -> list[Writer]:
        """The writers of a first operand `d` or `d|p`."""
        pairs = zip(self.elements(0), types, strict=False)
        return [self.scope.writer(item, ptx_type) for item, ptx_type in pairs]

    def sources(self, *types: str) -> list[Reader]:
        """The readers of all operands after the first."""
        self.expect_operands(1 + len(types))
        return [self.reader(position, ptx_type) for position, ptx_type in enumerate(types, 1)]

    def compute(self, function: Elementwise, result: str, *sources: str) -> Action:
        """The action of `opcode d, a, b, ...` that sets d to `function(a, b, ...)`."""
        return assign(self.writer(0, result), function, self.sources(*sources))


Decoder = Callable[[Site], Operation]


def assign(write: Writer, function: Elementwise, reads: Sequence[Reader]) -> Action:
    def action(lanes: Lanes) -> None:
        wave = lanes.wave
        # It is faster to compute garbage in a few dead lanes than to pick out the live ones.
        if lanes.count == wave.live_count and 4 * lanes.count > wave.size:
            lanes = wave.everyone
        write(lanes, function(*[read(lanes) for read in reads]))

    return action
