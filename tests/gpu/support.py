"""Load and launch kernels straight through the driver, as a library would."""

import ctypes
import re

import numpy as np

from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.ptx import assembler

INCREMENT = """extern "C" __global__ void increment(int* p) {
    p[blockIdx.x * blockDim.x + threadIdx.x] += 1;
}"""


def start():
    driver = drivers.connect()
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0))
    return driver


def to_ptx(source):
    driver = drivers.connect()
    return compile_cuda(source, "kernel.cu", driver.device(0).capability, ())[0]


def load(source, *names, as_ptx=False, options=()):
    """Functions of a cubin with line information, or of bare PTX that the driver compiles."""
    driver, ptx = drivers.connect(), to_ptx(source)
    assemblers = assembler.usable(driver.cuDriverGetVersion() // 1000)
    image = re.sub(r"\.(loc|file)\s.*", "", ptx).encode() + b"\0"
    if not as_ptx:
        image = assembler.assemble(ptx, driver.device(0).arch, assemblers, ("-lineinfo", *options))
    module = driver.cuModuleLoadData(image)
    return [driver.cuModuleGetFunction(module, name.encode()) for name in names]


def zeros(words):
    driver = drivers.connect()
    address = int(driver.cuMemAlloc(4 * words))
    driver.cuMemsetD32(address, 0, words)
    driver.cuStreamSynchronize(0)
    return address


def read(address, words):
    driver, values = drivers.connect(), np.zeros(words, np.int32)
    driver.cuCtxSynchronize()
    driver.cuMemcpyDtoH(values.ctypes.data, address, values.nbytes)
    return values


def pointers(*addresses):
    return addresses, (ctypes.c_void_p,) * len(addresses)


def launch(function, blocks, threads, *addresses, stream=0):
    drivers.connect().cuLaunchKernel(
        function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers(*addresses), 0
    )
