"""Spreading work that releases the GIL over the cores."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

#: Memory bandwidth limits what more would gain.
_MOST_THREADS = 8


def core_count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _MOST_THREADS)


def in_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map`, of which nothing still runs once it has returned or raised.

    Unlike an executor, it works while the interpreter exits, when a command's trace is finished.
    """
    if len(items) < 2:
        return list(map(function, items))
    waiting = list(reversed(range(len(items))))
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while not errors:
            try:
                index = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = function(items[index])
            except BaseException as error:
                errors.append(error)

    helpers = []
    try:
        with suppress(RuntimeError):
            for _ in range(min(core_count(), len(items)) - 1):
                (helper := threading.Thread(target=work, name="neutrino-trace")).start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]
