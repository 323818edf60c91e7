"""Splice a probe into one kernel of a cubin, and have nvdisasm check the result."""

from collections.abc import Sequence
from dataclasses import dataclass

from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.ptx.building import FEW_REGISTERS, Target
from neutrino_lab.engine.ptx.omissions import omissions
from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.engine.ptx.sites import SiteFinder
from neutrino_lab.engine.ptx.variables import SharedVariable
from neutrino_lab.engine.sass import elf_editing, encoding, lifting, linking
from neutrino_lab.engine.sass.borrowing import RESERVED_REGISTERS
from neutrino_lab.engine.sass.disassembly import (
    INSTRUCTION_BYTES,
    Line,
    disassemble,
    from_bytes,
    to_bytes,
)
from neutrino_lab.engine.sass.fragments import Fragments
from neutrino_lab.engine.sass.grouping import bases_within
from neutrino_lab.engine.sass.hazards import Hazards
from neutrino_lab.engine.sass.meeting import can_meet_at_exit
from neutrino_lab.engine.sass.planning import Pieces, make_plan
from neutrino_lab.engine.sass.splicing import Splice
from neutrino_lab.engine.sass.uniform import UniformRegisters
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes import Probe, ir, tracepoints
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
    jump_tables, callees = elf_editing.jump_tables(cubin, kernel), cubin.callees(kernel)
    skeleton = lifting.Skeleton(lines, jump_tables)
    functions = list(skeleton.module.functions.values())
    finder = SiteFinder(skeleton.module, probe, sources, decodes_descriptors=False)
    plans = [FunctionPlan(skeleton.module, each, finder, whole_warps=False) for each in functions]
    polls = any(plan.polls for plan in plans)

    calls_out = any(line.mnemonic.startswith("CALL.ABS") for line in lines)
    are_known = not calls_out or (callees and not cubin.functions(kernels=False))
    own = cubin.registers(kernel)
    hazards = Hazards(lines, jump_tables, callees if are_known else {""}, own - RESERVED_REGISTERS)
    uniform = UniformRegisters(lines, survive_calls=not hazards.has_returning_calls)
    resident, most = target.resident_registers, target.most_registers(polls=polls)
    meets = target.whole_warps and can_meet_at_exit(lines, jump_tables)
    trades = any(line.opcode == "USETMAXREG" for line in lines)
    fragments = Fragments(
        skeleton,
        plans,
        probe,
        hazards,
        geometry=target.geometry,
        warp_registers=uniform.spare,
        meets_at_exit=meets,
        most_bases=0 if trades else bases_within(min(most, max(resident, FEW_REGISTERS)) - own),
    )
    nbytes = fragments.lowering.argument_bytes
    start, offset = elf_editing.argument_place(cubin, kernel, nbytes)
    pieces = Pieces(fragments, cubin.capability, target, is_frugal=uniform.are_scarce)
    limits = own, resident, most
    plan, registers = make_plan(lines, hazards, uniform, pieces, limits, start + offset)
    result = Splice(arch, lines, hazards, uniform, plan, meets_at_exit=meets)
    checked = _check(result, cubin.capability)

    exits = [line.address for line in checked if line.opcode == "EXIT"]
    edits = (to_bytes(result.listing.code), registers, plan.spill_bytes, result.moved, exits)
    sites = [(site, each.function) for each in plans for site in each.sites]
    usual = sum(each.usual_sites() for each in plans)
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
        registers,
        tuple(
            finder.describe(
                site,
                kernel if function.is_entry else function.name,
                lines[site.first.line - 1].mnemonic,
            )
            for site, function in sites
        ),
        fragments.lowering.layouts(usual / len(sites) if sites else 1),
        linking.shared_variables(
            cubin, kernel, reads_constants=any("c[0x3]" in each.arguments for each in lines)
        ),
        notes
        + ("The functions that it calls in other sections are not probed.",)
        * bool(calls_out and cubin.functions(kernels=False)),
        finder.regions,
        polls,
    )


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
