"""CUPTI: callbacks on driver calls, and the device time of kernels."""

import ctypes
import struct
from collections.abc import Callable, Iterable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

from neutrino_lab.engine import interrupts
from neutrino_lab.engine.cuda import native
from neutrino_lab.errors import SetupError

_DRIVER_DOMAIN = 1
_CONCURRENT_KERNEL = 10
_FORCED = 1
_SLOT_TAKEN = 39
# Kind, start, end and correlation number, which all versions of a kernel record keep in place.
_KERNEL_RECORD = struct.Struct("<I12xQQ60xI")


class CallData(ctypes.Structure):
    _fields_ = (
        ("is_exit", c_int),
        ("name", c_char_p),
        ("arguments", c_void_p),
        ("status", ctypes.POINTER(c_int)),
        ("symbol", c_void_p),
        ("context", c_void_p),
        ("context_number", c_uint32),
        ("user_data", c_void_p),
        ("correlation", c_uint32),
    )


Listener = Callable[[int, CallData], None]
_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint32, c_void_p)


class Cupti:
    """CUPTI starts up at the first subscription, and that waits for every running kernel."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self._subscriber = c_void_p()
        self._listener: Listener | None = None
        # Never replaced: another thread may still be inside it after the subscription ends.
        self._callback = _Callback(self._on_call)
        self.has_started = False

    def subscribe(self, listener: Listener, calls: Iterable[int]) -> bool:
        """Returns false if another tool holds the only subscription."""
        status = self._library.cuptiSubscribe(byref(self._subscriber), self._callback, None)
        if status == _SLOT_TAKEN:
            return False
        self._check("cuptiSubscribe", status)
        self._listener, self.has_started = listener, True
        try:
            for call in calls:
                self._call("cuptiEnableCallback", 1, self._subscriber, _DRIVER_DOMAIN, call)
            callbacks = native.callbacks()
            # torch.profiler leaves behind a clock that counts CPU cycles.
            self._call("cuptiActivityRegisterTimestampCallback", callbacks.now)
            self._call("cuptiActivityRegisterCallbacks", callbacks.request, callbacks.complete)
            self._call("cuptiActivityEnable", _CONCURRENT_KERNEL)
        except SetupError:
            self.unsubscribe()
            raise
        return True

    def unsubscribe(self) -> dict[int, float]:
        """Returns the microseconds of each finished launch, by its correlation number."""
        self._listener = None
        self._library.cuptiActivityDisable(_CONCURRENT_KERNEL)
        self._library.cuptiActivityFlushAll(_FORCED)
        self._library.cuptiUnsubscribe(self._subscriber)
        spans: dict[int, tuple[int, int]] = {}
        for buffer, length in native.callbacks().finished_buffers():
            record, arguments = c_void_p(), (c_void_p(buffer), c_size_t(length))
            while not self._library.cuptiActivityGetNextRecord(*arguments, byref(record)):
                if c_int.from_address(record.value or 0).value != _CONCURRENT_KERNEL:
                    continue
                _, start, end, number = _KERNEL_RECORD.unpack(
                    ctypes.string_at(record, _KERNEL_RECORD.size)
                )
                if 0 < start <= end:
                    # The kernels of a graph share one number.
                    first, last = spans.get(number, (start, end))
                    spans[number] = min(first, start), max(last, end)
        return {number: (end - start) / 1000 for number, (start, end) in spans.items()}

    def restart(self) -> None:
        """End another tool's subscription. The GPU must be idle."""
        self._library.cuptiActivityFlushAll(_FORCED)
        self._call("cuptiFinalize")
        self.has_started = False

    @interrupts.protected
    def _on_call(self, _user_data: int, _domain: int, call: int, data: int) -> object:
        if listener := self._listener:
            listener(call, CallData.from_address(data))
        return interrupts.resume()

    def _call(self, name: str, *args: Any) -> None:
        self._check(name, getattr(self._library, name)(*args))

    def _check(self, name: str, status: int) -> None:
        if status:
            text = c_char_p()
            self._library.cuptiGetResultString(status, byref(text))
            raise SetupError(
                f"{name} failed with {(text.value or b'status %d' % status).decode()}. Use a CUPTI "
                "that the driver supports (nvidia-cuda-cupti-cu12 for a CUDA 12 driver), and "
                "close other profilers."
            )


@cache
def load() -> Cupti:
    """Prefers the library that the process already has, as two of them would conflict."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return Cupti(ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path))
    except (DynamicLibNotFoundError, OSError):
        raise SetupError(
            "There is a GPU, but CUPTI (libcupti) is missing. Install it with: pip install "
            "nvidia-cuda-cupti (nvidia-cuda-cupti-cu12 for a CUDA 12 driver)."
        ) from None
