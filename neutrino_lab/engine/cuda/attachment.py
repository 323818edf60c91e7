"""Attach the hook for one run, and leave nothing behind."""

import contextlib
import os
import sys

from neutrino_lab.engine.amd.rocm import rocm_notes
from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda import cupti
from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.driver import Driver, DriverError, NoGpu
from neutrino_lab.engine.cuda.hook import Hook
from neutrino_lab.errors import SetupError

TOO_BUSY = (
    "CUPTI can start only while the GPU is idle and no graph is being captured. "
    "Synchronise before the cell, or run an empty %%neutrino cell earlier."
)
#: How the name of the command line's own library for CUDA_INJECTION64_PATH starts.
OWN_INJECTION = "neutrino-injection-"
_OTHER_TOOLS = ("CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_", "NV_SANITIZER_", "NSYS_PROFILING_")
#: Contexts that were too busy to release their resources when their run ended.
_leftovers: list[Context] = []


class Attachment:
    def __init__(self, driver: Driver, library: cupti.Cupti, hook: Hook) -> None:
        self._driver, self._library, self._hook = driver, library, hook

    def close(self, *, in_a_hurry: bool) -> None:
        hook = self._hook
        idle: list[Context] = []
        try:
            hook.close()
            hook.collector.finish(in_a_hurry=in_a_hurry)
            # Unprobed kernels must also finish, for their times.
            _leftovers.extend(hook.contexts.values())
            idle = [] if hook.loader.graph_captures else self._take_idle_contexts()
        finally:
            self.detach()
        for context in {*hook.contexts.values(), *idle}:
            with contextlib.suppress(DriverError), self._driver.using(context.handle):
                context.destroy_handles()
                if context in idle:
                    context.release()

    def detach(self) -> None:
        hook = self._hook
        hook.graphs.replayer.stop()
        hook.collector.stop()
        hook.loader.images.memory.close()
        if hook in self._library.listeners:
            try:
                hook.timeline.update(stop=True)
            finally:
                self._library.unsubscribe(hook)

    def _take_idle_contexts(self) -> list[Context]:
        idle, current = [], self._hook.contexts.values()
        alive = self._driver.active_contexts() | set(self._hook.contexts)
        contexts = [context for context in _leftovers if context.handle in alive]
        # The driver cannot list the others, so they stay until a run meets them again.
        _leftovers[:] = [context for context in _leftovers if context.handle not in alive]
        for context in contexts:
            # A context that has failed, or was replaced, has nothing left to release.
            with contextlib.suppress(DriverError), self._driver.using(context.handle):
                if self._driver.handle("cuCtxGetId", context.handle) != context.number:
                    continue
                if context.becomes_idle(None if context in current else 0):
                    # CUPTI completes its records at a synchronisation, and not when we poll.
                    self._driver.cuCtxSynchronize()
                    idle.append(context)
                elif context.holds_resources:
                    _leftovers.append(context)
        return idle


def attach(capture: Capture) -> Attachment | None:
    """Returns None, and notes why, where the run has to go ahead with no hook."""
    capture.notes += rocm_notes()
    try:
        driver = drivers.connect()
    except NoGpu as error:
        capture.notes.append(f"{error} Only lab.Kernel launches are probed, on the CPU executor.")
        return None
    library = cupti.load()
    hook = Hook(driver, library, capture, int(_torch_is_capturing()))
    attachment = Attachment(driver, library, hook)
    try:
        if subscribe(driver, library, hook):
            library.start_timing()
            return attachment
    except BaseException:
        attachment.detach()
        raise
    attachment.detach()
    capture.notes.append(f"No launch was seen: {TOO_BUSY}")
    return None


def subscribe(driver: Driver, library: cupti.Cupti, listener: cupti.Listener) -> bool:
    """Returns false if CUPTI would have to start, and the GPU is too busy for that."""
    if tool := _running_profiler():
        raise _taken(tool)

    def can_start() -> bool:
        contexts = driver.active_contexts()
        return not _torch_is_capturing() and all(_is_idle(driver, each) for each in contexts)

    if not (library.has_started or can_start()):
        return False
    if library.subscribe(listener):
        return True
    # Once torch.profiler has run, it keeps the subscription.
    if "torch" in sys.modules:
        if not can_start():
            return False
        library.restart()
        if library.subscribe(listener):
            return True
    raise _taken("Another tool")


def _is_idle(driver: Driver, handle: int) -> bool:
    try:
        with driver.using(handle):
            return Context(driver, handle).becomes_idle()
    except DriverError as error:
        raise SetupError(f"CUDA has failed in this process ({error.status}). Restart it.") from None


def _running_profiler() -> str | None:
    if getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False):
        return "torch.profiler"
    state = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
    if getattr(state, "profile_session", None):
        return "jax.profiler"
    return "Nsight or compute-sanitizer" if other_tool() else None


def other_tool() -> bool:
    names = (name for name in os.environ if name.startswith(_OTHER_TOOLS))
    return any(OWN_INJECTION not in os.environ[name] for name in names)


def _torch_is_capturing() -> bool:
    """The driver cannot be asked about a capture without knowing its stream."""
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


def _taken(tool: str) -> SetupError:
    return SetupError(f"{tool} is using CUPTI, which serves one tool at a time. Stop it first.")
