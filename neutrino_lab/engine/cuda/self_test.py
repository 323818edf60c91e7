"""Check once, on kernels of our own, the two undocumented things that the hook relies on."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from neutrino_lab.engine.cuda.calls import LaunchCall
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.images import Layout
from neutrino_lab.engine.cuda.process_memory import ProcessMemory
from neutrino_lab.errors import InstrumentError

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


def run(
    context: Context,
    memory: ProcessMemory,
    intercept: Callable[[Callable[[LaunchCall], None]], None],
) -> Layout:
    """The context must be idle. `intercept` routes the launches of the thread that calls it."""
    driver = context.driver
    modules = {
        name: context.module(name, _KERNEL.format(name=name).encode() + b"\0", lambda: None)
        for name in (_ORIGINAL, _SUBSTITUTE)
    }
    original, substitute = (
        driver.handle("cuModuleGetFunction", module, name.encode())
        for name, module in modules.items()
    )

    def launch() -> int:
        intercept(lambda call: call.substitute(substitute, [], _EXPECTED.to_bytes(4, "little")))
        result, value = np.zeros(1, np.uint32), ctypes.c_uint32(1)
        params = ctypes.c_void_p(ctypes.addressof(value))
        with driver.using(context.handle):
            stream = driver.new_stream()
            driver.cuLaunchKernel(original, *(1,) * 6, 0, stream, ctypes.addressof(params), 0)
            address, _ = driver.cuModuleGetGlobal(modules[_SUBSTITUTE], b"result")
            driver.cuMemcpyDtoHAsync(result.ctypes.data, address, 4, stream)
            driver.cuStreamSynchronize(stream)
            driver.cuStreamDestroy(stream)
        return int(result[0])

    # This thread is inside a callback, where CUPTI makes no further ones.
    with ThreadPoolExecutor(1) as thread:
        if thread.submit(launch).result() != _EXPECTED:
            raise InstrumentError(
                "This driver does not let a CUPTI callback substitute a kernel. Please report its "
                "version."
            )
    return Layout(memory, modules)
