"""`watch_graphs`: let a later profile probe the CUDA graphs that are made now."""

from collections.abc import Iterator
from contextlib import contextmanager

from neutrino_lab.engine import interrupts
from neutrino_lab.engine.cuda import attachment, cupti
from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.cuda.graphs.watching import Watcher
from neutrino_lab.errors import SetupError


@contextmanager
def watch_graphs() -> Iterator[None]:
    """Remember the CUDA graphs that are instantiated within a `with` block.

    Their kernels are then probed whenever a profile replays them. Nothing is probed or timed by
    this block itself. Like a profile, it cannot overlap with another profiler.
    """
    try:
        driver = drivers.connect()
    except drivers.NoGpu:
        driver = None
    # A profile watches already.
    if driver is None or (library := cupti.load()).listeners:
        yield
        return
    watcher, shield = Watcher(driver, library), interrupts.Shield()
    try:
        if not attachment.subscribe(driver, library, watcher):
            raise SetupError(f"Graphs cannot be watched now: {attachment.TOO_BUSY}")
        yield
    finally:
        if watcher in library.listeners:
            library.unsubscribe(watcher)
        shield.lower()
