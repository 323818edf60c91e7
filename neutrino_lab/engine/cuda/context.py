"""What one run holds in one CUDA context."""

from collections.abc import Callable, Hashable

from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.cuda.device_memory import DeviceMemory
from neutrino_lab.engine.cuda.driver import Driver
from neutrino_lab.engine.interrupts import wait_until

_EVENTS_AT_ONCE = 8


class Context:
    """All methods need the context to be current."""

    def __init__(self, driver: Driver, handle: int) -> None:
        self.driver, self.handle = driver, handle
        self.device = driver.device(driver.handle("cuCtxGetDevice"))
        #: Unlike a handle, this is never reused.
        self.number = driver.handle("cuCtxGetId", handle)
        self._modules: dict[Hashable, int] = {}
        self._memory: DeviceMemory | None = None
        self._arena: Arena | None = None
        self._stuck: int | None = None
        self._scratch = 0
        self.spare_events: list[int] = []
        #: What else can be destroyed without waiting, each with the call that does so.
        self.handles: list[tuple[str, int]] = []

    def take_event(self) -> int:
        """It goes back to `spare_events`. This works in any context."""
        if not self.spare_events:
            with self.driver.using(self.handle):
                self.spare_events += [self.driver.new_event() for _ in range(_EVENTS_AT_ONCE)]
        return self.spare_events.pop()

    def destroy_handles(self) -> None:
        """This never waits."""
        while self.handles:
            self.driver.raw(*self.handles.pop())
        while self.spare_events:
            self.driver.cuEventDestroy(self.spare_events.pop())

    def becomes_idle(self, seconds: float | None = None) -> bool:
        """Never call this during a graph capture, which it would invalidate."""
        driver = self.driver
        if self._stuck is not None:
            # The work that outlasted one wait would outlast the next.
            if not driver.is_done(self._stuck):
                return False
            driver.cuEventDestroy(self._stuck)
        event = self._stuck = driver.new_event()
        driver.cuCtxRecordEvent(self.handle, event)
        if wait_until(lambda: driver.is_done(event), seconds=seconds):
            driver.cuEventDestroy(event)
            self._stuck = None
        return self._stuck is None

    def module(
        self, key: Hashable, binary: Callable[[], bytes], ensure_idle: Callable[[], None]
    ) -> int:
        if key not in self._modules:
            image = binary()
            ensure_idle()
            self._modules[key] = self.driver.handle("cuModuleLoadData", image)
        return self._modules[key]

    def arena(self, max_bytes: int | None, reclaim: Callable[[], object]) -> Arena:
        if self._arena is None:
            self._memory = DeviceMemory(self.driver, max_bytes)
            self._arena = Arena(self._memory, reclaim)
        return self._arena

    def scratch(self, nbytes: int) -> int:
        """Memory with no meaning. Ask for the same size each time."""
        self._scratch = self._scratch or self.driver.handle("cuMemAlloc", nbytes)
        return self._scratch

    @property
    def holds_resources(self) -> bool:
        return bool(self._modules or self._memory or self._scratch)

    def release(self) -> None:
        """The context must be idle, as each of these calls waits for all its kernels."""
        while self._modules:
            self.driver.cuModuleUnload(self._modules.popitem()[1])
        if scratch := self._scratch:
            self._scratch = 0
            self.driver.cuMemFree(scratch)
        if self._memory:
            memory, self._memory, self._arena = self._memory, None, None
            memory.free()
