"""Take the records of finished launches out of their arena."""

from collections.abc import Iterable, Iterator

from neutrino_lab.engine.tickets import Lease, Ticket, explain
from neutrino_lab.probes.layout import CELL_BYTES

#: A transfer has a fixed cost, so regions up to this size share one with their neighbours.
_SMALL_BYTES, _SHARED_BYTES = 1 << 18, 1 << 24
_CROWDED = (
    "An earlier launch would not end, and held most of --max-bytes. Synchronise before this "
    "launch, or choose it alone."
)
_MEASURED = "It ran with the probe, but its maps were only measured."
TOO_LARGE = "Its maps outgrew --max-bytes, so their size is a lower bound."
Leased = tuple[Ticket, Lease]


def neighbourhoods(tickets: Iterable[Ticket]) -> Iterator[list[Leased]]:
    """Split launches into runs whose regions can be read as one."""
    run: list[Leased] = []
    next_place = None
    for ticket in tickets:
        lease = ticket.lease
        assert lease
        is_small, region = _is_small(lease), lease.region
        if run and not (
            is_small
            and (lease.grant.arena, region.offset) == next_place
            and region.end - run[0][1].region.offset <= _SHARED_BYTES
        ):
            yield run
            run = []
        run.append((ticket, lease))
        next_place = (lease.grant.arena, region.end) if is_small else None
    if run:
        yield run


def collect(run: list[Leased], *, only_size: bool) -> int:
    """Fill in the tickets and free their regions. Returns the host bytes that they now hold."""
    (ticket, lease), held = run[0], 0
    arena, start, end = lease.grant.arena, lease.region.offset, run[-1][1].region.end
    try:
        if not _is_small(lease):
            nbytes = _measure(ticket, lease, only_size=only_size)
            end = start + nbytes
            held = 0 if only_size else _read_alone(ticket, lease, nbytes)
        elif only_size:
            for ticket, lease in run:
                _measure(ticket, lease, only_size=True)
        else:
            held = _read_together(run, start, end)
    except MemoryError as error:
        # Later launches may well fit, so they must get the room back.
        for ticket, _ in run:
            ticket.skip(explain(error))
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
    used, is_full = 0, False
    if grant.demand.grows:
        start, nbytes = region.offset + plan.tally_bytes, plan.slab_start(0) * CELL_BYTES
        used, is_full = plan.heap_use(grant.arena.memory.read(start, nbytes))
    nbytes = plan.nbytes - (plan.heap_cells - used) * CELL_BYTES
    if only_size:
        reason = f"{_MEASURED} {TOO_LARGE}" if is_full else _MEASURED
        ticket.status, ticket.reason, ticket.map_bytes = "filtered", reason, nbytes
    elif is_full and region.is_short:
        ticket.reason = f"{ticket.info.reason} {_CROWDED}".strip()
    return nbytes


def _read_together(run: list[Leased], start: int, end: int) -> int:
    data = run[0][1].grant.arena.memory.read(start, end - start)
    for ticket, (grant, region) in run:
        own = data[region.offset - start : region.end - start]
        if grant.has_only_arrays:
            ticket.unread = own
        else:
            ticket.maps = grant.fixed_maps(own)
    return end - start


def _read_alone(ticket: Ticket, lease: Lease, nbytes: int) -> int:
    memory, offset, plan = lease.grant.arena.memory, lease.region.offset, lease.region.plan
    cells = memory.read(offset + plan.tally_bytes, nbytes - plan.tally_bytes)
    has_tallies = lease.grant.needs_tallies or plan.heap_use(cells)[1]
    tallies = memory.read(offset, plan.tally_bytes) if has_tallies else None
    ticket.maps = lease.grant.maps(plan, cells, tallies)
    # A hash map is merged at once, and keeps nothing of its table.
    is_kept = not all(layout.table for layout in lease.grant.layouts)
    return is_kept * (cells.nbytes + has_tallies * plan.tally_bytes)
