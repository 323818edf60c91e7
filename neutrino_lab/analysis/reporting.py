"""Let whoever waits for long work show how far it has come."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Takes the steps that are done, and their total.
Reporter = Callable[[int, int], None]

_reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)


@contextmanager
def reporting_to(reporter: Reporter) -> Iterator[None]:
    token = _reporter.set(reporter)
    try:
        yield
    finally:
        _reporter.reset(token)


def tracked[T](steps: Iterable[T], total: int) -> Iterator[T]:
    report = _reporter.get()
    for done, step in enumerate(steps, 1):
        if report:
            report(done, total)
        yield step
