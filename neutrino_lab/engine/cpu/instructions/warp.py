"""Instructions in which the lanes of a warp exchange values."""

from collections.abc import Callable, Sequence

import numpy as np

from neutrino_lab.engine.cpu.code import Action, Collective, Reader, Writer
from neutrino_lab.engine.cpu.instructions.atomic import REDUCTIONS
from neutrino_lab.engine.cpu.schedule import WARP_SIZE
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.values import Array, Elementwise, uniform
from neutrino_lab.engine.cpu.wave import Lanes

_FULL_MASK = uniform(-1, "u32")
_YES = np.ones(1, np.bool_)
# The lane that each mode reads, from the own lane, operand b, and the bits that name the segment.
_SHUFFLES: dict[str, Elementwise] = {
    "up": lambda lane, b, segment: lane - b,
    "down": lambda lane, b, segment: lane + b,
    "bfly": lambda lane, b, segment: lane ^ b,
    "idx": lambda lane, b, segment: lane & segment | b & ~segment,
}
# The outcome of each vote, from the members that agree and all the members.
_VOTES: dict[str, Elementwise] = {
    "ballot": lambda agreed, members: agreed,
    "all": lambda agreed, members: agreed == members,
    "any": lambda agreed, members: agreed != 0,
    "uni": lambda agreed, members: (agreed == 0) | (agreed == members),
}


def collective(
    site: Site,
    compute: Callable[..., Sequence[Array]],
    sources: Sequence[Reader],
    results: Sequence[Writer] = (),
    mask: Reader = lambda lanes: _FULL_MASK,
) -> Collective:
    """A step that waits for the live lanes in `mask`. `compute` gets that before the sources."""
    site.ignore("sync", "aligned")
    return Collective(site.instruction.mnemonic, _have_arrived, compute, [mask, *sources], results)


def _have_arrived(lanes: Lanes, mask: Array, *values: Array) -> Array:
    live = lanes.wave.live_masks
    if mask.size == 1:
        is_complete = live & ~lanes.masks & mask == 0
        return _YES if is_complete[lanes.in_warp].all() else lanes.from_warps(is_complete)
    if (mask == lanes.from_warps(lanes.masks)).all():
        return _YES
    # A lane that waits with another mask is in another exchange.
    missing: Array = mask & lanes.from_warps(live) & ~_peers(lanes, mask)
    return ~missing.astype(np.bool_)


def _members(lanes: Lanes, mask: Array) -> Array:
    return mask & lanes.from_warps(lanes.masks)


def _lowest_lane(mask: Array) -> Array:
    lowest: Array = np.bitwise_count(~mask & (mask - 1)) & (WARP_SIZE - 1)
    return lowest


def _in_own_warp(lanes: Lanes, lane_ids: Array) -> Array:
    ids: Array = lanes.warp_starts + lane_ids
    return ids


def _from_lane(lanes: Lanes, value: Array, lane_ids: Array) -> Array:
    return lanes.scatter(value).take(_in_own_warp(lanes, lane_ids))


def _peers(lanes: Lanes, value: Array) -> Array:
    """For each lane, the mask of the lanes of its warp that hold the same value."""
    rows = lanes.scatter(value).reshape(-1, WARP_SIZE)
    peers, pending = np.zeros(lanes.count, np.uint32), lanes.masks
    while pending.any():
        wanted = rows[np.arange(len(rows)), _lowest_lane(pending)]
        is_equal = value == lanes.from_warps(wanted)
        equal = lanes.ballot(is_equal)
        peers = np.where(is_equal, lanes.from_warps(equal), peers)
        pending = pending & ~equal
    return peers


def _masked(
    site: Site, compute: Callable[..., Sequence[Array]], results: Sequence[str], *sources: str
) -> Collective:
    """The collective `opcode d|p, sources..., membermask`."""
    *reads, mask = site.sources(*sources, "b32")
    return collective(site, compute, reads, site.results(*results), mask)


def _shuffle(site: Site) -> Collective:
    mode = site.choice(_SHUFFLES)

    def shuffle(lanes: Lanes, mask: Array, value: Array, b: Array, c: Array) -> Sequence[Array]:
        lane, segment = lanes.lane_ids.view(np.int32), c >> 8 & 31
        bound = lane & segment | c & 31 & ~segment
        source = _SHUFFLES[mode](lane, b & 31, segment)
        is_valid = source >= bound if mode == "up" else source <= bound
        if not is_valid.all():
            source = np.where(is_valid, source, lane)
        return _from_lane(lanes, value, source), is_valid

    return _masked(site, shuffle, ("b32", "pred"), "b32", "s32", "s32")


def _vote(site: Site) -> Collective:
    outcome = _VOTES[site.choice(_VOTES)]

    def vote(lanes: Lanes, mask: Array, predicate: Array) -> Sequence[Array]:
        agreed = mask & lanes.from_warps(lanes.ballot(predicate))
        return [outcome(agreed, _members(lanes, mask))]

    return _masked(site, vote, (site.type,), "pred")


def _match_all(lanes: Lanes, mask: Array, value: Array) -> Sequence[Array]:
    members = _members(lanes, mask)
    differs = value != _from_lane(lanes, value, _lowest_lane(members))
    is_same = mask & lanes.from_warps(lanes.ballot(differs)) == 0
    return members * is_same, is_same


def _match_any(lanes: Lanes, mask: Array, value: Array) -> Sequence[Array]:
    return [_peers(lanes, value) & mask]


def _match(site: Site) -> Collective:
    compute = _match_all if site.choice(("all", "any")) == "all" else _match_any
    return _masked(site, compute, ("b32", "pred"), site.type_among(("b32", "b64")))


def _reduce(site: Site) -> Collective:
    name = site.choice(REDUCTIONS)

    def reduce(lanes: Lanes, mask: Array, value: Array) -> Sequence[Array]:
        leaders = _in_own_warp(lanes, _lowest_lane(_members(lanes, mask)))
        totals = np.zeros(lanes.wave.size, value.dtype)
        if name in ("min", "max", "and"):
            # These can start from any member's value, as counting it twice changes nothing.
            totals[leaders] = value
        REDUCTIONS[name].at(totals, leaders, lanes.spread(value))
        return [totals.take(leaders)]

    return _masked(site, reduce, (site.type,), site.type_among(("u32", "s32", "b32")))


def _elect(lanes: Lanes, mask: Array) -> Sequence[Array]:
    leader = _lowest_lane(_members(lanes, mask))
    return leader, leader == lanes.lane_ids


def _active_mask(site: Site) -> Action:
    write = site.writer(0, site.type)
    return lambda lanes: write(lanes, lanes.from_warps(lanes.masks))


DECODERS: dict[str, Decoder] = {
    "activemask": _active_mask,
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "elect": lambda site: _masked(site, _elect, ("b32", "pred")),
}
