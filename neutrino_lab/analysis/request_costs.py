"""What one access of a warp costs: sectors of global memory, or wavefronts of shared memory.

A *pattern* has a word for each lane: its offset from a multiple of 128 bytes, times 64, plus its
size. An inactive lane has 0. Costs depend on nothing else, and a kernel has few patterns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis.compiling import SCRAMBLER, Integers, compiled, inlined, next_lane

SECTOR_BYTES = 32
#: How a site is counted. In SHARED_SERIAL, even lanes with the same address take turns.
IGNORED, GLOBAL, SHARED_LOAD, SHARED_STORE, SHARED_SERIAL, BULK = range(6)
#: The columns of a tally. Those from WASTE on describe the site's most wasteful request.
REQUESTS, BYTES, COST, IDEAL, WASTE, ADDRESS, STRIDE, WIDTH = range(8)
COLUMNS = 8

_BANKS, _WAVEFRONT_BYTES, _REMEMBERED = 32, 128, 512
_SET_SLOTS, _UNSEEN, _MARK_BITS = 512, 1 << 62, 14


class Requests(NamedTuple):
    """`sizes` has one column, or one for each lane."""

    addresses: Integers
    sizes: Integers
    masks: Integers
    sites: Integers
    modes: Integers
    weights: Integers


def tally_requests(requests: Requests, tally: Integers) -> None:
    """Add each event to the row of its site."""
    lanes = requests.addresses.shape[1]
    shapes = (_REMEMBERED, lanes), (_REMEMBERED, 5), lanes, _BANKS, _SET_SLOTS
    known, facts, pattern, depths, seen = (np.zeros(shape, np.int64) for shape in shapes)
    marks = np.zeros(1 << _MARK_BITS, np.uint8)
    _tally(requests, tally, known, facts, pattern, depths, seen, marks)


@compiled
def _tally(
    requests: Requests,
    tally: Integers,
    known: Integers,
    facts: Integers,
    pattern: Integers,
    depths: Integers,
    seen: Integers,
    marks: NDArray[np.uint8],
) -> None:
    """`facts` has the mode, bytes, cost, ideal cost and width of each `known` pattern."""
    addresses, sizes, masks, sites, modes, weights = requests
    lanes = addresses.shape[1]
    for event in range(len(masks)):
        mask, mode, site, weight = masks[event], modes[event], sites[event], weights[event]
        if mode == IGNORED or not mask:
            continue
        first = next_lane(mask)[0]
        base, size = addresses[event, first] & -128, sizes[event, 0]
        if mode == BULK:
            for lane in range(lanes):
                size = sizes[event, min(lane, sizes.shape[1] - 1)]
                tally[site, BYTES] += weight * size * (mask >> lane & 1)
            continue
        if sizes.shape[1] == 1:
            for lane in range(lanes):
                pattern[lane] = ((addresses[event, lane] - base) << 6 | size) & -(mask >> lane & 1)
        else:
            for lane in range(lanes):
                word = (addresses[event, lane] - base) << 6 | sizes[event, lane]
                pattern[lane] = word & -(mask >> lane & 1)

        mixed = pattern[first] + 31 * pattern[5] + 961 * pattern[26] + mask + mode
        slot = (mixed * SCRAMBLER >> 40) % _REMEMBERED
        differs = facts[slot, 0] ^ mode
        for lane in range(lanes):
            differs |= known[slot, lane] ^ pattern[lane]
        if differs:
            for lane in range(lanes):
                known[slot, lane] = pattern[lane]
            nbytes, cost, ideal, width = _costs(pattern, mode, marks, seen, depths)
            for column, fact in enumerate((mode, nbytes, cost, ideal, width)):
                facts[slot, column] = fact

        nbytes, cost, ideal = facts[slot, 1], facts[slot, 2], facts[slot, 3]
        if nbytes:
            tally[site, REQUESTS] += weight
            tally[site, BYTES] += weight * nbytes
            tally[site, COST] += weight * cost
            tally[site, IDEAL] += weight * ideal
            if cost - ideal >= tally[site, WASTE]:
                tally[site, WASTE], tally[site, ADDRESS] = cost - ideal + 1, addresses[event, first]
                tally[site, STRIDE], tally[site, WIDTH] = _stride(pattern), facts[slot, 4]


@inlined
def _are_apart(pattern: Integers, shift: int, marks: NDArray[np.uint8]) -> bool:
    """True only if no two words agree above `shift`. It seldom errs, and is quicker than a set."""
    met = 0
    for word in pattern:
        slot = np.uint64((word >> shift) * SCRAMBLER) >> np.uint64(64 - _MARK_BITS)
        met |= marks[slot] & (word != 0)
        marks[slot] |= word != 0
    for word in pattern:
        marks[np.uint64((word >> shift) * SCRAMBLER) >> np.uint64(64 - _MARK_BITS)] = 0
    return not met


@inlined
def _is_new(seen: Integers, key: int) -> bool:
    """Add a key to a small hash set."""
    slot = key * SCRAMBLER >> 55 & _SET_SLOTS - 1
    while seen[slot] != _UNSEEN and seen[slot] != key:
        slot = slot + 1 & _SET_SLOTS - 1
    is_new: bool = seen[slot] != key
    seen[slot] = key
    return is_new


@inlined
def _costs(
    pattern: Integers, mode: int, marks: NDArray[np.uint8], seen: Integers, depths: Integers
) -> tuple[int, ...]:
    """Distinct bytes, cost, ideal cost and width. The ideal packs the lanes' bytes with no gaps."""
    asked = width = active = 0
    for lane in range(len(pattern)):
        size = pattern[lane] & 63
        asked, width, active = asked + size, max(width, size), active + (pattern[lane] != 0)
    distinct, cost = asked, active if mode == GLOBAL else 0
    sectors = _ordered_sectors(pattern) if mode == GLOBAL else 0
    if sectors:
        return distinct, sectors, min(sectors, -(-asked // SECTOR_BYTES)), width
    apart = _are_apart(pattern, 11 if mode == GLOBAL else 8, marks)
    if not apart:
        seen[:], distinct, cost = _UNSEEN, 0, 0
        for word in pattern:
            if word:
                distinct += (word & 63) * _is_new(seen, word >> 6 << 1 | 1)
                # An access is aligned to its size, so it lies in one sector.
                cost += mode == GLOBAL and _is_new(seen, word >> 11 << 1)
    if mode == GLOBAL:
        return distinct, cost, min(cost, -(-asked // SECTOR_BYTES)), width

    # The banks serve lanes in groups of 128 bytes, and a load can join two groups.
    group = min(_BANKS, _WAVEFRONT_BYTES // max(width, 1))
    each_counts = apart or mode == SHARED_SERIAL
    for start in range(0, len(pattern), 2 * group):
        both = pattern[start : start + 2 * group]
        if mode == SHARED_LOAD and group < _BANKS and _can_join(both, depths):
            cost += 1
            continue
        for first in range(start, min(start + 2 * group, len(pattern)), group):
            depths[:] = 0
            for word in pattern[first : first + group]:
                if word and (each_counts or _is_new(seen, word >> 8 << 7 | first << 1)):
                    depths[word >> 8 & _BANKS - 1] += 1
            cost += _greatest(depths)
    return distinct, cost, min(cost, -(-asked // _WAVEFRONT_BYTES)), width


@inlined
def _ordered_sectors(pattern: Integers) -> int:
    """Their number if the lanes' addresses rise, as is usual under any mask, and otherwise 0."""
    sectors, previous, rises = 0, -_UNSEEN, True
    for word in pattern:
        rises &= (word == 0) | (word >> 6 > previous >> 6)
        sectors += (word != 0) & (word >> 11 != previous >> 11)
        previous = word or previous
    return sectors * rises


@inlined
def _greatest(values: Integers) -> int:
    greatest = 0
    for value in values:
        greatest = max(greatest, value)
    return greatest


@inlined
def _can_join(lanes: Integers, banks: Integers) -> bool:
    """No bank has two words, and all lanes read what lane ^ 1 does, or all what lane ^ 2 does."""
    banks[:] = 0
    next_agree = second_agree = True
    is_used = False
    for lane, word in enumerate(lanes):
        bank = word >> 8 & _BANKS - 1
        if word and banks[bank] not in (0, word):
            return False
        if word:
            banks[bank], is_used = word, True
            next_agree &= lanes[lane ^ 1] in (0, word)
            second_agree &= lanes[lane ^ 2] in (0, word)
    return (next_agree or second_agree) and is_used


@inlined
def _stride(pattern: Integers) -> int:
    """The bytes from one lane to the next, if most neighbours agree on them, and otherwise 0."""
    stride = votes = agreeing = pairs = 0
    for counting in (False, True):
        for lane in range(1, len(pattern)):
            if pattern[lane] and pattern[lane - 1]:
                step = (pattern[lane] >> 6) - (pattern[lane - 1] >> 6)
                if counting:
                    agreeing, pairs = agreeing + (step == stride), pairs + 1
                else:
                    stride = stride if votes else step
                    votes += 1 if step == stride else -1
    return stride if 2 * agreeing > pairs else 0
