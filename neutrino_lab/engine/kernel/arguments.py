"""Check a launch's arguments, and copy host arrays in and out."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from neutrino_lab.engine.kernel.parameters import Parameter
from neutrino_lab.errors import KernelError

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
    """The bytes of host arrays that overlap, which must stay one buffer for the kernel."""

    start: int
    end: int
    members: list[tuple[Parameter, NDArray[Any]]]

    def __post_init__(self) -> None:
        self.data: NDArray[np.uint8] = np.empty(0, np.uint8)
        self.address = 0

    @property
    def name(self) -> str:
        return "argument " + " and ".join(parameter.name for parameter, _ in self.members)

    def view(self, array: NDArray[Any]) -> NDArray[Any]:
        offset = array.ctypes.data - self.start
        return np.ndarray(array.shape, array.dtype, self.data, offset, array.strides)


def as_array(value: object, parameter: Parameter) -> NDArray[Any] | DeviceArray | None:
    """None where the value is no array."""
    if isinstance(value, np.ndarray | DeviceArray):
        return value
    has_dlpack = hasattr(value, "__dlpack__")
    if isinstance(value, np.generic) or not (
        has_dlpack or hasattr(value, "__cuda_array_interface__")
    ):
        return None
    array: Any = value.detach() if getattr(value, "requires_grad", False) else value  # type: ignore[attr-defined]
    try:
        if has_dlpack and array.__dlpack_device__()[0] in _HOST_DEVICES:
            return np.from_dlpack(array)
        from cuda.core.utils import StridedMemoryView

        view = StridedMemoryView.from_any_interface(array, _LEGACY_STREAM)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise KernelError(f"Cannot pass {parameter}: {error}") from None
    extents = [
        (extent, stride) for extent, stride in zip(view.shape, view.strides or (), strict=False)
    ]
    is_contiguous, expected = True, 1
    for extent, stride in reversed(extents):
        is_contiguous &= extent <= 1 or stride == expected
        expected *= extent
    dtype = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return DeviceArray(view.ptr, view.device_id, dtype, is_contiguous, view)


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
            raise KernelError(
                f"{kernel} takes {len(parameters)} arguments ({names}), but got {len(values)}."
            )
        self._values: list[bytes | NDArray[Any]] = []
        self.device_arrays: list[tuple[Parameter, DeviceArray]] = []
        hosted = []
        for parameter, value in zip(parameters, values, strict=True):
            array = as_array(value, parameter) if parameter.is_pointer is not False else None
            if array is None:
                self._values.append(_scalar(parameter, value))
                continue
            _check_array(parameter, array, strided)
            if isinstance(array, DeviceArray):
                self.device_arrays.append((parameter, array))
                self._values.append(array.address.to_bytes(8, "little"))
            else:
                hosted.append((parameter, array))
                self._values.append(array)
        self.spans = _spans(hosted)

    def place(self, allocate: Callable[[Span], int]) -> list[bytes]:
        """Copy the host arrays to addresses that `allocate` gives, and return raw values."""
        addresses: dict[int, int] = {}
        for span in self.spans:
            span.data = np.zeros(span.end - span.start, np.uint8)
            for _, array in span.members:
                span.view(array)[...] = array
            span.address = allocate(span)
            addresses |= {id(a): span.address + a.ctypes.data - span.start for _, a in span.members}
        return [
            value if isinstance(value, bytes) else addresses[id(value)].to_bytes(8, "little")
            for value in self._values
        ]

    def write_back(self) -> None:
        copies = [(p, array, span.view(array)) for span in self.spans for p, array in span.members]
        for parameter, array, copy in copies:
            is_alone = not any(
                np.may_share_memory(array, a) for _, a, _ in copies if a.flags.writeable
            )
            if is_alone and not array.flags.writeable and array.tobytes() != copy.tobytes():
                raise KernelError(
                    f"The kernel wrote to {parameter}, which is read-only. Pass a copy."
                )
        for _, array, copy in copies:
            if array.flags.writeable:
                array[...] = copy


def _spans(arrays: list[tuple[Parameter, NDArray[Any]]]) -> list[Span]:
    spans: list[Span] = []
    for parameter, array in sorted(arrays, key=lambda pair: byte_bounds(pair[1])):
        start, end = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        if not spans or start >= spans[-1].end:
            spans.append(Span(start, end, []))
        spans[-1].end = max(spans[-1].end, end)
        spans[-1].members.append((parameter, array))
    # Buffers lie in the order of the arguments, so that addresses are the same on every run.
    order = [parameter for parameter, _ in arrays]
    return sorted(spans, key=lambda span: min(order.index(each) for each, _ in span.members))


def _check_array(parameter: Parameter, array: NDArray[Any] | DeviceArray, strided: bool) -> None:
    dtype, wanted = str(array.dtype), parameter.dtype
    if isinstance(array, np.ndarray) and (array.dtype.hasobject or not array.dtype.isnative):
        raise KernelError(f"The {parameter} has dtype {dtype}. Convert it to a plain numeric one.")
    # NumPy has no bfloat16 of its own, so its bits are accepted too.
    if wanted not in (None, dtype) and (wanted, dtype) != ("bfloat16", "uint16"):
        raise KernelError(f"The {parameter} needs {wanted} elements, but has {dtype}. Convert it.")
    is_contiguous = (
        array.is_contiguous if isinstance(array, DeviceArray) else array.flags.c_contiguous
    )
    if not (is_contiguous or strided):
        raise KernelError(
            f"The {parameter} is not contiguous in C order. Pass a contiguous copy, as from "
            "np.ascontiguousarray or Tensor.contiguous."
        )


def _scalar(parameter: Parameter, value: Any) -> bytes:
    wanted, nbytes = parameter.dtype, parameter.nbytes
    if value is None and parameter.is_pointer is not False:
        return bytes(8)
    if parameter.is_pointer:
        raise KernelError(f"The {parameter} needs an array, but got {type(value).__name__}.")
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if wanted is None and isinstance(value, bytes | np.generic):
        raw = value if isinstance(value, bytes) else value.tobytes()
        if len(raw) == nbytes:
            return raw
    is_float = (wanted or "").startswith("float")
    if is_float and isinstance(value, numbers.Real):
        return np.array(value, wanted).tobytes()
    is_integer = nbytes in (1, 2, 4, 8) and not is_float and wanted != "bfloat16"
    if is_integer and isinstance(value, numbers.Integral | np.bool_):
        limit = 1 << 8 * nbytes
        low, high = {"i": (-limit // 2, limit // 2), "u": (0, limit), "b": (0, 2)}.get(
            (wanted or "?")[0], (-limit // 2, limit)
        )
        if not low <= int(value) < high:
            raise KernelError(f"The {parameter} must be from {low} to {high - 1}, but is {value}.")
        return (int(value) % limit).to_bytes(nbytes, "little")
    if wanted == "bfloat16" and isinstance(value, numbers.Real):
        bits = int(np.float32(value).view(np.uint32))
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 & 0xFFFF).to_bytes(2, "little")
    needs = f"a {wanted} number" if wanted else f"a NumPy scalar of {nbytes} bytes, or an integer"
    raise KernelError(f"The {parameter} needs {needs}, but got {type(value).__name__}.")
