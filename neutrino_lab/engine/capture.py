"""One run's launches: filter, instrument, budget and collect them, wherever they run."""

import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from neutrino_lab.engine import collecting
from neutrino_lab.engine.choosing import Chooser
from neutrino_lab.engine.instrumenting import Instrumented
from neutrino_lab.engine.ledger import Ledger
from neutrino_lab.engine.options import Options
from neutrino_lab.engine.origins import Mark, Origins
from neutrino_lab.engine.series import Grant, Request, Series, kernel_code
from neutrino_lab.engine.tickets import Lease, Ticket, explain
from neutrino_lab.probes.schema import Unit
from neutrino_lab.trace import Trace
from neutrino_lab.trace.metadata import AddressSpace, KernelCode, LaunchInfo, Origin, Tensor


class _NoOrigins(Origins):
    """For launches of our own."""

    def __init__(self) -> None:
        pass

    def mark(self) -> Mark:
        return Mark(Origin(), "")

    def tensors(self, arguments: bytes, update: object = None) -> tuple[Tensor, ...]:
        return ()


class Capture:
    def __init__(self, options: Options, *, has_origins: bool = False) -> None:
        """Only one capture at a time can follow the program's origins."""
        self.options, self.notes = options, list[str]()
        self.ledger = Ledger(options, partial(_add_once, self.notes))
        self.chooser, self.origins = Chooser(options), Origins() if has_origins else _NoOrigins()
        self.start_ns = time.time_ns()
        self._codes: dict[Instrumented, KernelCode] = {}
        fields = [
            field for m in (options.probe.maps if options.probe else ()) for field in m.fields
        ]
        self._records_addresses = any(field.unit is Unit.ADDRESS for field in fields)

    def series(self, request: Request) -> Series:
        return Series(request, self.options.names.matches(request.info.kernel))

    def admit(self, series: Series, mark: Mark | None = None) -> Ticket:
        """Never raises: a launch that cannot be probed runs as it is."""
        mark = mark or self.origins.mark()
        ticket = self.ticket(series, mark, self.chooser.objection(mark) if series.is_chosen else "")
        self.ledger.tickets.append(ticket)
        return ticket

    def admit_whole(self, info: LaunchInfo, mark: Mark, reason: str) -> Ticket:
        """A launch whose kernels are known only once they have run. None of them is probed."""
        objection = self.chooser.exclusion(mark)
        ticket = Ticket(info, mark.origin, reason=objection or reason)
        ticket.status = "skipped" if reason and not objection else "filtered"
        self.ledger.tickets.append(ticket)
        return ticket

    def ticket(self, series: Series, mark: Mark, objection: str) -> Ticket:
        """A launch that the trace does not list."""
        info = series.request.info
        if objection or not series.is_chosen:
            return Ticket(info, mark.origin, "filtered", objection)
        ticket = Ticket(info, mark.origin)
        try:
            self._lease(series, ticket)
        except Exception as error:
            ticket.info = series.request.info
            self.abandon(ticket, explain(error))
        return ticket

    def abandon(self, ticket: Ticket, reason: str) -> None:
        """List a launch as skipped, where no probed kernel ran."""
        if lease := ticket.lease:
            lease.grant.arena.give_back([lease.region])
        ticket.skip(reason)

    def collect(self, tickets: Iterable[Ticket]) -> None:
        """Take the records of launches that have finished."""
        for run in collecting.neighbourhoods(tickets):
            nbytes = collecting.collect(run, only_size=self.options.memusage)
            self.ledger.hold([ticket for ticket, _ in run], nbytes)

    def finish(self, ticket: Ticket, **timing: Any) -> None:
        """For a launch that ran to its end on the caller's thread."""
        self.collect([ticket] if ticket.lease else [])
        ticket.timings = [timing]
        self.ledger.commit()

    def note(self, text: str) -> None:
        _add_once(self.notes, text)

    def close(self, trace: Trace) -> None:
        self.notes += self.origins.close() + self.chooser.notes()
        self.notes += _size_notes(self.ledger.tickets) if self.options.memusage else []
        trace.all_launches += self.ledger.close(list(self.notes))
        trace.notes += self.notes

    def _lease(self, series: Series, ticket: Ticket) -> None:
        request = series.request
        grant = series.grant = series.grant or self._grant(request)
        if self._records_addresses:
            ticket.address_space = AddressSpace((), request.allocations())
            ticket.name_tensors(self.origins.tensors(request.arguments(), ticket.name_tensors))
        region = grant.arena.take(grant.demand)
        ticket.info, ticket.grant, ticket.lease = grant.info, grant, Lease(grant, region)
        ticket.argument = grant.argument(region)

    def _grant(self, request: Request) -> Grant:
        options = self.options
        assert options.probe
        image, built = request.prepare(options.probe, options.route)
        if built not in self._codes:
            self._codes[built] = kernel_code(image, built)
        arena = request.arena(options.max_bytes)
        return Grant(request.info, options.probe, built, self._codes[built], arena)


def _add_once(notes: list[str], text: str) -> None:
    if text not in notes:
        notes.append(text)


def _size_notes(tickets: list[Ticket]) -> list[str]:
    sizes = [(t.map_bytes, t.info.kernel) for t in tickets if t.map_bytes is not None]
    if not sizes:
        return []
    total, (most, kernel) = sum(nbytes for nbytes, _ in sizes), max(sizes)
    return [
        f"The maps took {total:,} bytes in all, and were not kept. The largest launch took "
        f"{most:,}, and was of {kernel}."
    ]
