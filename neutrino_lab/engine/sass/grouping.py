"""Find the sites of a basic block whose work can be done at the first of them.

Each trip to a trampoline costs instructions, whatever it does there.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.engine.ptx.sites import Site
from neutrino_lab.engine.ptx.uniformity import WAITS
from neutrino_lab.engine.sass.hazards import Hazards
from neutrino_lab.engine.sass.lifting import Condition, Skeleton, Sum
from neutrino_lab.engine.sass.liveness import JUMPS, union
from neutrino_lab.engine.sass.usage import REGISTER, bit
from neutrino_lab.probes import ir
from neutrino_lab.probes.ir import Hook, Op, Save
from neutrino_lab.probes.passes import Lowering

Kind = Literal["count", "burst", "other"]
_FIXED_INPUTS = {ir.SITE, ir.KIND, ir.BYTES, ir.ROWS, ir.PITCH, ir.FLOPS}
#: All else that a hook can do depends on where, or when, it runs.
_COUNTING = {"mov", "cast", "add", "sub", "mul"}
_MOST_SITES, _MOST_BASES, _MOST_GUARDS = 32, 4, 4
_BASE_REGISTERS = 8


@dataclass
class Group:
    """A count only changes the probe's registers. A burst saves accesses in one record."""

    kind: Kind
    sites: list[Site]


def bases_within(registers: int) -> int:
    """How many bases a burst can test at once, if a kernel can have this many more registers."""
    return min(_MOST_BASES, max(registers > 0, registers // _BASE_REGISTERS))


def groups(
    plan: FunctionPlan, skeleton: Skeleton, lowering: Lowering, hazards: Hazards, most_bases: int
) -> Iterator[Group]:
    """The addresses of a burst are each a constant from one of at most `most_bases` others."""
    group = None
    # The hooks at the end of a region may read what is counted.
    ends = {last.line for site in plan.sites if not site.is_instruction for last in site.lasts}
    for site in plan.sites:
        kind = _kind(site, lowering)
        if group and not ends.isdisjoint(range(group.sites[-1].first.line, site.first.line)):
            yield group
            group = None
        is_alike = group and group.kind == kind != "other"
        if group and is_alike and _can_join(group, site, plan, skeleton, hazards, most_bases):
            group.sites.append(site)
            continue
        if group:
            yield group
        group = Group(kind, [site])
    if group:
        yield group


def _kind(site: Site, lowering: Lowering) -> Kind:
    hooks = [hook for each in site.hooks.values() for hook in each]
    if not (site.is_instruction and all(hook.before and hook.predicated for hook in hooks)):
        return "other"
    if all(map(_only_counts, hooks)):
        return "count"
    access = next(iter(site.hooks))
    is_plain = access and access.space == "global" and len(hooks) == 1
    return (
        "burst"
        if is_plain and _only_saves(hooks[0]) and lowering.maps_with_addresses(hooks)
        else "other"
    )


def _only_counts(hook: Hook) -> bool:
    is_sum = all(isinstance(node, Op) and node.name in _COUNTING for node in hook.body)
    return is_sum and hook.inputs <= _FIXED_INPUTS


def _only_saves(hook: Hook) -> bool:
    """One save of the clock, the address and what is fixed."""
    *ops, save = hook.body
    is_plain = all(isinstance(op, Op) and op.name in ("clock", "elapsed", "cast") for op in ops)
    casts = (op for op in ops if isinstance(op, Op) and op.name == "cast")
    return (
        is_plain
        and isinstance(save, Save)
        and save.args.count(ir.ADDRESS) == 1
        and all(op.args[0] in _FIXED_INPUTS for op in casts)
        and hook.inputs <= {*_FIXED_INPUTS, ir.ADDRESS}
    )


def _can_join(
    group: Group,
    site: Site,
    plan: FunctionPlan,
    skeleton: Skeleton,
    hazards: Hazards,
    most_bases: int,
) -> bool:
    first, sites = group.sites[0].first, [*group.sites, site]
    block = plan.flow.graph.blocks[plan.flow.block_of[first]]
    if plan.flow.block_of[site.first] != block.index or len(sites) > _MOST_SITES:
        return False
    start, end = first.line - 1, site.first.line - 1
    between = skeleton.lines[start:end]
    # Lanes may meet, or part for good, at these.
    if any(line.opcode in ("BSYNC", "WARPSYNC", "YIELD") for line in between) or any(
        each.opcode in WAITS for each in block.instructions if first.line <= each.line <= end
    ):
        return False
    unready = hazards.unfinished(start) | union(line.usage.writes for line in between)
    if _inputs(site, skeleton, group.kind) & unready:
        return False
    if group.kind == "count":
        return True
    accesses = [access for each in sites for access in each.hooks if access]
    sums = [skeleton.sources[each.address.base.text] for each in accesses if each.address.base]
    guards = {
        (getattr(x.first.guard, "text", ""), getattr(y.size, "text", ""))
        for x, y in zip(sites, accesses, strict=True)
    }
    return (
        all(
            each.hooks[access] == site.hooks[accesses[-1]]
            for each, access in zip(sites, accesses, strict=True)
        )
        and not any(each.is_generic or _has_own_size(each.size, skeleton) for each in accesses)
        and len({each.terms for each in sums if isinstance(each, Sum)}) <= most_bases
        and len(guards) <= _MOST_GUARDS
    )


def _has_own_size(size: object, skeleton: Skeleton) -> bool:
    return bool(size) and not isinstance(skeleton.sources.get(getattr(size, "text", "")), Condition)


def _inputs(site: Site, skeleton: Skeleton, kind: Kind) -> int:
    """The registers that its hooks read."""
    line = skeleton.lines[site.first.line - 1]
    accesses = [each for each in site.hooks if each]
    if kind == "count" and not any(each.is_generic or each.size for each in accesses):
        tested = line.text if line.opcode in JUMPS else line.guard
        return union(bit(*each) for each in REGISTER.findall(tested))
    data = line.operands[-1] if line.opcode in ("STG", "RED", "REDG", "ATOMG") else ""
    shared = line.operands[0] if line.opcode == "LDGSTS" else ""
    used = " ".join([line.guard, *(each for each in line.operands if each not in (data, shared))])
    addressing = union(
        3 * bit(*each) if each[0][-1] == "R" else bit(*each) for each in REGISTER.findall(used)
    )
    return line.usage.reads & addressing
