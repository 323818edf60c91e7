"""How PTX types are held in NumPy arrays.

A value has one element for each active lane, or a single element where all lanes agree.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Elementwise = Callable[..., Array]

_KINDS = {"b": "u", "u": "u", "s": "i"}
INTEGERS: dict[str, DType] = {
    f"{prefix}{8 * size}": np.dtype(f"{kind}{size}")
    for prefix, kind in _KINDS.items()
    for size in (1, 2, 4, 8)
}
# Types that NumPy has no fast arithmetic for are held as their bits.
DTYPES: dict[str, DType] = {
    **INTEGERS,
    "pred": np.dtype(np.bool_),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    **dict.fromkeys(("e4m3", "e5m2"), np.dtype(np.uint8)),
    **dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2"), np.dtype(np.uint16)),
    **dict.fromkeys(("f16x2", "bf16x2", "tf32"), np.dtype(np.uint32)),
}


def bit_width(ptx_type: str) -> int:
    return 8 * DTYPES[ptx_type].itemsize


def unsigned_dtype(dtype: DType) -> DType:
    return INTEGERS[f"u{8 * dtype.itemsize}"]


def bits_of(value: Array) -> Array:
    return value.view(unsigned_dtype(value.dtype))


def uniform(number: int, ptx_type: str) -> Array:
    """The value whose bits are the low bits of `number` in every lane."""
    dtype = DTYPES[ptx_type]
    return np.array([number % 2 ** bit_width(ptx_type)], unsigned_dtype(dtype)).view(dtype)


def pack(*parts: Array) -> Array:
    """Join values into one wider value, with the first in its low bytes."""
    rows = np.empty((max(part.size for part in parts), len(parts)), parts[0].dtype)
    for column, part in enumerate(parts):
        rows[:, column] = part
    return rows.view(cell_dtype(rows.itemsize * len(parts))).reshape(-1)


def unpack(value: Array, dtype: DType) -> Array:
    """Split a value into a row of narrower ones for each lane."""
    return np.ascontiguousarray(value).view(dtype).reshape(value.size, -1)


def cell_dtype(nbytes: int) -> DType:
    """A dtype that moves `nbytes` at once."""
    return INTEGERS.get(f"u{8 * nbytes}") or np.dtype(f"V{nbytes}")


def per_element(function: Elementwise, ptx_type: str) -> Elementwise:
    """Apply `function` to both halves where the type is a pair such as f16x2."""
    if not ptx_type.endswith("x2"):
        return function
    half = DTYPES[ptx_type.removesuffix("x2")]

    def on_halves(*values: Array) -> Array:
        return pack(*function(*(unpack(value, half) for value in values)).T)

    return on_halves
