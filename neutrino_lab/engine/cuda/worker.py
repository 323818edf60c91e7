"""A thread for launches of our own, to which CUPTI gives numbers apart from the program's call."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class Worker:
    """Unlike an executor, it still takes work after the program's main thread has ended."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="neutrino-launcher", daemon=True)
        self._thread.start()

    def run[T](self, job: Callable[[], T]) -> T:
        self._jobs.put((job, future := Future[T]()))
        return future.result()

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _serve(self) -> None:
        for job, future in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
