"""Copy records off the device in the background, so that a launch never waits for its own."""

import math
import threading
from bisect import bisect
from collections.abc import Callable
from functools import partial

from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.driver import PER_THREAD_STREAM, DriverError
from neutrino_lab.engine.interrupts import wait_until
from neutrino_lab.engine.tickets import Ticket, explain

#: The thread competes with the program for the GIL, so it takes many launches at once.
_PAUSE_SECONDS = 0.02
#: Launches that end in order: those of a context, a stream and a thread.
_Queue = tuple[Context, int, int]


class Collector:
    def __init__(self, capture: Capture, after_round: Callable[[], None]) -> None:
        self._capture, self._after_round = capture, after_round
        self._queues: dict[_Queue, list[tuple[Ticket, int]]] = {}
        self._lock, self._stopped = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="neutrino-collector", daemon=True)
        self._thread.start()

    def add(self, ticket: Ticket, context: Context, stream: int) -> None:
        """Call this right after the launch, on its thread."""
        try:
            event = context.take_event()
            context.driver.cuEventRecord(event, stream)
        except DriverError as error:
            ticket.skip(explain(error))
            return
        # A new thread often gets the identifier of one that has ended, but never its stream.
        thread = threading.get_native_id() if stream == PER_THREAD_STREAM else threading.get_ident()
        self._queues.setdefault((context, stream, thread), []).append((ticket, event))

    def collect(self) -> bool:
        """Take the launches that have finished. Returns whether that was all of them."""
        with self._lock:
            for (context, *_), queue in list(self._queues.items()):
                if queue:
                    self._collect(context, queue)
            return not any(list(self._queues.values()))

    def finish(self, *, in_a_hurry: bool) -> None:
        """Wait for the launches so far. An interrupt ends the wait."""
        wait_until(self.collect, seconds=None if in_a_hurry else math.inf)

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        for (context, *_), queue in self._queues.items():
            context.spare_events += (event for _, event in queue)
        self._queues = {}
        self._after_round = lambda: None

    def _run(self) -> None:
        while not self._stopped.wait(_PAUSE_SECONDS):
            self.collect()
            with self._lock:
                self._after_round()

    def _collect(self, context: Context, queue: list[tuple[Ticket, int]]) -> None:
        count, reason = len(queue), ""
        try:
            with context.driver.using(context.handle):
                is_running = partial(_is_running, context)
                if is_running(queue[count - 1]):
                    count = bisect(queue, False, hi=count - 1, key=is_running)
                self._capture.collect(ticket for ticket, _ in queue[:count])
        except DriverError as error:
            reason = f"Its records are lost, as the GPU reported {error.status}. Fix that kernel."
        except Exception as error:
            reason = explain(error)
        for ticket, event in queue[:count]:
            context.spare_events.append(event)
            if ticket.lease:
                ticket.skip(reason)
        del queue[:count]


def _is_running(context: Context, item: tuple[Ticket, int]) -> bool:
    return not context.driver.is_done(item[1])
