"""Keep a run's launches: in memory, in the trace that is being saved, or spilled to disk."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from neutrino_lab.engine.options import Options
from neutrino_lab.engine.tickets import Ticket, explain
from neutrino_lab.trace import Launch

if TYPE_CHECKING:
    from neutrino_lab.trace.storage import TraceWriter

#: By default records get this share of the memory that they hold and that is still free.
_DEFAULT_SHARE = 1 / 4
#: Records are spilled, and the free memory is looked up, after at most this many bytes.
_STEP_BYTES = 32 << 20
_COMMIT_SECONDS = 0.25


class Ledger:
    """A failure to write never reaches the program. It becomes a note."""

    def __init__(self, options: Options, note: Callable[[str], None]) -> None:
        #: In the order of their launches.
        self.tickets: list[Ticket] = []
        self._note, self._given_budget = note, options.max_host_bytes
        self._budget = options.max_host_bytes or 2 * _STEP_BYTES
        self._held_bytes = self._surplus_bytes = 0
        self._surplus: list[Ticket] = []
        self._spill: TraceWriter | None = None
        self._lock, self._committed_at = threading.RLock(), 0.0
        self._saver = None
        if options.save is not None:
            from neutrino_lab.engine.saving import Saver

            self._saver = Saver(options.save, self.tickets)

    @property
    def is_due(self) -> bool:
        return bool(self._saver) and time.monotonic() - self._committed_at > _COMMIT_SECONDS

    def hold(self, tickets: list[Ticket], nbytes: int) -> None:
        """Account for records that have reached the host."""
        with self._lock:
            if not self._surplus and self._has_room(nbytes):
                self._held_bytes += nbytes
                return
            self._surplus += tickets
            self._surplus_bytes += nbytes
            if self._held_bytes + self._surplus_bytes > self._budget:
                self.commit()
                self._spill_surplus()

    def commit(self) -> None:
        """Save the launches so far, if the run is being saved."""
        with self._lock:
            if self._saver and self._tries(self._saver.commit):
                self._surplus, self._held_bytes, self._surplus_bytes = [], 0, 0
            self._committed_at = time.monotonic()

    def close(self, notes: Iterable[str]) -> list[Launch]:
        with self._lock:
            if saver := self._saver:
                self._tries(lambda: saver.close(notes))
            launches = list(Ticket.launches(self.tickets))
            # A ticket leads back here through its arena, and that cycle would keep the records.
            self.tickets.clear()
            self._surplus, self._saver, self._spill = [], None, None
            return launches

    def _has_room(self, nbytes: int) -> bool:
        """Part of the budget is kept for records that wait to be spilled together."""
        wanted = self._held_bytes + nbytes
        if not self._given_budget and wanted > self._budget - _STEP_BYTES:
            from neutrino_lab.engine.host_memory import available_bytes

            most = int((available_bytes() + wanted) * _DEFAULT_SHARE)
            self._budget = min(most, wanted + 2 * _STEP_BYTES)
        return wanted <= self._budget - min(_STEP_BYTES, self._budget // 4)

    def _tries(self, save: Callable[[], None]) -> bool:
        try:
            save()
        except Exception as error:
            self._saver = None
            self._note(f"{explain(error)} The launches from then on were not saved.")
        return self._saver is not None

    def _spill_surplus(self) -> None:
        from neutrino_lab.engine.saving import store
        from neutrino_lab.trace.storage import TraceWriter

        tickets, self._surplus, self._surplus_bytes = self._surplus, [], 0
        try:
            if tickets := [ticket for ticket in tickets if ticket.maps]:
                self._spill = self._spill or TraceWriter()
                store(self._spill, tickets)
        except Exception as error:
            self._spill = None
            self._note(
                f"Records past max_host_bytes were lost. {explain(error)} TMPDIR names the folder."
            )
            for ticket in tickets:
                ticket.skip("Its records fit neither in memory nor on disk. See the trace's note.")
