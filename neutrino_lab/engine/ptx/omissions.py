"""Say what a probe would be expected to record in a kernel, and does not."""

from collections.abc import Sequence

from neutrino_lab.engine.ptx.instructions import unseen_access
from neutrino_lab.engine.ptx.sites import Site
from neutrino_lab.probes import tracepoints
from neutrino_lab.probes.ir import Probe
from neutrino_lab.ptx_syntax import Function

_GLOBAL_CLASSES = {tracepoints.GLOBAL, tracepoints.ASYNC_COPY, tracepoints.TMA}


def omissions(
    functions: Sequence[Function],
    probe: Probe,
    sites: Sequence[Site],
    regions: Sequence[str],
    *,
    decodes_descriptors: bool,
) -> tuple[str, ...]:
    focus, notes = probe.focus, []
    for name in (name for name in focus.regions + focus.exclude_regions if name not in regions):
        notes.append(
            f"Its source marks no region '{name}'. It marks: {', '.join(regions) or 'none'}."
        )

    attached = {hook for site in sites for hooks in site.hooks.values() for hook in hooks}
    where = " within the chosen lines and regions" if focus.chooses_sites else ""
    for hook in probe.hooks:
        if hook not in attached and tracepoints.KERNEL not in hook.positions:
            notes.append(f"Nothing in it{where} matches '{':'.join(hook.positions)}'.")
            if tracepoints.REGION in hook.positions and not regions:
                notes.append(
                    "Mark one with the comments 'neutrino: region NAME' and 'neutrino: end'."
                )

    if any(_GLOBAL_CLASSES.intersection(hook.positions) for hook in probe.hooks):
        instructions = (each for function in functions for each in function.instructions)
        names = (
            unseen_access(each, decodes_descriptors=decodes_descriptors) for each in instructions
        )
        notes += [f"Its {name} instructions are not recorded." for name in names if name]
    return tuple(dict.fromkeys(notes))
