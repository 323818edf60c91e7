"""Say what a probe would be expected to record in an AMD kernel, and does not."""

from collections.abc import Iterator

from neutrino_lab.engine.amd.descriptor import KERNARG, Descriptor
from neutrino_lab.engine.amd.instructions import is_unseen
from neutrino_lab.engine.amd.listing import Body, registers
from neutrino_lab.probes import ir, tracepoints
from neutrino_lab.probes.ir import Probe


def amd_omissions(body: Body, descriptor: Descriptor, probe: Probe) -> tuple[str, ...]:
    words = {word for hook in probe.hooks for each in hook.positions for word in each.split(".")}
    notes = [
        f"Its {each.mnemonic} instructions are not recorded."
        for space in (tracepoints.GLOBAL, tracepoints.SHARED)
        for each in body.instructions
        if space in words and is_unseen(each, space)
    ]
    if tracepoints.GLOBAL in words and (line := next(_scalar_loads(body, descriptor), None)):
        notes.append(f"Its scalar loads, such as that on line {line}, are not recorded.")
    watches_lanes = any(
        ir.PREDICATE in hook.inputs and not {"bra", tracepoints.BRANCH}.isdisjoint(hook.positions)
        for hook in probe.hooks
    )
    if watches_lanes and any(each.sets_exec for each in body.instructions):
        notes.append("Its lanes part by writing EXEC, so no branch is seen to split a wave.")
    return tuple(dict.fromkeys(notes))


def _scalar_loads(body: Body, descriptor: Descriptor) -> Iterator[int]:
    """The lines of those that may read anything but the kernel's arguments."""
    held = descriptor.first_registers(probed=False)
    pointer = [f"s{number}" for number, (name, _) in enumerate(held) if name == KERNARG]
    for each in body.instructions:
        is_load = each.mnemonic.startswith(("s_load_", "s_buffer_load_"))
        if is_load and registers(each.operands[1]) != pointer:
            yield each.line
        if each.operands and not set(pointer).isdisjoint(registers(each.operands[0])):
            pointer = []
