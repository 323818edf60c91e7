"""Insert a probe into one kernel of a PTX module, and drop the rest of the module."""

import re
from dataclasses import dataclass

from neutrino_lab.engine.ptx import tensor_maps
from neutrino_lab.engine.ptx.edits import Edits
from neutrino_lab.engine.ptx.fragments import FragmentMaker, Fragments
from neutrino_lab.engine.ptx.frames import READ_ARGUMENT, Frames, add_parameter
from neutrino_lab.engine.ptx.omissions import omissions
from neutrino_lab.engine.ptx.planning import FunctionPlan, Geometry
from neutrino_lab.engine.ptx.reach import Reach
from neutrino_lab.engine.ptx.selection import ARGUMENT, WARP_SIZE, Selector, shape_templates
from neutrino_lab.engine.ptx.sites import SiteFinder
from neutrino_lab.engine.ptx.variables import SharedVariable, Variables
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.ir import Hook, Node, Probe
from neutrino_lab.probes.layout import MapLayout
from neutrino_lab.probes.passes import Lowering
from neutrino_lab.probes.passes.dead_code import remove_dead_code
from neutrino_lab.probes.tracepoints import KERNEL
from neutrino_lab.ptx_syntax import Function, Module, parse
from neutrino_lab.ptx_syntax.flow import FlowGraph
from neutrino_lab.trace import metadata

#: The first version with `activemask`.
_OLDEST_VERSION = (6, 2)
_HAS_MATCH = re.compile(r"sm_([7-9]\d|\d{3})")


@dataclass(frozen=True)
class Rewritten:
    """`contractible_lines` hold the products and sums that the assembler may fuse."""

    edits: Edits
    sites: tuple[metadata.Site, ...]
    regions: tuple[str, ...]
    layouts: tuple[MapLayout, ...]
    variables: tuple[SharedVariable, ...]
    contractible_lines: frozenset[int]
    #: What the probe would be expected to record, and does not.
    omissions: tuple[str, ...]
    polls: bool


class Excerpt:
    """One kernel with all that it reaches. `edits` remove the rest of the module."""

    def __init__(self, module: Module, kernel: str) -> None:
        self.module = module
        self.kernel = module.functions[kernel]
        self.reach = Reach(module, self.kernel)
        self.variables = Variables(module, self.reach.variables)

    def edits(self) -> Edits:
        module, edits = self.module, Edits(self.module.text)
        major, minor = max(module.version, _OLDEST_VERSION)
        header = f".version {major}.{minor}\n.target {module.target}\n.address_size 64"
        edits.replace(0, module.header_end, header)
        self.variables.declare(edits)
        for function in self.reach.functions:
            self.variables.redirect(function, edits)
        reached = {function.name for function in self.reach.functions}
        for function in (*module.functions.values(), *module.declarations):
            if function.name not in reached:
                edits.replace(function.start, function.end, "")
        for section in module.sections:
            # `.loc` refers to the strings. The other sections refer to functions that are gone.
            if section.name != ".debug_str":
                edits.replace(section.start, section.end, "")
        return edits


def excerpt(module: Module, kernel: str) -> Excerpt:
    """Gives each function an explicit last `ret`, as probes attach to that."""
    found, edits = Excerpt(module, kernel), Edits(module.text)
    open_ended = [each for each in found.reach.functions if each.body_start and _falls_off(each)]
    for function in open_ended:
        edits.insert(function.end - 1, ["ret;"])
    return Excerpt(parse(edits.apply(keep_lines=True)), kernel) if open_ended else found


