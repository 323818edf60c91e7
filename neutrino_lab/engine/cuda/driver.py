"""The CUDA driver, with plain integers for handles and exceptions for statuses."""

import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from neutrino_lab.errors import NeutrinoError, SetupError
from neutrino_lab.trace.metadata import Device, Dim3

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
#: The first release with cuCtxRecordEvent, which tells whether loading a module would block.
_OLDEST_VERSION = 12050


class DriverError(NeutrinoError):
    def __init__(self, call: str, status: str) -> None:
        super().__init__(f"{call} failed with {status}.")
        self.call, self.status = call, status


class Driver:
    """`driver.cuMemAlloc(8)` calls that function and returns what follows its status."""

    def __init__(self, bindings: Any, library: Any) -> None:
        self.types, self._library = bindings, library
        self._devices: dict[int, Device] = {}
        #: The threads that are within `using`. Their copies are ours, and not the program's.
        self.users: list[int] = []

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.types, name)

        def call(*args: Any) -> Any:
            status, *values = function(*args)
            if status:
                raise DriverError(name, status.name)
            return values[0] if len(values) == 1 else tuple(values)

        setattr(self, name, call)
        return call

    def handle(self, name: str, *args: Any) -> int:
        return int(getattr(self, name)(*args))

    def raw(self, symbol: str, *words: int) -> None:
        """Call libcuda itself, for structures that lie in the driver's memory. Give the version."""
        if status := getattr(self._library, symbol)(*map(ctypes.c_uint64, words)):
            raise DriverError(symbol, self.types.CUresult(status).name)

    def symbol(self, function: int) -> str:
        """Of a CUfunction or a CUkernel."""
        status, name = self.types.cuFuncGetName(function)
        return str((self.cuKernelGetName(function) if status else name).decode())

    def is_done(self, event: int) -> bool:
        try:
            self.cuEventQuery(event)
        except DriverError as error:
            if error.status != "CUDA_ERROR_NOT_READY":
                raise
            return False
        return True

    def new_event(self) -> int:
        return self.handle("cuEventCreate", self.types.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def new_stream(self) -> int:
        return self.handle("cuStreamCreate", self.types.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def launch(
        self,
        function: int,
        grid: Dim3,
        block: Dim3,
        shared_bytes: int,
        stream: int,
        values: Sequence[bytes],
    ) -> None:
        buffers = [ctypes.create_string_buffer(value) for value in values]
        params = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        pointer = ctypes.addressof(params) if buffers else 0
        self.cuLaunchKernel(function, *grid, *block, shared_bytes, stream, pointer, 0)

    def is_capturing(self, stream: int) -> bool:
        status, state = self.types.cuStreamIsCapturing(stream)
        return "STREAM_CAPTURE" in status.name if status else bool(state)

    def is_on_host(self, address: int) -> bool:
        kind = self.types.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        host = self.types.CUmemorytype.CU_MEMORYTYPE_HOST
        return bool(self.cuPointerGetAttribute(kind, address) == host)

    def attribute(self, function: int, name: str) -> int:
        return self.handle("cuFuncGetAttribute", self._function_attribute(name), function)

    def set_attribute(self, function: int, name: str, value: int) -> None:
        self.cuFuncSetAttribute(function, self._function_attribute(name), value)

    def parameters(self, function: int) -> list[tuple[int, int]]:
        """The offset and size of each parameter. The driver has no call that counts them."""
        found: list[tuple[int, int]] = []
        while True:
            status, offset, size = self.types.cuFuncGetParamInfo(function, len(found))
            if status:
                return found
            found.append((offset, size))

    def device(self, index: int) -> Device:
        if index not in self._devices:
            properties = {}
            for attribute in self.types.CUdevice_attribute:
                status, value = self.types.cuDeviceGetAttribute(attribute, index)
                if not status:
                    properties[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_").lower()] = value
            name = self.cuDeviceGetName(256, index).partition(b"\0")[0].decode()
            arch = "sm_{compute_capability_major}{compute_capability_minor}".format(**properties)
            counts = properties["multiprocessor_count"], properties["clock_rate"]
            self._devices[index] = Device(name, index, arch, *counts, properties)
        return self._devices[index]

    def active_contexts(self) -> set[int]:
        """The primary contexts in use and this thread's. The driver lists no others."""
        primary = map(self.primary_context, range(self.cuDeviceGetCount()))
        return {self.handle("cuCtxGetCurrent"), *primary} - {0}

    def primary_context(self, device: int) -> int:
        """0 if the device has none. This never creates one."""
        if not self.cuDevicePrimaryCtxGetState(device)[1]:
            return 0
        context = self.handle("cuDevicePrimaryCtxRetain", device)
        self.cuDevicePrimaryCtxRelease(device)
        return context

    @contextmanager
    def using(self, context: int) -> Iterator[None]:
        """Enter a context, in a mode where our calls do not break the program's graph capture."""
        relaxed = self.types.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self.cuCtxPushCurrent(context)
        mode = self.cuThreadExchangeStreamCaptureMode(relaxed)
        self.users.append(thread := threading.get_ident())
        try:
            yield
        finally:
            self.users.remove(thread)
            self.types.cuThreadExchangeStreamCaptureMode(mode)
            self.types.cuCtxPopCurrent()

    def _function_attribute(self, name: str) -> Any:
        return getattr(self.types.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


class NoGpu(SetupError):
    """There is nothing to hook, as opposed to a GPU that cannot be hooked."""


#: The threads that are inside cuInit, where the command line starts its profile.
initialising: set[int] = set()


def connect() -> Driver:
    if threading.get_ident() not in initialising:
        _initialise()
    return _driver()


@cache
def _initialise() -> None:
    try:
        from cuda.bindings import driver as bindings

        (status,) = bindings.cuInit(0)
    except (ImportError, RuntimeError):
        raise NoGpu(
            "There is no NVIDIA driver (libcuda) on this machine. Install one to probe kernels on "
            "a GPU, or in a container pass the GPU through."
        ) from None
    if status:
        raise NoGpu(
            f"The NVIDIA driver finds no usable GPU ({status.name}). Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES."
        )


@cache
def _driver() -> Driver:
    from cuda.bindings import driver as bindings

    driver = Driver(bindings, ctypes.CDLL("libcuda.so.1"))
    if (version := driver.cuDriverGetVersion()) < _OLDEST_VERSION:
        raise SetupError(
            f"The NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}. "
            "Update it to release 555 (CUDA 12.5) or later."
        )
    return driver
