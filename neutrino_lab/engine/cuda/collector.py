"""Copy records off the device in the background, so that a launch never waits for its own."""

import math
import queue
import threading

from neutrino_lab.engine.capture import Capture, Ticket, explain
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.driver import DriverError
from neutrino_lab.engine.interrupts import wait_until


class Collector:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._queue: queue.SimpleQueue[tuple[Ticket, Context, int] | None] = queue.SimpleQueue()
        self._waiting = 0
        self._changed = threading.Condition()
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run, name="neutrino-collector", daemon=True)
        self._thread.start()

    def add(self, ticket: Ticket, context: Context, stream: int) -> None:
        """Call this right after the launch, on its thread."""
        event = context.driver.new_event()
        context.driver.cuEventRecord(event, stream)
        with self._changed:
            self._waiting += 1
        self._queue.put((ticket, context, event))

    def finish(self, *, in_a_hurry: bool) -> None:
        """Wait for the launches so far. An interrupt ends the wait."""
        with self._changed:
            wait_until(
                lambda: not self._waiting, self._changed.wait, None if in_a_hurry else math.inf
            )

    def stop(self) -> None:
        """Launches that are done are still collected."""
        self._is_stopped = True
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while item := self._queue.get():
            self._collect(*item)
            with self._changed:
                self._waiting -= 1
                self._changed.notify_all()

    def _collect(self, ticket: Ticket, context: Context, event: int) -> None:
        driver = context.driver
        try:
            with driver.using(context.handle):
                while not ((is_done := driver.is_done(event)) or self._is_stopped):
                    wait_until(lambda: driver.is_done(event), seconds=0.05)
                driver.cuEventDestroy(event)
                if is_done:
                    self._capture.collect(ticket)
        except DriverError as error:
            reason = f"Its records are lost, as the GPU reported {error.status}. Fix that kernel."
            self._capture.lose(ticket, reason)
        except Exception as error:
            self._capture.lose(ticket, explain(error))