def rewrite(
    code: Excerpt, probe: Probe, sources: SourceMap, capability: int, geometry: Geometry
) -> Rewritten:
    module, whole_warps = code.module, geometry.whole_warps
    emit = Builder(can_match=bool(_HAS_MATCH.match(module.target)))
    decodes = capability in tensor_maps.CAPABILITIES
    finder = SiteFinder(module, probe, sources, decodes_descriptors=decodes)
    plans = [
        FunctionPlan(module, function, finder, whole_warps=whole_warps)
        for function in code.reach.functions
        if function.body_start is not None
    ]
    divergent = _divergent_hooks(plans, probe, whole_warps)
    present = {hook for plan in plans for hook in plan.hooks}
    lowering = Lowering(probe, WARP_SIZE, present, divergent, emit, whole_warps=whole_warps)
    prologue = lowering.prologue()
    sites = {site: plan.function for plan in plans for site in plan.sites}
    numbers = {site: number for number, site in enumerate(sites)}
    fragments = {
        plan.function: FragmentMaker(
            plan, lowering, emit, numbers, code.variables.indices, geometry
        ).make()
        for plan in plans
    }
    live = remove_dead_code([prologue, *(each for f in fragments.values() for each in f.all())])

    edits = code.edits()
    state = [reg for reg in lowering.state if reg in live]
    frames = Frames(edits, module.text, state, lowering.argument_bytes)
    probed = code.reach.callers({function for function, made in fragments.items() if made.all()})
    for function in (*fragments, *module.declarations):
        if not function.is_entry and module.functions[function.name] in probed:
            frames.add_parameter(function)
    argument = f".param .align 8 .b8 {ARGUMENT}[{lowering.argument_bytes}]"
    add_parameter(edits, module.text, code.kernel, argument)
    templates = shape_templates(
        has_flat_blocks=geometry.has_flat_blocks, has_flat_grid=geometry.has_flat_grid
    )
    for function, made in fragments.items():
        selector = Selector(templates | ({} if function.is_entry else {"argument": READ_ARGUMENT}))
        opening = prologue if function.is_entry else []
        _insert(code, function, made, opening, frames, probed, edits, selector)

    pairs = [pair for plan in plans for pair in plan.contractions.pairs]
    return Rewritten(
        edits,
        tuple(finder.describe(site, function.name) for site, function in sites.items()),
        finder.regions,
        lowering.layouts(),
        code.variables.shared,
        frozenset(instruction.line for pair in pairs for instruction in pair),
        omissions(
            code.reach.functions,
            probe,
            list(sites),
            finder.regions,
            decodes_descriptors=decodes,
            finder=finder,
            divergent=divergent,
        ),
        any(plan.polls for plan in plans),
    )


def _insert(
    code: Excerpt,
    function: Function,
    made: Fragments,
    prologue: list[Node],
    frames: Frames,
    probed: set[Function],
    edits: Edits,
    selector: Selector,
) -> None:
    opening: list[str] = []
    assert function.body_start
    edits.insert(function.body_start, opening)
    calls = [call for call, target in code.reach.calls[function] if target in probed]
    for call in calls:
        frames.load_after(call, selector)
    for position, fragment in made.inserted:
        edits.insert(position, selector.render(fragment))
    for instruction in made.moved:
        edits.replace(instruction.start, instruction.end, "")
    for instruction, fragment in made.exits:
        lines = [*selector.render(fragment), "exit;"]
        if guard := instruction.guard:
            label = selector.label()
            lines = [
                f"@{'' if guard.negated else '!'}{guard.text} bra {label};",
                *lines,
                f"{label}:",
            ]
        edits.replace(instruction.start, instruction.end, "\n\t".join(lines))
    for call in calls:
        frames.pass_to(call, selector)
    if function in probed and not function.is_entry:
        for instruction in (each for each in function.instructions if each.opcode == "ret"):
            frames.store_before(instruction, selector)

    if calls or (function in probed and not function.is_entry):
        opening += frames.opening(function, selector)
    opening += selector.render(prologue)
    opening[:0] = selector.declarations()


def _divergent_hooks(plans: list[FunctionPlan], probe: Probe, whole_warps: bool) -> set[Hook]:
    hooks = {
        hook
        for plan in plans
        for site in plan.sites
        if not plan.place(site.first).converged
        for hooks in site.hooks.values()
        for hook in hooks
    }
    leave_apart = any(not plan.exit_place(each).converged for plan in plans for each in plan.exits)
    return hooks | {
        hook
        for hook in probe.hooks
        if KERNEL in hook.positions and (not whole_warps if hook.before else leave_apart)
    }


def _falls_off(function: Function) -> bool:
    graph = FlowGraph(function)
    return graph.exit - 1 in graph.dominators
