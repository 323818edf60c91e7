"""Describe an array without running its class's overrides or any work on a device."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from neutrino_lab.trace.metadata import Tensor

Reader = Callable[[str, Any], Tensor | None]

#: With an older one, `_jax` might not notice a donation.
_OLDEST_JAX = 0, 8


def describe(name: str, value: object) -> Tensor | None:
    """None for what is no array, or has no plain memory."""
    read = reader(value)
    try:
        tensor = read(name, value) if read else None
    except (RuntimeError, TypeError, ValueError):
        # Such as sparse, nested, sharded and uninitialised arrays.
        return None
    return tensor if tensor and tensor.address and 0 not in tensor.shape else None


def bounds(tensor: Tensor) -> tuple[int, int]:
    """Its first byte, and one past its last."""
    start, end = tensor.address, tensor.address + tensor.itemsize
    for size, stride in zip(tensor.shape, tensor.strides, strict=True):
        if stride < 0:
            start += (size - 1) * stride
        else:
            end += (size - 1) * stride
    return start, end


def gradient(value: Any) -> object:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        base = torch._C.TensorBase
        # Asking whether a view is a leaf rebuilds its history, and can fail.
        is_leaf = not base._is_view(value) and base.is_leaf.__get__(value)
        return base.grad.__get__(value) if is_leaf else None


def class_of(value: object) -> type:
    """A class with a hash of its own counts as opaque, since caching it would run that."""
    kind = type(value)
    metaclass: Any = type(kind)
    return kind if metaclass.__hash__ is type.__hash__ else object


def reader(value: object) -> Reader | None:
    return class_reader(class_of(value))


@lru_cache(4096)
def class_reader(kind: type) -> Reader | None:
    if issubclass(kind, np.ndarray):
        return _numpy
    if (torch := sys.modules.get("torch")) and issubclass(kind, getattr(torch, "Tensor", ())):
        # A class with dispatch of its own, such as a fake tensor, need not have memory.
        is_plain = kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__  # type: ignore[attr-defined]
        return read_torch if is_plain else None
    library = str(kind.__module__).partition(".")[0]
    if (library, kind.__name__) == ("cupy", "ndarray"):
        return _cupy
    if (library, kind.__name__) == ("jaxlib", "ArrayImpl"):
        version = getattr(sys.modules.get("jax"), "__version_info__", ())
        return _jax if version >= _OLDEST_JAX else None
    return None


def read_torch(name: str, value: Any) -> Tensor | None:
    core = sys.modules["torch"]._C
    base = core.TensorBase
    with core.DisableTorchFunction():
        # Asking a copy-on-write tensor for its address copies it.
        if core._is_cow_tensor(value):
            return None
        address, itemsize = base.data_ptr(value), base.element_size(value)
        shape, strides = tuple(base.size(value)), base.stride(value)
        dtype = str(base.dtype.__get__(value)).removeprefix("torch.")
    return Tensor(name, address, shape, tuple(each * itemsize for each in strides), dtype, itemsize)


def _numpy(name: str, value: Any) -> Tensor:
    array = np.asarray(value)
    address = array.__array_interface__["data"][0]
    return Tensor(name, address, array.shape, array.strides, str(array.dtype), array.itemsize)


def _cupy(name: str, value: Any) -> Tensor:
    dtype = value.dtype
    return Tensor(name, value.data.ptr, value.shape, value.strides, str(dtype), dtype.itemsize)


def _jax(name: str, value: Any) -> Tensor | None:
    # An array that is being donated counts as deleted. Asking for its address would wait for
    # the very launch that is held up here. On the host, it waits for the array's computation.
    if value.is_deleted() or (value.platform() == "cpu" and not value.is_ready()):
        return None
    shape, dtype = value.shape, value.dtype
    strides = [dtype.itemsize] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    address = value.unsafe_buffer_pointer()
    return Tensor(name, address, shape, tuple(strides), str(dtype), dtype.itemsize)
