"""Assemble a probed kernel that rounds as the original does and fits where the original fits."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.ptx.assembler import Assembler, Assembly, architecture
from neutrino_lab.engine.ptx.edits import Edits
from neutrino_lab.engine.ptx.planning import Geometry
from neutrino_lab.engine.ptx.rewriting import Excerpt, Rewritten, rewrite
from neutrino_lab.engine.ptx.rounding import rounds_alike
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.engine.tools import spare_cores
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes import Probe
from neutrino_lab.probes.ir import Save
from neutrino_lab.probes.tracepoints import KERNEL

MOST_REGISTERS = 255
#: Spilling this little costs less than losing resident blocks.
_TOLERABLE_SPILL_BYTES = 32
#: Up to this many registers, few blocks are lost at a time, and no spill is worth it.
FEW_REGISTERS, REGISTER_UNIT = 64, 8
#: The assembler takes whatever it is allowed, though a probe that only counts needs little.
_LIGHT_PROBE_REGISTERS = 2
_FEWEST_REGISTERS = 24


@dataclass(frozen=True)
class Target:
    """What a kernel is built for.

    With more than `resident_registers` registers, fewer blocks would be resident. With more than
    `launchable_registers`, the launch would fail. If it `is_all_resident`, blocks may wait for each
    other. What is flat extends only in x.
    """

    capability: int
    assemblers: tuple[Assembler, ...]
    whole_warps: bool
    resident_registers: int = MOST_REGISTERS
    launchable_registers: int = MOST_REGISTERS
    is_all_resident: bool = False
    has_flat_blocks: bool = False
    has_flat_grid: bool = False
    row_lanes: int = 32

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.whole_warps, self.has_flat_blocks, self.has_flat_grid, self.row_lanes)

    def most_registers(self, *, polls: bool) -> int:
        return (
            self.resident_registers if polls and self.is_all_resident else self.launchable_registers
        )


class Build(ExitStack):
    """Closing it stops the assemblers whose results were not needed."""

    def __init__(self, image: Image, code: Excerpt, probe: Probe, target: Target) -> None:
        super().__init__()
        self._image, self._code, self._probe, self._target = image, code, probe, target
        self._arch = architecture(code.module.target, target.capability)

    @cached_property
    def original(self) -> Cubin:
        return self._image.machine_code or self._with_lines

    def run(self, sources: SourceMap) -> tuple[Rewritten, Cubin]:
        """A cubin does not say whether it was built with fusion, so both ways are tried."""
        functions = [function.name for function in self._code.reach.functions]
        rewritten = self._rewrite(sources)
        lines = rewritten.contractible_lines
        if not lines:
            return rewritten, self._fit(rewritten, ())
        for options in (("-lineinfo",), ("-lineinfo", "--fmad=false")):
            probed = self._fit(rewritten, options)
            if rounds_alike(probed, self.original, lambda: self._with_lines, functions, lines):
                return rewritten, probed
        raise InstrumentError(
            "With a probe, the assembler would fuse other products and sums, which changes "
            "results. Write fma explicitly, or compile with fusion off."
        )

    def _rewrite(self, sources: SourceMap) -> Rewritten:
        """An original that has to be assembled is under way meanwhile."""
        target = self._target
        if not self._image.machine_code:
            _ = self._assembly_with_lines
        try:
            return rewrite(self._code, self._probe, sources, target.capability, target.geometry)
        finally:
            # Even after an error, so that it is the assembler that reports faulty PTX.
            _ = self.original

    @cached_property
    def _with_lines(self) -> Cubin:
        original = self._image.machine_code
        if original and self._image.is_from_machine_code:
            return original
        return Cubin(self._assembly_with_lines.result())

    @cached_property
    def _assembly_with_lines(self) -> Assembly:
        return self._start(self._code.edits(), ("-lineinfo",))

    def _fit(self, rewritten: Rewritten, options: tuple[str, ...]) -> Cubin:
        kernel, target, edits = self._code.kernel, self._target, rewritten.edits
        instructions = (
            each for function in self._code.reach.functions for each in function.instructions
        )
        if any(each.opcode == "setmaxnreg" for each in instructions):
            # Its warps trade registers in fixed amounts, and would hang if the total changed.
            registers = self.original.registers(kernel.name)
            probed = Cubin(self._start(edits, options, registers).result())
            if probed.registers(kernel.name) != registers:
                raise InstrumentError(
                    "It uses setmaxnreg, and the probe would change its count of registers. "
                    "Give it launch bounds that fix that count."
                )
            return probed

        # Each limit, with the spill that is still better than the next limit.
        resident, most = target.resident_registers, target.most_registers(polls=rewritten.polls)
        steps = range(resident, min(most, FEW_REGISTERS + 1), REGISTER_UNIT)
        limits = {most: 0, resident: _TOLERABLE_SPILL_BYTES}
        limits |= dict.fromkeys(steps, 0)
        frugal = self.original.registers(kernel.name) + _LIGHT_PROBE_REGISTERS
        if _is_light(self._probe) and _FEWEST_REGISTERS <= frugal < resident:
            limits[frugal] = 0
        started = (
            (self._start(edits, options, registers), spill)
            for registers, spill in sorted(limits.items())
        )
        for assembly, spill in list(started) if len(limits) <= spare_cores() else started:
            probed = Cubin(assembly.result())
            if probed.stack_bytes(kernel.name) <= self.original.stack_bytes(kernel.name) + spill:
                break
        return probed

    def _start(
        self, edits: Edits, options: tuple[str, ...], registers: int = MOST_REGISTERS
    ) -> Assembly:
        kernel = self._code.kernel
        if registers < MOST_REGISTERS and "maxnreg" not in kernel.directives:
            assert kernel.body_start
            edits = edits.copy()
            edits.insert(kernel.body_start - 1, [f".maxnreg {registers}"])
        ptx = edits.apply(keep_lines=True)
        return self.enter_context(Assembly(ptx, self._arch, self._target.assemblers, options))


def _is_light(probe: Probe) -> bool:
    """Whether it saves only at the kernel's entry and exit."""
    inner = (hook for hook in probe.hooks if hook.positions != (KERNEL,))
    return not any(isinstance(node, Save) for hook in inner for node in hook.body)
