"""Decode machine code with nvdisasm."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice

from neutrino_lab.engine.sass.usage import Usage, split_operands, usage
from neutrino_lab.engine.tools import Process
from neutrino_lab.errors import InstrumentError

INSTRUCTION_BYTES = 16
_LINE = re.compile(
    r"^\s*/\*([0-9a-f]{4,})\*/\s+(?:@(!?U?P\w+)\s+)?([A-Z][\w.]*)\s*(.*?)\s*;", re.MULTILINE
)
_TARGET = re.compile(r"(?:^|[ ,])(0x[0-9a-f]+)$")
_RELATIVE = ("BRA", "BSSY", "CALL.REL", "RET.REL", "WARPSYNC.COLLECTIVE")


@dataclass(frozen=True, eq=False)
class Line:
    """One instruction. `guard` is such as `!P0`, or empty."""

    address: int
    bits: int
    guard: str
    mnemonic: str
    arguments: str

    @cached_property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]

    @cached_property
    def modifiers(self) -> list[str]:
        return self.mnemonic.split(".")[1:]

    @cached_property
    def operands(self) -> list[str]:
        return split_operands(self.arguments)

    @cached_property
    def usage(self) -> Usage:
        return usage(self.guard, self.mnemonic, self.arguments)

    @cached_property
    def target(self) -> int | None:
        """The address that a jump, a call or a convergence barrier names."""
        match = self.mnemonic.startswith(_RELATIVE) and _TARGET.search(self.arguments)
        return int(match[1], 16) if match else None

    @property
    def text(self) -> str:
        """Without the reuse flags, which only steer a cache."""
        guard = f"@{self.guard} " if self.guard else ""
        return f"{guard}{self.mnemonic} {self.arguments.replace('.reuse', '')}".rstrip()


def to_bytes(code: Sequence[int]) -> bytes:
    return b"".join(bits.to_bytes(INSTRUCTION_BYTES, "little") for bits in code)


def from_bytes(data: bytes) -> list[int]:
    starts = range(0, len(data), INSTRUCTION_BYTES)
    return [int.from_bytes(data[at : at + INSTRUCTION_BYTES], "little") for at in starts]


def disassemble(code: Sequence[int], capability: int) -> list[Line]:
    # It imports only on Linux, and the AMD route uses this module everywhere.
    from neutrino_lab.engine.sass.standby import pool

    # The variant with `a` has every instruction of its architecture.
    arch = f"SM{capability}{'a' if capability >= 90 else ''}"
    command = _program(), "--binary", arch, "--no-dataflow"
    found = _LINE.findall(pool.output(command, to_bytes(code)))
    if not found or len(found) != len(code):
        found = _decode_afresh(command, code)
    return [Line(int(at, 16), bits, *rest) for bits, (at, *rest) in zip(code, found, strict=True)]


def disassemble_each(codes: Sequence[Sequence[int]], capability: int) -> list[list[Line]]:
    """In one run of nvdisasm, which is slow to start."""
    lines = iter(disassemble([bits for code in codes for bits in code], capability))
    listings = (list(islice(lines, len(code))) for code in codes)
    return [[_moved_up(line, own[0].address) for line in own] for own in listings]


def _moved_up(line: Line, distance: int) -> Line:
    arguments = line.arguments
    if line.target is not None:
        arguments = hex(line.target - distance).join(arguments.rsplit(hex(line.target), 1))
    return replace(line, address=line.address - distance, arguments=arguments)


def _decode_afresh(command: Sequence[str], code: Sequence[int]) -> list[tuple[str, ...]]:
    """Only an ordinary run can blame the code, as one that waited may have been interrupted."""
    with tempfile.NamedTemporaryFile(prefix="neutrino-") as file:
        file.write(to_bytes(code))
        file.flush()
        with Process([*command, file.name]) as process:
            text, errors = process.communicate()
    found = _LINE.findall(text)
    if process.returncode or len(found) != len(code):
        said = " ".join(errors.split()[:40]) or f"{len(found)} of {len(code)} instructions"
        raise InstrumentError(
            f"nvdisasm cannot decode its machine code ({said}). If the code is sound, try: "
            "pip install --upgrade nvidia-cuda-nvdisasm"
        )
    return found


@cache
def _program() -> str:
    from cuda.pathfinder import find_nvidia_binary_utility

    if not (path := find_nvidia_binary_utility("nvdisasm")):
        raise InstrumentError(
            "It has only machine code, and nvdisasm is missing: pip install nvidia-cuda-nvdisasm"
        )
    return str(path)
