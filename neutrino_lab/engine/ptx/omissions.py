"""Say what a probe would be expected to record in a kernel, and does not."""

from collections.abc import Collection, Iterator, Sequence

from neutrino_lab.engine.demangling import demangle
from neutrino_lab.engine.ptx.instructions import unseen_access, unseen_shared_access
from neutrino_lab.engine.ptx.reach import callee
from neutrino_lab.engine.ptx.sites import Site, SiteFinder
from neutrino_lab.probes import ir, tracepoints
from neutrino_lab.probes.focus import Focus, LineRange
from neutrino_lab.probes.ir import TRUE, Hook, Op, Probe, Reg
from neutrino_lab.probes.loading import builtin_names, load_probe
from neutrino_lab.ptx_syntax import Function, Instruction

_GLOBAL_CLASSES = {tracepoints.GLOBAL, tracepoints.ASYNC_COPY, tracepoints.TMA}


def omissions(
    functions: Sequence[Function],
    probe: Probe,
    sites: Sequence[Site],
    regions: Sequence[str],
    *,
    decodes_descriptors: bool,
    finder: SiteFinder | None = None,
    divergent: Collection[Hook] | None = None,
) -> tuple[str, ...]:
    """`finder` is the one that found `sites`, and tells where in the source things lie.

    `divergent` are the hooks that a part of a warp may run: by default, all.
    """
    positions = {position for hook in probe.hooks for position in hook.positions}
    instructions = [each for function in functions for each in function.instructions]
    notes = [*_focus(probe.focus, regions, finder), *_unmatched(probe, sites, regions)]
    if finder and finder.unread_files:
        notes.append(
            f"The regions in {', '.join(finder.unread_files)} are not known, as that source is "
            "not found. Put it there, or compile the kernel again without its cache."
        )
    if tracepoints.REGION in positions and regions:
        notes += _untimed_calls(instructions, finder)
    notes += _split_registers(probe, sites, probe.hooks if divergent is None else divergent)
    if positions & _GLOBAL_CLASSES:
        names = (
            unseen_access(each, decodes_descriptors=decodes_descriptors) for each in instructions
        )
        notes += [f"Its {name} instructions are not recorded." for name in names if name]
    if tracepoints.SHARED in positions:
        notes += [
            f"What its {name} instructions do to shared memory is not recorded."
            for name in filter(None, map(unseen_shared_access, instructions))
        ]
    return tuple(dict.fromkeys(notes))


def _focus(focus: Focus, regions: Sequence[str], finder: SiteFinder | None) -> Iterator[str]:
    if focus.lines or focus.regions:
        yield f"Only the sites in {_listed(focus.lines, focus.regions)} are recorded."
    if focus.exclude_lines or focus.exclude_regions:
        yield f"The sites in {_listed(focus.exclude_lines, focus.exclude_regions)} are left out."
    for name in focus.regions + focus.exclude_regions:
        if name not in regions:
            yield f"Its source marks no region '{name}'. It marks: {', '.join(regions) or 'none'}."
        elif finder and not any(name in names for _, names in finder.candidates):
            yield f"No site lies in region '{name}'."
    for lines in focus.lines + focus.exclude_lines:
        if finder and not any(lines.holds(frames) for frames, _ in finder.candidates):
            yield f"No site lies in lines {lines}."


def _listed(lines: Sequence[LineRange], regions: Sequence[str]) -> str:
    return " or ".join([*(f"lines {each}" for each in lines), *(f"region '{r}'" for r in regions)])


def _unmatched(probe: Probe, sites: Sequence[Site], regions: Sequence[str]) -> Iterator[str]:
    matched = {hook for site in sites for hooks in site.hooks.values() for hook in hooks}
    # A built-in has a hook for each way of doing a thing, and few kernels use them all.
    for name in set(probe.sources).intersection(builtin_names()):
        if not matched.isdisjoint(hooks := load_probe(name).hooks):
            matched.update(hooks)
    where = " within the chosen lines and regions" if probe.focus.chooses_sites else ""
    for hook in probe.hooks:
        if hook not in matched and tracepoints.KERNEL not in hook.positions:
            yield f"Nothing in it{where} matches '{':'.join(hook.positions)}'."
            if tracepoints.REGION in hook.positions and not regions:
                yield "Mark one with the comments 'neutrino: region NAME' and 'neutrino: end'."


def _untimed_calls(instructions: Sequence[Instruction], finder: SiteFinder | None) -> Iterator[str]:
    for call in (each for each in instructions if each.opcode == "call"):
        if finder is None:
            yield "Time in the functions that it calls counts only for regions marked inside them."
        elif region := finder.chosen_region(call):
            yield (
                f"Region '{region}' leaves out the time in {demangle(callee(call).text)}, which is "
                "not inlined. Inline it, or mark a region inside it."
            )


def _split_registers(
    probe: Probe, sites: Sequence[Site], divergent: Collection[Hook]
) -> Iterator[str]:
    """A warp's register is a copy in each lane, and only the lanes that run a hook update it."""
    groups = {tuple(hooks) for site in sites for hooks in site.hooks.values()}
    groups.add(tuple(h for h in probe.hooks if tracepoints.KERNEL in h.positions and not h.before))
    carried = {reg for hooks in groups for reg in _read_before_set(hooks)}
    written = {
        node.result
        for site in sites
        # Tensor-core instructions need the whole warp.
        if ir.FLOPS not in site.constants
        for hooks in site.hooks.values()
        for hook in hooks
        if hook.level == "warp" and hook in divergent
        for node in hook.body
        if isinstance(node, Op)
    }
    split = carried & written
    if names := [reg.name.rpartition(".")[2] for reg, _ in probe.registers if reg in split]:
        yield (
            f"Its warps may diverge, and a lane's copy of {', '.join(names)} then misses the "
            "updates in other lanes. Add up in a hash map, or save at thread level."
        )


def _read_before_set(hooks: Sequence[Hook]) -> Iterator[Reg]:
    """Those that the hooks of one site take over from earlier sites."""
    known: set[Reg | None] = set()
    for hook in sorted(hooks, key=lambda hook: not hook.before):
        for node in hook.body:
            yield from (reg for reg in ir.reads(node) if reg not in known)
            if isinstance(node, Op) and node.guard == TRUE:
                known.add(node.result)
