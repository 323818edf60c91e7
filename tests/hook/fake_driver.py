"""A stand-in for `cuda.bindings.driver` that runs kernels on the CPU executor.

Calls that would block on a real GPU while it is `busy` are logged in `hangs`.
"""

import ctypes
import functools
import itertools
import struct
import threading
from dataclasses import dataclass, field

import numpy as np
from cuda.bindings import driver as real

from neutrino_lab.engine import cpu
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.ptx import assembler
from tests.hook.fake_graphs import FakeLibrary

Status = real.CUresult
SM_COUNT, REGISTERS = 4, 65536
#: The PTX behind each cubin that was assembled in these tests.
PTX_OF = {}


class Failure(Exception):
    pass


def api(method):
    @functools.wraps(method)
    def call(self, *args):
        try:
            value = method(self, *args)
        except Failure as failure:
            return (getattr(Status, f"CUDA_ERROR_{failure}"), None, None)
        values = value if isinstance(value, tuple) else () if value is None else (value,)
        return (Status.CUDA_SUCCESS, *values)

    return call


class Module:
    """Like the driver's, its object leads to its cubin in two hops."""

    def __init__(self, binary):
        self.cubin, self.ptx, self.programs = Cubin(binary), PTX_OF[binary], {}
        self._image = ctypes.create_string_buffer(binary)
        self._inner, self._outer = (np.zeros(128, np.uint64) for _ in range(2))
        self._inner[5], self._outer[9] = ctypes.addressof(self._image), self._inner.ctypes.data
        self.handle = self._outer.ctypes.data

    def program(self, name):
        if name not in self.programs:
            first = next(iter(self.programs.values()), None)
            self.programs[name] = cpu.Program(self.ptx, name, shares=first)
        return self.programs[name]


@dataclass
class Function:
    module: Module
    name: str
    attributes: dict = field(default_factory=dict)

    @property
    def parameters(self):
        sizes = [param.nbytes for param in self.module.program(self.name).params]
        return list(zip(self.module.cubin.parameter_offsets(self.name), sizes, strict=True))


