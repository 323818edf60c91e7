"""Run a launch several times over, and leave the GPU's memory as it was."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint8, c_void_p

from neutrino_lab.engine.cuda import cupti
from neutrino_lab.engine.cuda.request import GpuRequest
from neutrino_lab.errors import InstrumentError, SetupError

_INSTEAD = "Use lab.benchmark(function, probe)."
#: A checkpoint leaves this much of the GPU's memory, and of the host's, free.
_RESERVE_MB = 512


class _Checkpoint(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("context", c_void_p),
        ("reserved_mb", c_size_t * 2),
        ("options", c_uint8 * 2),
        ("private", c_void_p),
    )


def isolate(request: GpuRequest) -> None:
    """Let earlier launches and their collection end, and fill the L2 cache with other data."""
    context, loader = request.context, request.loader
    nbytes = 2 * context.device.properties["l2_cache_size"]
    with context.driver.using(context.handle):
        if not loader.graph_captures and context.becomes_idle():
            loader.reclaim()
        context.driver.cuMemsetD8Async(context.scratch(nbytes), 0, nbytes, request.call.stream)


@contextmanager
def undoable(request: GpuRequest) -> Iterator[Callable[[], None]]:
    """Gives a function that puts all of the context's memory back. Raises `InstrumentError`."""
    context, library = request.context, cupti.load().checkpoints()
    if request.substitute.built.polls:
        raise InstrumentError(f"It may wait for other work, so it cannot run alone. {_INSTEAD}")
    reserved = (c_size_t * 2)(_RESERVE_MB, _RESERVE_MB)
    checkpoint = byref(_Checkpoint(ctypes.sizeof(_Checkpoint), context.handle, reserved))

    def restore() -> None:
        if status := library.cuptiCheckpointRestore(checkpoint):
            raise SetupError(
                f"The GPU's memory could not be restored after a trial of {request.info.kernel} "
                f"(status {status}), so the cell's results are wrong. {_INSTEAD}"
            )

    with context.driver.using(context.handle), request.loader.unhooked():
        isolate(request)
        request.loader.ensure_idle(context)
        if status := library.cuptiCheckpointSave(checkpoint):
            raise InstrumentError(
                f"The GPU's memory could not be saved (status {status}). {_INSTEAD}"
            )
        try:
            yield restore
        finally:
            library.cuptiCheckpointFree(checkpoint)


def timed(request: GpuRequest, argument: bytes | None) -> float | None:
    """Run the launch under way once, probed if there is an `argument`. Returns microseconds."""
    call, driver, library = request.call, request.context.driver, cupti.load()
    function = request.substitute.function if argument else call.function
    if argument:
        request.substitute.copy_variables(call.stream)
    isolate(request)
    call.repeat(driver, function, request.addresses(), argument or b"")
    driver.cuStreamSynchronize(call.stream)
    kernels = [each for each in library.records(stop=False) if each.activity == "kernel"]
    last = max(kernels, key=lambda record: record.start, default=None)
    return last and (last.end - last.start) / 1000
