"""Take the records of finished launches out of their arena."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine.tickets import Lease, Ticket
from neutrino_lab.probes.layout import CELL_BYTES, CELL_WORDS
from neutrino_lab.trace.buffers import read_map
from neutrino_lab.trace.launch import Map

#: A transfer has a fixed cost, so regions up to this size share one with their neighbours.
_SMALL_BYTES, _SHARED_BYTES = 1 << 18, 1 << 24
_SURPRISE = (
    "It recorded far more than earlier launches with the same arguments, and had only part of "
    "--max-bytes. Choose it alone, with --skip and --count."
)
_MEASURED = "It ran with the probe, but its maps were only measured."
TOO_LARGE = "Its maps outgrew --max-bytes, so their size is a lower bound."
Bytes = NDArray[np.uint8]


class Leased(NamedTuple):
    ticket: Ticket
    lease: Lease


def neighbourhoods(tickets: Iterable[Ticket]) -> Iterator[list[Leased]]:
    """Split launches into runs whose regions can be read as one."""
    run: list[Leased] = []
    for ticket in tickets:
        lease = ticket.lease
        assert lease
        if run and not (
            _is_small(lease)
            and _is_small(last := run[-1].lease)
            and lease.grant.arena is last.grant.arena
            and lease.region.offset == last.region.end
            and lease.region.end - run[0].lease.region.offset <= _SHARED_BYTES
        ):
            yield run
            run = []
        run.append(Leased(ticket, lease))
    if run:
        yield run


def collect(run: list[Leased], *, only_size: bool) -> int:
    """Fill in the tickets and free their regions. Returns the host bytes that they now hold."""
    (ticket, lease), held = run[0], 0
    arena, start, end = lease.grant.arena, lease.region.offset, run[-1].lease.region.end
    if not _is_small(lease):
        nbytes = _measure(ticket, lease, only_size=only_size)
        end = start + nbytes
        held = 0 if only_size else _read_alone(ticket, lease, nbytes)
    elif only_size:
        for ticket, lease in run:
            _measure(ticket, lease, only_size=True)
    else:
        data, held = arena.memory.read(start, end - start), end - start
        for ticket, lease in run:
            region = lease.region
            control = region.offset - start + region.plan.tally_bytes
            tallies = data[region.offset - start : control] if lease.grant.needs_tallies else None
            ticket.maps = _maps(lease, data[control : region.end - start], tallies)
    arena.memory.clear(start, end - start)
    for ticket, _ in run:
        ticket.lease = None
    arena.give_back(lease.region for _, lease in run)
    return held


def _is_small(lease: Lease) -> bool:
    return not lease.grant.demand.grows and lease.grant.demand.nbytes <= _SMALL_BYTES


def _measure(ticket: Ticket, lease: Lease, *, only_size: bool) -> int:
    """The bytes of its region that a launch used."""
    grant, region, plan = lease.grant, lease.region, lease.region.plan
    taken = 0
    if grant.demand.grows:
        counter = grant.arena.memory.read(region.offset + plan.tally_bytes, 8)
        taken = int(counter.view(np.uint64)[0])
    is_full = taken > plan.heap_cells
    nbytes = plan.nbytes - max(0, plan.heap_cells - taken) * CELL_BYTES
    grant.note_use(lease.likeness, grant.arena.memory.nbytes if is_full else nbytes)
    if only_size:
        reason = f"{_MEASURED} {TOO_LARGE}" if is_full else _MEASURED
        ticket.details |= {"status": "filtered", "reason": reason, "map_bytes": nbytes}
    elif is_full and region.is_estimate:
        ticket.details["reason"] = f"{ticket.info.reason} {_SURPRISE}".strip()
    return nbytes


def _read_alone(ticket: Ticket, lease: Lease, nbytes: int) -> int:
    memory, offset, plan = lease.grant.arena.memory, lease.region.offset, lease.region.plan
    cells = memory.read(offset + plan.tally_bytes, nbytes - plan.tally_bytes)
    taken = int(cells[:8].view(np.uint64)[0])
    has_tallies = lease.grant.needs_tallies or taken > plan.heap_cells
    tallies = memory.read(offset, plan.tally_bytes) if has_tallies else None
    ticket.maps = _maps(lease, cells, tallies)
    # A hash map is merged at once, and keeps nothing of its table.
    is_kept = not all(layout.table for layout in lease.grant.layouts)
    return is_kept * (cells.nbytes + has_tallies * plan.tally_bytes)


def _maps(lease: Lease, data: Bytes, tallies: Bytes | None) -> dict[str, Map]:
    grant, plan = lease.grant, lease.region.plan
    cells, row = data.view(np.uint32).reshape(-1, CELL_WORDS), len(grant.layouts) + 1
    counts = None if tallies is None else tallies[: 8 * row * plan.warps].view(np.int64)
    return {
        layout.schema.name: read_map(
            layout, grant.blocks, plan, index, cells, None if counts is None else counts[index::row]
        )
        for index, layout in enumerate(grant.layouts)
    }
