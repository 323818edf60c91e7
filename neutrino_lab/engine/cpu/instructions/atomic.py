"""Atomic operations. Lanes that meet at one address take effect in the order of their threads."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from neutrino_lab.engine.cpu.code import Action
from neutrino_lab.engine.cpu.instructions.transfer import memory_operand
from neutrino_lab.engine.cpu.rounding import FLOAT_TYPES, encode, numbers_of
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.values import DTYPES, Array, per_element
from neutrino_lab.engine.cpu.wave import Lanes

Update = Callable[..., Any]

REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# These are written to work on arrays and on Python's integers alike.
_INTEGER_UPDATES: dict[str, Update] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: old + (new - old) * (old == expected),
    "inc": lambda old, limit: (old + 1) * (old < limit),
    "dec": lambda old, limit: old - 1 + (limit - old + 1) * ((old == 0) | (old > limit)),
}
# An address with more lanes than this is cheaper to do by itself than in rounds with the others.
_LONG_QUEUE = 32


def _update(name: str, ptx_type: str) -> Update:
    element = ptx_type.removesuffix("x2")
    if element not in ("f16", "bf16"):
        return REDUCTIONS.get(name) or _INTEGER_UPDATES[name]

    def add(a: Array, b: Array) -> Array:
        return encode(numbers_of(a, element).astype(np.float64) + numbers_of(b, element), element)

    return per_element(add, ptx_type)


def _atomic(site: Site) -> Action:
    site.ignore("noftz")
    name = site.choice(("add",) if site.type in FLOAT_TYPES else (*REDUCTIONS, *_INTEGER_UPDATES))
    update, dtype = _update(name, site.type), DTYPES[site.type]
    write = site.writer(0, site.type) if site.opcode == "atom" else None
    first = 1 if write else 0
    address, access = memory_operand(site, first, dtype, writes=True)
    reads = [site.reader(first + 1 + n, site.type) for n in range(2 if name == "cas" else 1)]

    def action(lanes: Lanes) -> None:
        operands = [lanes.spread(read(lanes)) for read in reads]
        old = np.empty(lanes.count, dtype)
        for cells, index, positions in access.locate(lanes, lanes.spread(address(lanes))):
            own = [operand[positions] for operand in operands]
            if write is None and isinstance(update, np.ufunc):
                update.at(cells, index, *own)
            else:
                old[positions] = _apply(update, cells, index, own)
        if write:
            write(lanes, old)

    return action


def _apply(update: Update, cells: Array, index: Array, operands: list[Array]) -> Array:
    """Update `cells[index]` as if one lane after another, and return what each lane found."""
    old = np.empty(index.size, cells.dtype)
    order = np.argsort(index, kind="stable")
    starts = np.flatnonzero(np.diff(index[order], prepend=-1))
    ends = np.append(starts[1:], index.size)
    is_long = ends - starts > _LONG_QUEUE
    for start, end in zip(starts[is_long], ends[is_long], strict=True):
        queue = order[start:end]
        history = _history(update, cells[index[queue[:1]]], [value[queue] for value in operands])
        old[queue], cells[index[queue[0]]] = history[:-1], history[-1]
    starts, ends = starts[~is_long], ends[~is_long]
    while starts.size:
        turn = order[starts]
        old[turn] = cells[index[turn]]
        cells[index[turn]] = update(old[turn], *(value[turn] for value in operands))
        has_more = starts + 1 < ends
        starts, ends = starts[has_more] + 1, ends[has_more]
    return old


def _history(update: Update, initial: Array, operands: list[Array]) -> Array:
    """The values of one cell, from the first to that after the last update."""
    if isinstance(update, np.ufunc):
        return update.accumulate(np.concatenate([initial, *operands]), dtype=initial.dtype)
    if update in _INTEGER_UPDATES.values():
        rows = zip(*(value.tolist() for value in operands), strict=True)
        states = accumulate(rows, lambda old, row: update(old, *row), initial=initial.item())
        return np.array(list(states), initial.dtype)
    return np.concatenate(list(accumulate(operands[0][:, None], update, initial=initial)))


DECODERS: dict[str, Decoder] = dict.fromkeys(("atom", "red"), _atomic)
