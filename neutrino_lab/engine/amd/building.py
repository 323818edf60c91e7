"""Probe one kernel of AMD assembly, and link the result."""

from collections import defaultdict
from dataclasses import dataclass

from neutrino_lab.engine.amd import skeleton, toolchain
from neutrino_lab.engine.amd.descriptor import Descriptor, total_vectors
from neutrino_lab.engine.amd.fragments import Fragments
from neutrino_lab.engine.amd.instructions import is_matrix, transfer
from neutrino_lab.engine.amd.listing import Body, Instruction, Listing, register_counts
from neutrino_lab.engine.amd.omissions import amd_omissions
from neutrino_lab.engine.amd.selection import Function, Selector
from neutrino_lab.engine.amd.splicing import Splicer, compile_all
from neutrino_lab.engine.amd.wave import LAUNCH_BYTES, WaveBuilder
from neutrino_lab.engine.ptx.dataflow import Dataflow
from neutrino_lab.engine.ptx.omissions import omissions
from neutrino_lab.engine.ptx.sites import SiteFinder
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.ir import Node, Probe
from neutrino_lab.probes.layout import MapLayout
from neutrino_lab.trace.metadata import Site

#: The longest matrix instruction has its result after 19 wait states.
_MATRIX_WAIT = ["s_nop 7", "s_nop 7", "s_nop 2"]


@dataclass(frozen=True)
class Probed:
    """Its fields are those of `Instrumented`. The registers are vector and accumulation ones."""

    binary: bytes
    assembly: str
    registers: int
    extra_registers: int
    sites: tuple[Site, ...]
    layouts: tuple[MapLayout, ...]
    omissions: tuple[str, ...]
    regions: tuple[str, ...]
    files: tuple[str, ...]


def build(listing: Listing, kernel: str, probe: Probe) -> Probed:
    llvm = toolchain.installed()
    # This comes first, so that it is the assembler that reports faulty code.
    llvm.link("\n".join([*listing.lines, ""]), listing.target)
    descriptor = Descriptor(listing, kernel)
    body = Body(listing, kernel, preloads=descriptor.preloads)

    image = skeleton.skeleton(listing, body)
    function, sources = image.module.functions[skeleton.NAME], SourceMap(image, skeleton.NAME)
    finder = SiteFinder(image.module, probe, sources, decodes_descriptors=False)
    sites = finder.find(flow := Dataflow(function))
    fragments = Fragments(WaveBuilder(descriptor, listing.processor), body, flow, sites, probe)

    own = descriptor.used_registers(body)
    taken = own | {"s": max(own["s"], len(descriptor.first_registers(probed=True)))}
    inserted = _inserted_code(fragments, body, taken, llvm, listing.processor)
    inserted[body.entry][:0] = inserted.pop(0) + descriptor.restoring_code()
    named = register_counts(line for code in inserted.values() for line in code)
    counts = {file: max(taken[file], named[file]) for file in taken}
    registers = descriptor.grow(counts, LAUNCH_BYTES + fragments.lowering.argument_bytes)
    assembly = _edited(listing.lines, inserted, descriptor.replacements())

    mnemonics = {each.line: each.mnemonic for each in body.instructions}
    notes = omissions(
        [function],
        probe,
        sites,
        finder.regions,
        decodes_descriptors=False,
        finder=finder,
        divergent=(),
    )
    return Probed(
        llvm.link(assembly, listing.target),
        assembly,
        registers,
        registers - total_vectors(own),
        tuple(finder.describe(site, kernel, mnemonics[site.first.line]) for site in sites),
        fragments.lowering.layouts(),
        notes + amd_omissions(body, descriptor, probe),
        finder.regions,
        sources.files,
    )


def _inserted_code(
    fragments: Fragments,
    body: Body,
    taken: dict[str, int],
    llvm: toolchain.Toolchain,
    processor: str,
) -> dict[int, list[str]]:
    """The code that follows each line. That for the entry is under 0."""

    def render(nodes: list[Node]) -> Function:
        ends = {"is_first": nodes is fragments.entry, "is_last": nodes is fragments.exit}
        return Selector(fragments.state, fragments.varying).function(nodes, **ends)

    # After which line each fragment goes, and what it waits for.
    pieces: list[tuple[int, list[str], Function]] = [(0, [], render(fragments.entry))]
    is_indexing = False
    for each in body.instructions:
        count, stop = len(pieces), fragments.stops[each.line]
        for nodes in filter(None, (stop.before, fragments.exit if each.is_exit else None)):
            pieces.append((each.line - 1, [], render(nodes)))
        if stop.after:
            pieces.append((each.line, _wait(each) * stop.needs_result, render(stop.after)))
        was_indexing = is_indexing
        if each.mnemonic in ("s_set_gpr_idx_on", "s_set_gpr_idx_off"):
            is_indexing = each.mnemonic.endswith("on")
        if any(is_indexing if at == each.line else was_indexing for at, _, _ in pieces[count:]):
            raise InstrumentError(
                f"Line {each.line} runs with indexed registers, which would redirect the probe's "
                "too. Leave that line out."
            )

    compiled = compile_all([function for _, _, function in pieces], llvm, processor)
    state = sum(reg.type.bits // 32 for reg in fragments.state if reg not in fragments.varying)
    splicer, inserted = Splicer(compiled, taken, state, body), defaultdict[int, list[str]](list)
    for line, wait, function in pieces:
        inserted[line] += wait + splicer.stop(function)
    inserted[body.instructions[-1].line] += splicer.routines
    return inserted


def _wait(instruction: Instruction) -> list[str]:
    """What lets the instruction's result arrive."""
    if found := transfer(instruction):
        counters = {"ds": "lgkmcnt(0)", "flat": "vmcnt(0) lgkmcnt(0)"}
        return [f"s_waitcnt {counters.get(found.family, 'vmcnt(0)')}"]
    return _MATRIX_WAIT * is_matrix(instruction)


def _edited(
    lines: list[str], inserted: dict[int, list[str]], replaced: dict[range, list[str]]
) -> str:
    groups = [[line] for line in lines]
    for span, new in replaced.items():
        groups[span.start : span.stop] = [new, *([] for _ in span[1:])]
    for line, code in inserted.items():
        text = [each if each.endswith(":") else f"\t{each}" for each in code]
        groups[line - 1] += ["; neutrino {", *text, "; }"] if text else []
    return "".join(f"{line}\n" for group in groups for line in group)
