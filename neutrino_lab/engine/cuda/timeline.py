"""Give each launch the times that CUPTI reports for it."""

from typing import Any

from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda.activities import Record
from neutrino_lab.engine.cuda.cupti import Cupti
from neutrino_lab.engine.demangling import demangle
from neutrino_lab.engine.tickets import Ticket


class Timeline:
    def __init__(self, capture: Capture, library: Cupti) -> None:
        self._capture, self._library = capture, library
        #: By CUPTI's correlation number. Ours have none, but share that of the call they are in.
        self.tickets: dict[int, Ticket] = {}

    def commit(self) -> None:
        """Now and then, save what is known, if the run is being saved."""
        # Before the first launch there is nothing to time, and CUDA or CUPTI may still be starting.
        if self.tickets and self._capture.ledger.is_due:
            self.update(stop=False)
            self._capture.ledger.commit()

    def update(self, *, stop: bool) -> None:
        timed: dict[Ticket, list[dict[str, Any]]] = {}
        for record in self._library.records(stop=stop):
            if (ticket := self.tickets.get(record.correlation)) is None:
                continue
            if ticket.info.grid_dim is None:
                timed.setdefault(ticket, []).append(self._times(record) | self._row(record))
            elif record.activity == "kernel":
                ticket.timings = [self._times(record)]
        for ticket, rows in timed.items():
            rows += ticket.timings or ()
            ticket.timings = sorted(rows, key=lambda row: row.get("start_us", 0))

    def _times(self, record: Record) -> dict[str, Any]:
        if not 0 < record.start <= record.end:
            return {}
        start = record.start - self._capture.start_ns
        return {"start_us": start / 1000, "duration_us": (record.end - record.start) / 1000}

    def _row(self, record: Record) -> dict[str, Any]:
        """What a copy was, or one part of a graph that ran as a whole."""
        name = demangle(record.symbol)
        row: dict[str, Any] = {"kernel": name, "activity": record.activity, "nbytes": record.nbytes}
        if record.activity == "kernel":
            shape = record.grid, record.block, record.shared_bytes
            row |= zip(("grid_dim", "block_dim", "shared_bytes"), shape, strict=True)
            if self._capture.options.names.matches(name):
                return row
        return row | {"status": "filtered", "reason": ""}
