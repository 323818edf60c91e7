"""Commit a run's launches to a trace on disk as they come."""

import os
import shutil
from collections.abc import Iterable, Sequence

from neutrino_lab.engine.tickets import Ticket
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch
from neutrino_lab.trace.metadata import LaunchInfo
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.storage import TraceWriter, places, publishing

#: A ticket makes many rows if it is a graph's. These get the numbers between it and the next.
_ROW_BITS = 24


class Saver:
    """A launch is written once its records are in, and amended when its time is."""

    def __init__(self, path: str | os.PathLike[str], tickets: list[Ticket]) -> None:
        place = places.resolve(path)
        with publishing.explained(place):
            publishing.check_replaceable(place)
            if place.is_local and not place.is_zip and place.exists() and place.names():
                shutil.rmtree(place.path)
        self._writer, self._tickets = TraceWriter(path), tickets
        self._stored: list[list[Launch]] = []
        self._unfinished: list[int] = []

    def commit(self) -> None:
        ready, waiting = [], []
        for index in self._unfinished + self._new_indices():
            ticket = self._tickets[index]
            is_collected, is_timed = not ticket.lease, ticket.timings is not None
            # The parts of a graph are not known until they are timed.
            if is_collected and (is_timed or (ticket.info.grid_dim and not self._stored[index])):
                ready.append(index)
            if not (is_collected and is_timed):
                waiting.append(index)
        self._unfinished = waiting
        self._write(ready)

    def close(self, notes: Iterable[str]) -> None:
        self._new_indices()
        self._write(range(len(self._stored)))
        self._writer.extend(notes=notes)
        self._writer.close()

    def _new_indices(self) -> list[int]:
        indices = list(range(len(self._stored), len(self._tickets)))
        self._stored += ([] for _ in indices)
        return indices

    def _write(self, indices: Sequence[int]) -> None:
        _put_in_order(self._tickets[index] for index in indices if not self._stored[index])
        new: dict[int, Launch] = {}
        amended: dict[Launch, LaunchInfo] = {}
        for index in indices:
            rows, stored = list(Ticket.launches([self._tickets[index]])), self._stored[index]
            pairs = zip(stored, rows, strict=False)
            amended |= {old: row.info for old, row in pairs if vars(old.info) != vars(row.info)}
            new |= {index << _ROW_BITS | n: rows[n] for n in range(len(stored), len(rows))}
        written = self._writer.extend(new.values(), numbers=new) if new else []
        for number, launch in zip(new, written, strict=True):
            self._stored[number >> _ROW_BITS].append(launch)
            if launch.maps:
                self._tickets[number >> _ROW_BITS].maps = launch.maps
        if amended:
            self._writer.amend(amended)


def store(writer: TraceWriter, tickets: list[Ticket]) -> None:
    """Move the records of probed launches to disk."""
    _put_in_order(tickets)
    tickets = [ticket for ticket in tickets if ticket.maps]
    for ticket, launch in zip(tickets, writer.extend(Ticket.launches(tickets)), strict=True):
        ticket.maps = launch.maps


def _put_in_order(tickets: Iterable[Ticket]) -> None:
    """Writing would do this too, but then one kernel that overwrote its maps would end it."""
    for ticket in tickets:
        try:
            for records in (ticket.maps or {}).values():
                if isinstance(records, MapRecords) and records.host_bytes:
                    _ = records.source
        except TraceError as error:
            ticket.skip(str(error))
