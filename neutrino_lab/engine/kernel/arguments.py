"""Check a launch's arguments, and copy host arrays in and out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from neutrino_lab.engine.kernel import scalars
from neutrino_lab.engine.kernel.parameters import Parameter
from neutrino_lab.engine.origins.arrays import describe
from neutrino_lab.errors import KernelError
from neutrino_lab.trace.metadata import Tensor

#: The bytes of the widest access.
ALIGNMENT = 16
_HOST_DEVICES = (1, 3)  # DLPack's kDLCPU and kDLCUDAHost
_LEGACY_STREAM = 1


@dataclass(frozen=True)
class DeviceArray:
    address: int
    device: int
    dtype: str
    is_contiguous: bool
    owner: object


@dataclass
class Span:
    """The bytes of host arrays that overlap, which must stay one buffer for the kernel.

    `members` are by their place among the arguments. `data` is the copy that lies at `address`.
    """

    start: int
    end: int
    members: dict[int, tuple[Parameter, NDArray[Any]]] = field(default_factory=dict)
    data: NDArray[np.uint8] = field(init=False)
    address: int = 0

    @property
    def name(self) -> str:
        return "argument " + " and ".join(self.members[i][0].name for i in sorted(self.members))

    def offset(self, array: NDArray[Any]) -> int:
        return array.ctypes.data - self.start

    def view(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.ndarray(array.shape, array.dtype, self.data, self.offset(array), array.strides)

    def check_read_only(self) -> None:
        """What the kernel wrote through a writable alias is no fault."""
        writable = [array for _, array in self.members.values() if array.flags.writeable]
        for parameter, array in self.members.values():
            if any(np.may_share_memory(array, other) for other in writable):
                continue
            if array.tobytes() != self.view(array).tobytes():
                raise KernelError(
                    f"The kernel wrote to {parameter}, which is read-only. Pass a copy."
                )


def as_array(value: Any, label: object) -> NDArray[Any] | DeviceArray | None:
    """None where the value is no array. `label` names it in errors."""
    if isinstance(value, DeviceArray):
        return value
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    has_dlpack = hasattr(value, "__dlpack__")
    is_array = has_dlpack or hasattr(value, "__cuda_array_interface__")
    if isinstance(value, np.generic) or not is_array:
        return None
    array = value.detach() if getattr(value, "requires_grad", False) else value
    try:
        if has_dlpack and array.__dlpack_device__()[0] in _HOST_DEVICES:
            return np.from_dlpack(array)
        return _device_array(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise KernelError(f"Cannot pass {label}: {error}") from None


class Arguments:
    """Nothing of the caller's changes before `write_back`, so a failed launch leaves no trace."""

    def __init__(
        self,
        kernel: str,
        parameters: Sequence[Parameter],
        values: Sequence[object],
        *,
        strided: bool,
    ) -> None:
        """`strided` allows arrays that are not contiguous, for kernels that take their strides."""
        if len(values) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            takes = f"{len(parameters)} argument{'s' * (len(parameters) != 1)}"
            takes += f" ({names})" if names else ""
            raise KernelError(f"{kernel} takes {takes}, but got {len(values)}.")
        self._raw: list[bytes] = []
        self.device_arrays: list[tuple[Parameter, DeviceArray]] = []
        hosted = {}
        for index, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
            array = as_array(value, parameter) if parameter.is_pointer is not False else None
            if array is None:
                self._raw.append(scalars.pack(parameter, value))
                continue
            _check_array(parameter, array, strided)
            if isinstance(array, DeviceArray):
                self.device_arrays.append((parameter, array))
                self._raw.append(_pointer(array.address))
            else:
                hosted[index] = parameter, array
                self._raw.append(b"")
        self.spans = _spans(hosted)

    def pad(self, count: int) -> None:
        """Append null pointers, up to `count` arguments."""
        self._raw += [_pointer(0)] * (count - len(self._raw))

    def aligned(self) -> list[bool]:
        """Whether each value that the kernel will get is a multiple of `ALIGNMENT`."""
        return [raw[0] % ALIGNMENT == 0 for raw in self._values()]

    def place(self, allocate: Callable[[Span], int]) -> list[bytes]:
        """Copy the host arrays to aligned addresses that `allocate` gives. Returns raw values."""
        for span in self.spans:
            span.data = np.zeros(span.end - span.start, np.uint8)
            for _, array in span.members.values():
                span.view(array)[...] = array
            span.address = allocate(span)
        return self._values()

    def copies(self) -> list[tuple[Tensor, int]]:
        """Each host array that has elements, and the address where `place` put it."""
        return [
            (host, span.address + span.offset(array))
            for span in self.spans
            for _, (parameter, array) in sorted(span.members.items())
            if (host := describe(parameter.name.strip("'"), array))
        ]

    def write_back(self) -> None:
        for span in self.spans:
            span.check_read_only()
        for span in self.spans:
            for _, array in span.members.values():
                if array.flags.writeable:
                    array[...] = span.view(array)

    def _values(self) -> list[bytes]:
        pointers = {
            index: _pointer(span.address + span.offset(array))
            for span in self.spans
            for index, (_, array) in span.members.items()
        }
        return [pointers.get(index, raw) for index, raw in enumerate(self._raw)]


def _pointer(address: int) -> bytes:
    return address.to_bytes(8, "little")


def _device_array(array: Any) -> DeviceArray:
    from cuda.core.utils import StridedMemoryView

    view = StridedMemoryView.from_any_interface(array, _LEGACY_STREAM)
    is_contiguous, expected = True, 1
    for extent, stride in zip(reversed(view.shape), reversed(view.strides or ()), strict=False):
        is_contiguous &= extent <= 1 or stride == expected
        expected *= extent
    dtype = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return DeviceArray(view.ptr, view.device_id, dtype, is_contiguous, view)


def _bounds(array: NDArray[Any]) -> tuple[int, int]:
    return byte_bounds(array) if array.size else (array.ctypes.data, array.ctypes.data)


def _spans(hosted: dict[int, tuple[Parameter, NDArray[Any]]]) -> list[Span]:
    spans: list[Span] = []
    for (start, end), index in sorted((_bounds(hosted[each][1]), each) for each in hosted):
        if not spans or start >= spans[-1].end:
            spans.append(Span(start, end))
        span = spans[-1]
        if start != span.start:
            # Views at different offsets cannot all be aligned, so each keeps its own alignment.
            span.start -= span.start % ALIGNMENT
        span.end = max(span.end, end)
        span.members[index] = hosted[index]
    # Buffers lie in the order of the arguments, so that addresses are the same on every run.
    return sorted(spans, key=lambda span: min(span.members))


def _check_array(parameter: Parameter, array: NDArray[Any] | DeviceArray, strided: bool) -> None:
    dtype = str(array.dtype)
    if isinstance(array, np.ndarray) and (array.dtype.hasobject or not array.dtype.isnative):
        raise KernelError(f"The {parameter} has dtype {dtype}. Convert it to a plain numeric one.")
    if not parameter.accepts(dtype):
        raise KernelError(
            f"The {parameter} needs {parameter.dtype} elements, but has {dtype}. Convert it."
        )
    is_contiguous = (
        array.is_contiguous if isinstance(array, DeviceArray) else array.flags.c_contiguous
    )
    if not (is_contiguous or strided):
        raise KernelError(
            f"The {parameter} is not contiguous in C order. Pass a contiguous copy, as from "
            "np.ascontiguousarray or Tensor.contiguous."
        )
