"""CUPTI: callbacks on driver calls, and the device time of kernels."""

import ctypes
import struct
from collections.abc import Callable, Collection, Iterator
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from neutrino_lab.engine import interrupts
from neutrino_lab.engine.cuda import activities, calls, native
from neutrino_lab.engine.origins import uncompiled
from neutrino_lab.errors import InstrumentError, SetupError

_DRIVER_DOMAIN = 1
_FINISHED, _FORCED = 0, 1
_SLOT_TAKEN = 39
_CALL_DATA = struct.Struct("<i4x3Q8xQ8xQI")
_STATUS = struct.Struct("<i")
#: Whether a call is returning; the addresses of its name, arguments and status; its context; the
#: address of a word that is ours until it has returned; and its correlation number.
CallData = tuple[int, int, int, int, int, int, int]
Handler = Callable[[Any, int, CallData], None]
_Callback = ctypes.CFUNCTYPE(None, c_uint32, c_void_p)


class Listener(Protocol):
    #: Methods by the number of their call. Bound ones would make a cycle, and keep each run's
    #: records until a full collection.
    handlers: dict[int, Handler]

    def on_error(self, call: str, error: Exception) -> None: ...


def status(data: CallData) -> int:
    return int(_STATUS.unpack_from(calls.MEMORY, data[3])[0])


def skip_exit(data: CallData, flag: c_uint64) -> None:
    """If the call succeeds, its return is not reported, and only clears the flag."""
    calls.write_word(data[5], ctypes.addressof(flag))


def call_name(data: CallData) -> str:
    return ctypes.string_at(data[1]).decode()


class Cupti:
    """CUPTI starts up at the first subscription, and that waits for every running kernel."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self._subscriber = c_void_p()
        #: Only the last of them hears the calls.
        self.listeners: list[Listener] = []
        self._listener: Listener | None = None
        # Never replaced: another thread may still be inside it after the subscription ends.
        self._callback = _Callback(self._on_call)
        self.has_started = False

    def subscribe(self, listener: Listener) -> bool:
        """Returns false if another tool holds the only subscription."""
        if not self.listeners:
            result = self._library.cuptiSubscribe(
                byref(self._subscriber), native.callbacks().dispatch, self._callback
            )
            if result == _SLOT_TAKEN:
                return False
            self._check("cuptiSubscribe", result)
        self.listeners.append(listener)
        self._listener, self.has_started = listener, True
        self._enable(listener.handlers, on=True)
        return True

    def unsubscribe(self, listener: Listener) -> None:
        self.listeners.remove(listener)
        self._listener = self.listeners[-1] if self.listeners else None
        if self._listener:
            self._enable(listener.handlers.keys() - self._listener.handlers.keys(), on=False)
        else:
            self._library.cuptiUnsubscribe(self._subscriber)

    def start_timing(self) -> None:
        callbacks = native.callbacks()
        # torch.profiler leaves behind a clock that counts CPU cycles.
        self._call("cuptiActivityRegisterTimestampCallback", callbacks.now)
        self._call("cuptiActivityRegisterCallbacks", callbacks.request, callbacks.complete)
        for kind in activities.KINDS:
            self._call("cuptiActivityEnable", kind)

    def records(self, *, stop: bool) -> Iterator[activities.Record]:
        """What has finished since the last call. With `stop`, timing ends and nothing is left."""
        for kind in activities.KINDS if stop else ():
            self._library.cuptiActivityDisable(kind)
        self._library.cuptiActivityFlushAll(_FORCED if stop else _FINISHED)
        for buffer, length in native.callbacks().finished_buffers():
            address = c_void_p()
            arguments = c_void_p(buffer), c_size_t(length), byref(address)
            while not self._library.cuptiActivityGetNextRecord(*arguments):
                if record := activities.parse(address.value or 0):
                    yield record

    def checkpoints(self) -> Any:
        """The library that saves and restores a context's memory. It comes with CUPTI."""
        try:
            return ctypes.CDLL(str(Path(self._library._name).with_name("libcheckpoint.so")))
        except OSError as error:
            raise InstrumentError(f"{error}. Install nvidia-cuda-cupti again.") from None

    def graph_number(self, executable: int) -> int:
        """Unlike a handle, this is never reused."""
        number = c_uint32()
        self._call("cuptiGetGraphExecId", c_uint64(executable), byref(number))
        return number.value

    def restart(self) -> None:
        """End another tool's subscription. The GPU must be idle."""
        self._library.cuptiActivityFlushAll(_FORCED)
        self._call("cuptiFinalize")
        self.has_started = False

    @interrupts.protected
    @uncompiled
    def _on_call(self, call: int, data: int) -> object:
        if (listener := self._listener) and (handler := listener.handlers.get(call)):
            fields = _CALL_DATA.unpack_from(calls.MEMORY, data)
            try:
                handler(listener, call, fields)
            except Exception as error:
                listener.on_error(call_name(fields), error)
        return interrupts.resume()

    def _enable(self, numbers: Collection[int], *, on: bool) -> None:
        """An older CUPTI refuses the calls that it does not know, and will not see them."""
        for call in numbers:
            self._library.cuptiEnableCallback(on, self._subscriber, _DRIVER_DOMAIN, call)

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
