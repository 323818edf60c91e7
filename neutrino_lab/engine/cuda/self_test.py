"""Check once, on kernels of our own, the undocumented things that probing relies on."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np

from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.cuda.calls import LaunchCall
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.device_memory import DeviceMemory
from neutrino_lab.engine.cuda.images import Layout
from neutrino_lab.engine.cuda.process_memory import ProcessMemory
from neutrino_lab.engine.cuda.worker import Worker
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented, build, link
from neutrino_lab.engine.options import Options
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.ptx.building import Target
from neutrino_lab.engine.series import Request
from neutrino_lab.engine.tickets import Ticket
from neutrino_lab.errors import InstrumentError, NeutrinoError
from neutrino_lab.probes import Probe, load_probe
from neutrino_lab.trace.metadata import LaunchInfo, Route

_KERNEL = """
.version 7.0
.target sm_75
.address_size 64
.visible .global .u32 result;
.visible .entry {name}(.param .u32 value) {{
    .reg .u32 %value;
    ld.param.u32 %value, [value];
    st.global.u32 [result], %value;
    ret;
}}
"""
_ORIGINAL, _SUBSTITUTE = "neutrino_original", "neutrino_substitute"
_EXPECTED = 2
# Lanes leave early, diverge, meet at a barrier and exchange values, all around probed accesses.
_SPLICED = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry neutrino_spliced(.param .u64 values) {
    .reg .pred %p; .reg .b32 %t, %v, %w; .reg .b64 %own;
    ld.param.u64 %own, [values];
    mov.u32 %t, %tid.x;
    setp.ge.u32 %p, %t, 60;
    @%p exit;
    mad.wide.u32 %own, %t, 4, %own;
    st.global.u32 [%own], %t;
    bar.sync 0;
    ld.volatile.global.u32 %v, [%own];
    shfl.sync.bfly.b32 %w, %v, 1, 31, -1;
    and.b32 %v, %t, 1;
    setp.eq.u32 %p, %v, 0;
    @%p ret;
    st.global.u32 [%own], %w;
    ret;
}
"""
_THREADS, _ACTIVE_THREADS, _BUFFER_BYTES = 64, 60, 1 << 20
Intercept = Callable[[Callable[[LaunchCall], None]], None]


def check_hook(
    context: Context,
    memory: ProcessMemory,
    intercept: Intercept,
) -> Layout:
    """The context must be idle. `intercept` routes the launches of the thread that calls it."""
    driver = context.driver
    modules = {
        name: context.module(name, (_KERNEL.format(name=name) + "\0").encode, lambda: None)
        for name in (_ORIGINAL, _SUBSTITUTE)
    }
    original, substitute = (
        driver.handle("cuModuleGetFunction", module, name.encode())
        for name, module in modules.items()
    )

    def launch() -> int:
        intercept(lambda call: call.substitute(substitute, [], _EXPECTED.to_bytes(4, "little")))
        result = np.zeros(1, np.uint32)
        with driver.using(context.handle):
            stream = driver.new_stream()
            driver.launch(original, (1, 1, 1), (1, 1, 1), 0, stream, [bytes(4)])
            address, _ = driver.cuModuleGetGlobal(modules[_SUBSTITUTE], b"result")
            driver.cuMemcpyDtoHAsync(result.ctypes.data, address, 4, stream)
            driver.cuStreamSynchronize(stream)
            driver.cuStreamDestroy(stream)
        return int(result[0])

    with closing(Worker()) as thread:
        if thread.run(launch) != _EXPECTED:
            raise InstrumentError(
                "This driver does not let a CUPTI callback substitute a kernel. Please report its "
                "version."
            )
    return Layout(memory, modules)


def check_splicing(context: Context, intercept: Intercept) -> str:
    """Returns why spliced kernels cannot be trusted here, or nothing. The context must be idle."""
    try:
        if _Splicing(context).is_right(intercept):
            return ""
        cause = "a wrong result"
    except NeutrinoError as error:
        cause = str(error)
    return (
        f"Splicing machine code failed its self-test on {context.device.arch} with this driver "
        f"({cause}). Build the kernel with its PTX, and please report this."
    )


class _Splicing(Request):
    """A request of our own, which goes through a capture as the program's do."""

    def __init__(self, context: Context) -> None:
        self._context, shape = context, ((1, 1, 1), (_THREADS, 1, 1), 0)
        self.info = LaunchInfo("neutrino_spliced", *shape, context.device, 0, "skipped")

    def is_right(self, intercept: Intercept) -> bool:
        capture = Capture(Options(load_probe(["dmat", "block_sched"]), route="sass"))
        self._maps, data = (DeviceMemory(self._context.driver, _BUFFER_BYTES) for _ in range(2))
        try:
            if not (ticket := capture.admit(capture.series(self))).argument:
                raise InstrumentError(ticket.reason)
            with closing(Worker()) as thread:
                thread.run(partial(self._launch, intercept, data.address, ticket.argument))
            capture.finish(ticket)
            values = data.read(0, 4 * _ACTIVE_THREADS).view(np.uint32)
        finally:
            self._maps.free()
            data.free()
        (launch,), threads = Ticket.launches([ticket]), np.arange(_ACTIVE_THREADS)
        (batch,) = launch.batches("dmat")
        seen = np.sort(batch.fields["addr"][batch.active] - data.address)
        expected = 4 * np.sort(np.concatenate([threads, threads, threads[1::2]]))
        has_ends = (launch.warps("block_sched").event_count == 1).all()
        return bool(has_ends and np.array_equal(seen, expected) and (values == threads & ~1).all())

    def prepare(self, probe: Probe, route: Route | None) -> tuple[Image, Instrumented]:
        driver, device = self._context.driver, self._context.device
        assemblers = assembler.usable(driver.cuDriverGetVersion() // 1000)
        image = Image("", Cubin(assembler.assemble(_SPLICED, device.arch, assemblers)))
        built = build(
            image, self.info.kernel, probe, Target(device.capability, assemblers, True), route
        )
        module = self._context.module(built, lambda: link(image, built, {}), lambda: None)
        self._function = driver.handle("cuModuleGetFunction", module, built.kernel.encode())
        return image, built

    def arena(self, max_bytes: int | None) -> Arena:
        return Arena(self._maps)

    def _launch(self, intercept: Intercept, address: int, argument: bytes) -> None:
        intercept(lambda call: None)
        driver = self._context.driver
        with driver.using(self._context.handle):
            stream = driver.new_stream()
            values = [address.to_bytes(8, "little"), argument]
            driver.launch(self._function, (1, 1, 1), (_THREADS, 1, 1), 0, stream, values)
            driver.cuStreamSynchronize(stream)
            driver.cuStreamDestroy(stream)
