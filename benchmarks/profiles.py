"""Why probes cost what they do: Nsight Compute's counters for the held-out kernels, as probed."""

import struct
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks import nsight
from benchmarks.cuda_kernels import HELD_OUT, SIDE, THREADS, inputs
from benchmarks.slowdowns import MAX_BYTES, PROBES, ROUTES
from benchmarks.unhooked import Unhooked
from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.cuda.device_memory import DeviceMemory
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented, build
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.options import Options
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.ptx.building import Target
from neutrino_lab.probes import load_probe

METRICS = {"smsp__inst_executed.sum": "instructions", "lts__t_bytes.sum": "L2 bytes"}
CASES = list(product(HELD_OUT.elements_per_thread, PROBES, ROUTES))
#: The most registers with which each number of 256-thread blocks fits on an SM.
_REGISTER_STEPS = (32, 40, 48, 64, 80, 128, 255)


def ratios() -> pd.DataFrame:
    """Probed over unprobed, in a row for each kernel, probe and route."""
    with ProcessPoolExecutor(8, get_context("spawn")) as pool:
        # This fills the cache, which is slow under Nsight Compute.
        list(pool.map(_build, *zip(*CASES, strict=True)))
    with nsight.Nsight(_launch_all, "--metrics=" + ",".join(METRICS)) as profiler:
        counts = profiler.finish()[1][list(METRICS)].rename(columns=METRICS)
    plain, probed = counts[: -len(CASES)], counts[-len(CASES) :]
    probed.index = pd.MultiIndex.from_tuples(CASES, names=["kernel", "probe", "route"])
    return probed.div(plain.set_axis(list(HELD_OUT.elements_per_thread)), level="kernel")


@cache
def _image() -> Image:
    driver = drivers.connect()
    device, assemblers = driver.device(0), assembler.usable(driver.cuDriverGetVersion() // 1000)
    ptx = compile_cuda(HELD_OUT.source, HELD_OUT.filename, device.capability, ())[0]
    return Image(ptx, Cubin(assembler.assemble(ptx, device.arch, assemblers, ("-lineinfo",))))


def _build(kernel: str, probe: str, route: str) -> Instrumented:
    """As the hook would."""
    code = _image().machine_code
    assemblers = assembler.usable(drivers.connect().cuDriverGetVersion() // 1000)
    resident = next(step for step in _REGISTER_STEPS if step >= code.registers(kernel))
    target = Target(code.capability, assemblers, True, resident, 255, False, True, True)
    return build(_image(), kernel, load_probe(probe), target, route)


def _launch_all() -> None:
    driver = drivers.connect()
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0))
    values = [*map(_uploaded, inputs(SIDE)), struct.pack("<i", SIDE)]
    arena = Arena(DeviceMemory(driver, MAX_BYTES))
    module, block = driver.cuModuleLoadData(_image().machine_code.data), (THREADS, 1, 1)
    grids = {name: (HELD_OUT.blocks(name, SIDE), 1, 1) for name in HELD_OUT.elements_per_thread}
    nsight.await_turn()
    for name, grid in grids.items():
        function = driver.handle("cuModuleGetFunction", module, name.encode())
        driver.launch(function, grid, block, 0, 0, values)
    for name, probe, route in CASES:
        built, options = _build(name, probe, route), Options(load_probe(probe), memusage=True)
        Unhooked(_image(), built, grids[name], block, arena).run(options, values)


def _uploaded(array: np.ndarray) -> bytes:
    driver = drivers.connect()
    address = driver.handle("cuMemAlloc", array.nbytes)
    driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes)
    return struct.pack("<Q", address)
