"""A bar for work that turns out to take long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle
from tqdm import tqdm

from neutrino_lab.analysis.reporting import reporting_to

_DELAY_S, _INTERVAL_S = 0.5, 0.1
_LABEL = "Reading records"


@contextmanager
def reporting(show: Callable[[float], None]) -> Iterator[None]:
    """`show` gets the share of the current pass that is done, now and then."""
    due = time.monotonic() + _DELAY_S

    def report(done: int, total: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _INTERVAL_S
            show(done / total)

    with reporting_to(report):
        yield


@contextmanager
def progress_bar() -> Iterator[None]:
    """In the running cell's output, or on a terminal. It leaves nothing behind."""
    shell: Any = get_ipython()
    if not hasattr(shell, "kernel"):
        style = {"bar_format": "{desc} {bar:30} {percentage:.0f}%", "leave": False}
        is_silent = not (sys.stderr and sys.stderr.isatty())
        bar = tqdm(desc=_LABEL, total=1, delay=_DELAY_S, disable=is_silent, **style)  # type: ignore[call-overload]
        with bar, reporting(lambda share: bar.update(share - bar.n)):
            yield
        return
    handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    draw = handle.display

    def show(share: float) -> None:
        nonlocal draw
        draw({"text/html": f'{_LABEL} <progress value="{share:.3f}"></progress>'}, raw=True)
        draw = handle.update

    try:
        with reporting(show):
            yield
    finally:
        if draw == handle.update:
            handle.update({"text/html": ""}, raw=True)