class FakeDriver:
    def __init__(self, cupti):
        self.cupti, self.capability = cupti, {0: 80, 1: 90}
        self.busy, self.hangs, self.ran, self.capturing = False, [], [], set()
        self.free_bytes, self.honours_substitutes, self.fails_launches = 1 << 30, True, False
        self.modules, self.allocations, self.events, self.pinned = {}, {}, {}, set()
        self._functions, self._memory, self._handles = {}, cpu.Memory(), itertools.count(1000)
        self._thread, self._executor = threading.local(), threading.Lock()
        self.library, self.l2_bytes = FakeLibrary(self), 3 << 10
        cupti.on_start = lambda: self._block("starting CUPTI")

    def __getattr__(self, name):
        if name in (
            "cuStreamSynchronize",
            "cuCtxSynchronize",
            "cuStreamDestroy",
            "cuStreamWaitEvent",
            "cuMemHostRegister",
        ):
            return lambda *args: (Status.CUDA_SUCCESS,)
        assert not name.startswith("cu"), f"{name} is not faked"
        return getattr(real, name)

    def _block(self, what):
        self.hangs += [what] * self.busy

    # Each device has one context, whose handle is its index plus 100.
    @property
    def _contexts(self):
        return vars(self._thread).setdefault("contexts", [0])

    cuDriverGetVersion = api(lambda self: 99000)
    cuDeviceGetCount = api(lambda self: len(self.capability))
    cuDeviceGetName = api(lambda self, size, index: b"Fake GPU\0")
    cuDevicePrimaryCtxGetState = api(lambda self, index: (0, 1))
    cuDevicePrimaryCtxRetain = api(lambda self, index: 100 + index)
    cuDevicePrimaryCtxRelease = api(lambda self, index: None)
    cuCtxGetCurrent = api(lambda self: self._contexts[-1])
    cuCtxSetCurrent = api(lambda self, context: self._contexts.__setitem__(-1, context))
    cuCtxPushCurrent = api(lambda self, context: self._contexts.append(context))
    cuCtxPopCurrent = api(lambda self: self._contexts.pop())
    cuCtxGetDevice = api(lambda self: self._contexts[-1] - 100)
    cuCtxGetId = api(lambda self, context: context)
    cuThreadExchangeStreamCaptureMode = api(lambda self, mode: mode)
    cuStreamCreate = api(lambda self, flags: next(self._handles))
    cuStreamIsCapturing = api(lambda self, stream: int(stream in self.capturing))
    cuEventRecord = api(lambda self, event, stream: self.events.update({event: stream}))
    cuEventDestroy = api(lambda self, event: self.events.__delitem__(event))
    cuMemGetInfo = api(lambda self: (self.free_bytes, self.free_bytes))
    cuFuncGetName = api(lambda self, function: self._functions[function].name.encode())
    cuFuncGetModule = api(lambda self, function: self._functions[function].module.handle)

    @api
    def cuDeviceGetAttribute(self, attribute, index):
        return {
            "COMPUTE_CAPABILITY_MAJOR": self.capability[index] // 10,
            "MULTIPROCESSOR_COUNT": SM_COUNT,
            "MAX_REGISTERS_PER_MULTIPROCESSOR": REGISTERS,
            "L2_CACHE_SIZE": self.l2_bytes,
            "CLOCK_RATE": 1_000_000,
        }.get(attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 0)

    @api
    def cuEventCreate(self, flags):
        self.events[event := next(self._handles)] = None
        return event

    @api
    def cuCtxRecordEvent(self, context, event):
        self.hangs += ["breaking a capture"] * bool(self.capturing)
        self.events[event] = "all"

    @api
    def cuEventQuery(self, event):
        if self.busy and self.events[event] == "all":
            raise Failure("NOT_READY")

    @api
    def cuMemAlloc(self, nbytes):
        if nbytes > self.free_bytes:
            raise Failure("OUT_OF_MEMORY")
        # Fresh device memory is not zero.
        data = np.zeros(nbytes, np.uint8)
        data[: 1 << 20] = 0xAB
        address = self._memory.map(data, "an allocation")
        self.allocations[address] = data
        return address

    @api
    def cuMemFree(self, address):
        self._block("freeing")
        del self.allocations[address]

    def _bytes(self, address, nbytes):
        start = max(start for start in list(self.allocations) if start <= address)
        assert address + nbytes <= start + len(self.allocations[start])
        return self.allocations[start][address - start :][:nbytes]

    @api
    def cuMemGetAddressRange(self, address):
        for start, data in list(self.allocations.items()):
            if 0 <= address - start < len(data):
                return start, len(data)
        raise Failure("NOT_FOUND")

    @api
    def cuPointerGetAttribute(self, attribute, address):
        return 1 if address in self.pinned else 2

    def _transfer(self, number, direction, nbytes, stream=0):
        arguments = (ctypes.c_uint64 * 4)(0, 0, nbytes, stream or 0)
        with self.cupti.call(number, "transfer", arguments, self._contexts[-1]) as (correlation, _):
            if nbytes and stream not in self.capturing:
                self.cupti.time_transfer(correlation, direction, nbytes)

    @api
    def cuMemsetD8Async(self, address, value, nbytes, stream):
        self._transfer(216, None, nbytes, stream)
        data = self._bytes(address, nbytes)
        data[np.flatnonzero(data != value)] = value

    @api
    def cuMemsetD32(self, address, value, count):
        self._transfer(251, None, 4 * count)
        self._bytes(address, 4 * count).view(np.uint32).fill(value)

    @api
    def cuMemcpyDtoDAsync(self, to, source, nbytes, stream):
        self._transfer(281, 8, nbytes, stream)
        self._bytes(to, nbytes)[:] = self._bytes(source, nbytes)

    @api
    def cuMemcpyDtoH(self, host, address, nbytes, stream=None):
        self._transfer(278 if stream is None else 279, 2, nbytes, stream)
        data = self._bytes(address, nbytes) if address in self or nbytes > 4 else self._variable
        ctypes.memmove(host, data.ctypes.data, nbytes)

    cuMemcpyDtoHAsync = cuMemcpyDtoH

    def __contains__(self, address):
        return any(0 <= address - at < len(data) for at, data in self.allocations.items())

    @api
    def cuMemcpyHtoD(self, address, host, nbytes):
        self._transfer(276, 1, nbytes)
        ctypes.memmove(self._bytes(address, nbytes).ctypes.data, host, nbytes)

    @api
    def cuModuleGetGlobal(self, module, name):
        program = next(iter(self.modules[module].programs.values()))
        self._variable = program.variables[name.decode()]
        return program.variable_address(name.decode()), len(self._variable)

    @api
    def cuModuleLoadData(self, image):
        self._block("loading")
        result, source = ctypes.c_uint64(), ctypes.create_string_buffer(image)
        arguments = (ctypes.c_uint64 * 2)(*map(ctypes.addressof, (result, source)))
        with self.cupti.call(19, "cuModuleLoadData", arguments, self._contexts[-1]):
            if not image.startswith(b"\x7fELF"):
                arch = f"sm_{self.capability[self._contexts[-1] - 100]}"
                image = assembler.assemble(image[:-1].decode(), arch, assembler.usable(None))
            module = Module(image)
            assert module.cubin.capability == self.capability[self._contexts[-1] - 100]
            self.modules[module.handle], result.value = module, module.handle
        return module.handle

    @api
    def cuModuleUnload(self, module):
        self._block("unloading")
        with self.cupti.call(22, "cuModuleUnload", ctypes.c_uint64(module), self._contexts[-1]):
            del self.modules[module]

    @api
    def cuModuleGetFunction(self, module, name):
        self.modules[module].program(name.decode())
        self._functions[handle := next(self._handles)] = Function(
            self.modules[module], name.decode()
        )
        return handle

    @api
    def cuFuncGetParamInfo(self, function, index):
        if index >= len(parameters := self._functions[function].parameters):
            raise Failure("INVALID_VALUE")
        return parameters[index]

    def _resident_threads(self, function):
        function = self._functions[function]
        registers = -(-function.module.cubin.registers(function.name) // 8) * 8
        return min(2048, REGISTERS // registers // 128 * 128)

    @api
    def cuFuncGetAttribute(self, attribute, handle):
        function, name = self._functions[handle], attribute.name.removeprefix("CU_FUNC_ATTRIBUTE_")
        return {
            "NUM_REGS": function.module.cubin.registers(function.name),
            "MAX_THREADS_PER_BLOCK": min(1024, self._resident_threads(handle)),
            "MAX_DYNAMIC_SHARED_SIZE_BYTES": 48 << 10,
            **function.attributes,
        }.get(name, 0)

    @api
    def cuFuncSetAttribute(self, function, attribute, value):
        name = attribute.name.removeprefix("CU_FUNC_ATTRIBUTE_")
        arguments = ctypes.create_string_buffer(struct.pack("<Qii", function, attribute, value))
        with self.cupti.call(481, "cuFuncSetAttribute", arguments, self._contexts[-1]):
            self._functions[function].attributes[name] = value

    @api
    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared_bytes):
        return min(32, self._resident_threads(function) // threads)

    def set_capturing(self, stream, is_on):
        with self.cupti.call(539 if is_on else 497, "capture", ctypes.c_uint64(stream), 100):
            self.capturing ^= {stream}

    def cuptiCheckpointSave(self, _checkpoint):
        self._block("saving")
        # The arena is large, and mostly untouched.
        self._saved = {at: data[: 1 << 20].copy() for at, data in self.allocations.items()}

    def cuptiCheckpointRestore(self, _checkpoint):
        for address, data in self._saved.items():
            self.allocations[address][: len(data)] = data

    def cuptiCheckpointFree(self, _checkpoint):
        del self._saved

    @api
    def cuLaunchKernelEx(self, function, *args):
        self.launch(652, function, *args)

    @api
    def cuLaunchKernel(self, function, *args):
        self.launch(307, function, *args)

    def launch(self, number, function, *args):
        """Lays out the arguments as the headers do, and reads them back after the callback."""
        *shape, stream, params, extra = args
        if isinstance(params, tuple):
            values = [ctypes.c_uint64(value) for value in params[0]]
            pointers = (ctypes.c_uint64 * len(values))(*map(ctypes.addressof, values))
            params = ctypes.addressof(pointers)
        config = ctypes.create_string_buffer(struct.pack("<7I4xQ16x", *shape, stream))
        is_ex, is_cooperative = number in (652, 653), number in (477, 478)
        middle = b"" if is_ex else config.raw[:40]
        start = struct.pack("<Q", ctypes.addressof(config)) if is_ex else b""
        end = struct.pack("<Q", params) + struct.pack("<Q", extra) * (not is_cooperative)
        raw = ctypes.create_string_buffer(start + struct.pack("<Q", function) + middle + end)

        with self.cupti.call(number, "launch", raw, self._contexts[-1]) as (correlation, status):
            if self.honours_substitutes:
                (function,) = struct.unpack_from("<Q", raw, len(start))
                (params,) = struct.unpack_from("<Q", raw, len(start) + 8 + len(middle))
                extra = 0 if is_cooperative else struct.unpack("<Q", raw.raw[-9:-1])[0]
            threads, limit = int(np.prod(shape[3:6])), min(1024, self._resident_threads(function))
            function = self._functions[function]
            shared_limit = function.attributes.get("MAX_DYNAMIC_SHARED_SIZE_BYTES", 48 << 10)
            if (
                threads > limit
                or shape[6] > shared_limit
                or (params and extra)
                or self.fails_launches
            ):
                status.value = Status.CUDA_ERROR_INVALID_VALUE
                raise Failure("INVALID_VALUE")
            if stream not in self.capturing:
                self._run(function, shape, params, extra)
                self.cupti.time_kernel(correlation, function.name, shape)

    def _run(self, function, shape, params, extra):
        layout = function.parameters
        if extra:
            starts = [(ctypes.c_uint64 * 2).from_address(extra)[1] + at for at, _ in layout]
        else:
            starts = (ctypes.c_uint64 * len(layout)).from_address(params) if layout else ()
        values = [ctypes.string_at(at, size) for at, (_, size) in zip(starts, layout, strict=True)]
        with self._executor:
            self.ran.append(function)
            program = function.module.program(function.name)
            program.run(self._memory, tuple(shape[:3]), tuple(shape[3:6]), values, shape[6])
