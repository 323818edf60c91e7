"""Splice a probe into one kernel of a cubin, and have nvdisasm check the result."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.ptx.building import Target
from neutrino_lab.engine.ptx.omissions import omissions
from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.engine.ptx.sites import SiteFinder
from neutrino_lab.engine.ptx.variables import SharedVariable
from neutrino_lab.engine.sass import elf_editing, encoding, lifting, linking
from neutrino_lab.engine.sass.disassembly import (
    INSTRUCTION_BYTES,
    Line,
    disassemble,
    from_bytes,
    to_bytes,
)
from neutrino_lab.engine.sass.fragments import Fragments
from neutrino_lab.engine.sass.hazards import Hazards
from neutrino_lab.engine.sass.rendering import render
from neutrino_lab.engine.sass.splicing import STATE, Piece, Splice, Trampoline
from neutrino_lab.engine.sass.templates import template
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes import Probe, ir, tracepoints
from neutrino_lab.probes.ir import Node
from neutrino_lab.probes.layout import MapLayout
from neutrino_lab.trace.metadata import Site

_HAS_OPERANDS = {
    "ld",
    "st",
    "atom",
    "red",
    tracepoints.GLOBAL,
    tracepoints.SHARED,
    tracepoints.ATOMIC,
}
_OPERANDS = {ir.OUT, *ir.OPERANDS}


@dataclass(frozen=True)
class Spliced:
    """`patch` is for `linking.link`. `original` and `assembly` list the code before and after."""

    patch: bytes
    original: str
    assembly: str
    registers: int
    sites: tuple[Site, ...]
    layouts: tuple[MapLayout, ...]
    variables: tuple[SharedVariable, ...]
    omissions: tuple[str, ...]
    regions: tuple[str, ...]
    polls: bool


def splice(cubin: Cubin, kernel: str, probe: Probe, target: Target, sources: SourceMap) -> Spliced:
    _check_probe(probe)
    arch = encoding.architecture(cubin.capability)
    lines = disassemble(from_bytes(cubin.section_data(f".text.{kernel}")), cubin.capability)
    skeleton = lifting.Skeleton(lines, elf_editing.jump_tables(cubin, kernel))
    functions = list(skeleton.module.functions.values())
    finder = SiteFinder(skeleton.module, probe, sources, decodes_descriptors=False)
    plans = [FunctionPlan(skeleton.module, each, finder, whole_warps=False) for each in functions]
    fragments = Fragments(skeleton, plans, probe, whole_warps=target.whole_warps)

    nbytes = fragments.lowering.argument_bytes
    start, offset = elf_editing.argument_place(cubin, kernel, nbytes)
    compiler = _Compiler(fragments, start + offset, cubin.capability, target)
    hazards = Hazards(lines, plans, at_sites=bool(fragments.stops), at_exit=bool(fragments.exit))
    result = Splice(
        arch, lines, hazards, cubin.registers(kernel), compiler.state, *compiler.pieces()
    )
    polls = any(plan.polls for plan in plans)
    _check_registers(
        result.registers, cubin.registers(kernel), target.most_registers(polls=polls), lines
    )
    checked = _check(result, cubin.capability)

    exits = [line.address for line in checked if line.opcode == "EXIT"]
    edits = (to_bytes(result.listing.code), result.registers, result.moved, exits)
    sites = [(site, plan.function) for plan in plans for site in plan.sites]
    notes = omissions(
        functions,
        probe,
        [site for site, _ in sites],
        finder.regions,
        decodes_descriptors=False,
        finder=finder,
    )
    return Spliced(
        elf_editing.describe(cubin, kernel, *edits, (offset, nbytes)),
        _listing(lines),
        _listing(checked),
        result.registers,
        tuple(
            finder.describe(
                site,
                kernel if function.is_entry else function.name,
                lines[site.first.line - 1].mnemonic,
            )
            for site, function in sites
        ),
        fragments.lowering.layouts(),
        linking.shared_variables(
            cubin, kernel, reads_constants=any("c[0x3]" in each.arguments for each in lines)
        ),
        notes
        + ("The functions that it calls in other sections are not probed.",)
        * bool(
            cubin.functions(kernels=False)
            and any(each.mnemonic.startswith("CALL.ABS") for each in lines)
        ),
        finder.regions,
        polls,
    )


class _Compiler:
    """Similar sites render to one text, which is compiled once."""

    def __init__(
        self, fragments: Fragments, argument: int, capability: int, target: Target
    ) -> None:
        self._fragments, self._argument = fragments, argument
        self._settings = capability, target.assemblers
        self.state: list[bool] = []
        self._state = {}
        for reg in fragments.state:
            first = len(self.state)
            self.state += [reg in fragments.fixed] * (reg.type.bits // 32)
            self._state[reg] = [f"{STATE}{word}" for word in range(first, len(self.state))]

    def pieces(self) -> tuple[tuple[Piece | None, Piece | None], dict[int, Trampoline]]:
        fragments, stops = self._fragments, self._fragments.stops
        codes: list[list[Node]] = [fragments.entry, fragments.exit]
        codes += [code for stop in stops.values() for code in (stop.before, stop.after)]
        rendered = [
            render(code, self._state, self._argument, exits=code is fragments.exit)
            if code
            else None
            for code in codes
        ]
        texts = list(dict.fromkeys(each.ptx for each in rendered if each))
        with ThreadPoolExecutor() as threads:
            compiled = dict(
                zip(
                    texts,
                    threads.map(lambda ptx: template(ptx, *self._settings), texts),
                    strict=True,
                )
            )
        entry, leave, *inner = (
            Piece(compiled[each.ptx], each.ports) if each else None for each in rendered
        )
        pairs = zip(stops.items(), inner[::2], inner[1::2], strict=True)
        return (entry, leave), {
            index: Trampoline(before, after, stop.needs_result)
            for (index, stop), before, after in pairs
        }


def _check_probe(probe: Probe) -> None:
    for hook in probe.hooks:
        for position in hook.positions:
            opcode = position.partition(".")[0]
            problem = None
            if position not in tracepoints.CLASSES and opcode not in lifting.OPCODES:
                problem = f"attaches to '{position}'"
            elif (read := hook.inputs & _OPERANDS) and opcode not in _HAS_OPERANDS:
                problem = f"reads the operand {min(each.name for each in read)} of '{position}'"
            if problem:
                raise InstrumentError(
                    f"The probe {hook.name} {problem}, which has no counterpart in machine code. "
                    "Build the kernel with its PTX."
                )


def _check_registers(needed: int, own: int, most: int, lines: Sequence[Line]) -> None:
    if needed > own and any(line.opcode == "USETMAXREG" for line in lines):
        raise InstrumentError("Its warps trade registers, so none is free. Build it with its PTX.")
    if needed > most:
        raise InstrumentError(
            f"With the probe it needs {needed} registers, and its launch allows "
            f"{most}. Use a lighter probe, or build it with its PTX."
        )


def _check(result: Splice, capability: int) -> list[Line]:
    checked = disassemble(result.listing.code, capability)
    for line, expected in zip(checked, result.listing.texts, strict=True):
        if line.text != expected:
            raise InstrumentError(
                f"An edit decodes as '{line.text}' and not as '{expected}'. Please report this."
            )
    return checked


def _listing(lines: Sequence[Line]) -> str:
    return "".join(
        f"/*{index * INSTRUCTION_BYTES:04x}*/  {line.text} ;\n" for index, line in enumerate(lines)
    )
