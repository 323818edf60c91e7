"""Find the sites of a probe's hooks in one function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from neutrino_lab.engine.ptx import instructions
from neutrino_lab.engine.ptx.dataflow import Dataflow
from neutrino_lab.engine.ptx.instructions import Access
from neutrino_lab.engine.ptx.operands import offered_operands
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.probes import ir, tracepoints
from neutrino_lab.probes.builder import u32
from neutrino_lab.probes.focus import Frames
from neutrino_lab.probes.ir import Hook, Probe, Reg, Value
from neutrino_lab.ptx_syntax import Instruction, Module
from neutrino_lab.ptx_syntax.flow import Block
from neutrino_lab.trace import metadata


@dataclass(eq=False)
class Site:
    """An instruction, or a stretch of them, and the hooks for each access that it makes.

    The hooks run before `first` and after each of `lasts`. `shown` gives the site its source line.
    """

    opcode: str
    first: Instruction
    lasts: Sequence[Instruction]
    shown: Instruction
    hooks: dict[Access | None, list[Hook]]
    constants: dict[Reg, Value] = field(default_factory=dict)
    is_instruction: bool = False


class SiteFinder:
    """`regions` are the names that `nl.region` counts in."""

    def __init__(
        self, module: Module, probe: Probe, sources: SourceMap, *, decodes_descriptors: bool
    ) -> None:
        self._module, self._probe, self._sources = module, probe, sources
        self._decodes_descriptors = decodes_descriptors
        self._inner_hooks = [
            hook for hook in probe.hooks if hook.positions != (tracepoints.KERNEL,)
        ]
        #: The frames and regions of all that the probe would attach to without its focus.
        self.candidates: set[tuple[Frames, tuple[str, ...]]] = set()
        spans = sources.spans.values() if uses_regions(probe) else ()
        #: The files in which regions would have been looked for.
        self.unread_files = sources.unread_files if uses_regions(probe) else []
        self.regions = tuple(
            dict.fromkeys(s.name for each in spans for s in sorted(each, key=lambda s: s.first))
        )

    def find(self, flow: Dataflow) -> list[Site]:
        """Where several start at one instruction, the outer one comes first."""
        if not self._inner_hooks:
            return []
        sites = list(self._function(flow))
        for block in (block for block in flow.graph.blocks if block.instructions):
            sites += self._basic_block(block)
            sites += self._regions(block)
            sites += filter(None, (self._instruction(flow, each) for each in block.instructions))
        return [site for site in sites if self._is_in_focus(site.shown)]

    def describe(self, site: Site, function: str, opcode: str | None = None) -> metadata.Site:
        """`opcode` is shown for a single instruction in place of its own."""
        frames = self._sources.own_frames(site.shown) or self._sources.frames(site.shown)
        file, line = next(iter(frames), (None, None))
        region = next(iter(self._regions_of(site.shown)), None)
        opcode = opcode if opcode and site.is_instruction else site.opcode
        return metadata.Site(opcode, function, site.first.line, file, line, region)

    def chosen_region(self, instruction: Instruction) -> str | None:
        """The innermost region of an instruction that is in focus."""
        names = self._regions_of(instruction)
        return names[0] if names and self._is_in_focus(instruction) else None

    def _regions_of(self, instruction: Instruction) -> list[str]:
        return self._sources.regions(instruction) if self.regions else []

    def _is_in_focus(self, instruction: Instruction) -> bool:
        focus = self._probe.focus
        if not focus.chooses_sites:
            return True
        origin = self._sources.present_frames(instruction), tuple(self._regions_of(instruction))
        self.candidates.add(origin)
        return focus.keeps(*origin)

    def _hooks_at(self, position: str) -> list[Hook]:
        return [hook for hook in self._probe.hooks if position in hook.positions]

    def _function(self, flow: Dataflow) -> Iterator[Site]:
        body = flow.function.instructions
        if not flow.function.is_entry:
            for site in self._stretch(tracepoints.FUNCTION, body):
                yield replace(site, lasts=[each for each in body if each.opcode == "ret"])

    def _basic_block(self, block: Block) -> Iterator[Site]:
        """It counts only its instructions in focus, but its hooks stay at the block's ends."""
        body = block.instructions
        if self._hooks_at(tracepoints.BASIC_BLOCK):
            counted = list(filter(self._is_in_focus, body))
            for site in self._stretch(tracepoints.BASIC_BLOCK, counted):
                yield replace(site, first=body[0], lasts=body[-1:])

    def _stretch(self, position: str, body: Sequence[Instruction]) -> Iterator[Site]:
        if body and (hooks := self._hooks_at(position)):
            shown = next((each for each in body if self._sources.own_frames(each)), body[0])
            yield Site(
                position,
                body[0],
                body[-1:],
                shown,
                {None: hooks},
                {ir.INSTRUCTIONS: u32(len(body))},
            )

    def _regions(self, block: Block) -> Iterator[Site]:
        """Instructions with no line of the user's belong to a region if they lie within it.

        A call ends a stretch, as the callee's own stretches would otherwise nest in it.
        """
        is_wanted = self.regions and self._hooks_at(tracepoints.REGION)
        placed = [
            (index, None if each.opcode == "call" else self.chosen_region(each))
            for index, each in enumerate(block.instructions if is_wanted else ())
            if each.opcode == "call"
            or (self._sources.own_frames(each) and not instructions.is_parameter(each))
        ]
        for name, members in groupby(placed, lambda pair: pair[1]):
            indices = [index for index, _ in members]
            body = block.instructions[indices[0] : indices[-1] + 1]
            for site in self._stretch(tracepoints.REGION, body) if name else ():
                site.constants[ir.REGION] = u32(self.regions.index(name or ""))
                yield site

    def _instruction(self, flow: Dataflow, instruction: Instruction) -> Site | None:
        found = [
            each for each in instructions.accesses(instruction) if self._is_possible(flow, each)
        ]
        hooks: dict[Access | None, list[Hook]] = {}
        for hook in self._inner_hooks:
            named = (
                instructions.match(position, instruction, found) for position in hook.positions
            )
            meant = list(dict.fromkeys(access for each in named for access in each))
            # A generic access in any space includes those in each space.
            meant = [each for each in meant if each and not each.space] or meant
            for access in meant:
                if hook.inputs <= self._offered(flow, instruction, access):
                    hooks.setdefault(access, []).append(hook)
        if not hooks:
            return None
        flops = instructions.flops(instruction)
        constants: dict[Reg, Value] = {} if flops is None else {ir.FLOPS: u32(flops)}
        return Site(
            instruction.mnemonic, instruction, [instruction], instruction, hooks, constants, True
        )

    def _offered(self, flow: Dataflow, instruction: Instruction, access: Access | None) -> set[Reg]:
        offered = {ir.SITE, ir.PREDICATE, *offered_operands(flow, self._module, instruction)}
        if access and (self._decodes_descriptors or not access.rank):
            offered |= tracepoints.ACCESS_INPUTS
        return offered if instructions.flops(instruction) is None else offered | {ir.FLOPS}

    def _is_possible(self, flow: Dataflow, access: Access) -> bool:
        """A generic access to a variable lies in that variable's space."""
        base = access.address.base
        variable = base and (flow.variable(base) or self._module.variables.get(base.text))
        return not (access.is_generic and variable) or variable.space in ("reg", access.space)


def uses_regions(probe: Probe) -> bool:
    is_attached = any(tracepoints.REGION in hook.positions for hook in probe.hooks)
    return is_attached or bool(probe.focus.regions or probe.focus.exclude_regions)
