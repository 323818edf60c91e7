"""Loops that Numba compiles once, and that later processes load without it.

They run without Numba's runtime, so their callers make every array, and without the GIL. A loop
takes arrays, numbers and named tuples of those, and returns an integer or nothing.
"""

import ctypes
import hashlib
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.trace import native

Integers = NDArray[np.int64]

#: A product with this has well mixed high bits.
SCRAMBLER = 0x2545F4914F6CDD1D

_SOURCES = ("native.py", "../analysis/*.py", "../probes/schema.py")
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def compiled[F: Callable[..., object]](function: F) -> F:
    """A loop for Python to call. Arrays that it writes must be contiguous."""
    return cast(F, _Loop(function))


def inlined[F: Callable[..., object]](function: F) -> F:
    """A part of loops. Called from Python, it runs as Python."""
    return cast(F, _Part(function))


class _Part:
    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def __call__(self, *arguments: object) -> object:
        return self._function(*arguments)

    @cached_property
    def _numba_type_(self) -> Any:
        import numba

        # Numba's types refer to their functions only weakly.
        self._jitted = numba.njit(forceinline=True, **_OPTIONS)(self._function)
        return numba.typeof(self._jitted)


class _TrailingZeros:
    @property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target
        from numba.cpython.unsafe.numbers import trailing_zeros

        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(trailing_zeros)


class _Loop:
    """Calls by Numba's own convention: where to put a result and an exception, then flat values."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._by_types: dict[object, Callable[..., int]] = {}

    def __call__(self, *arguments: object) -> int:
        result, exception = ctypes.c_int64(), ctypes.c_void_p()
        arrays: list[NDArray[Any]] = []
        values = [ctypes.byref(result), ctypes.byref(exception)]
        types = _flatten(arguments, values, arrays)
        if types not in self._by_types:
            name = f"{self._function.__name__}-{hashlib.sha256(types.encode()).hexdigest()[:8]}"
            address = native.load(name, _SOURCES, partial(self._build, arguments))
            self._by_types[types] = ctypes.CFUNCTYPE(ctypes.c_int)(address)
        if self._by_types[types](*values) > 0:
            raise RuntimeError(f"The compiled loop {self._function.__name__} raised an exception.")
        return result.value

    def _build(self, arguments: tuple[object, ...]) -> tuple[str, str]:
        import numba

        types = tuple(map(_numba_type, arguments))
        jitted = numba.njit(types, **_OPTIONS)(self._function)
        return jitted.inspect_llvm(types), jitted.overloads[types].fndesc.llvm_func_name


def _flatten(value: Any, values: list[Any], arrays: list[NDArray[Any]]) -> str:
    """Add its machine values, and the arrays that those point into. Returns its type in words."""
    if isinstance(value, tuple):
        return f"({','.join([_flatten(each, values, arrays) for each in value])})"
    if isinstance(value, np.ndarray):
        arrays.append(array := np.ascontiguousarray(value))
        # Numba's arrays begin with two owners, which only its runtime uses.
        words = 0, 0, array.size, array.itemsize, array.ctypes.data, *array.shape, *array.strides
        values += map(ctypes.c_int64, words)
        return f"{array.dtype.str}[{array.ndim}]"
    kind = ctypes.c_double if isinstance(value, float) else ctypes.c_int64
    values.append(kind(value))
    return kind.__name__


def _numba_type(value: Any) -> Any:
    import numba

    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(list(map(_numba_type, value)), type(value))
    if isinstance(value, np.ndarray):
        return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, "C")
    return numba.float64 if isinstance(value, float) else numba.int64


_trailing_zeros = cast(Callable[[int], int], _TrailingZeros())


@inlined
def next_lane(mask: int) -> tuple[int, int]:
    """A mask's first lane, and its others. A test of each lane mispredicts on irregular masks."""
    return _trailing_zeros(mask), mask & mask - 1


@inlined
def bit_count(word: int) -> int:
    """Of 64 bits. LLVM makes this one instruction."""
    count = 0
    while word:
        count, word = count + 1, word & word - 1
    return count


@inlined
def count_up_to(ordered: Integers, value: int) -> int:
    """`np.searchsorted(ordered, value, "right")`, which takes Numba a second to compile."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] <= value else (low, middle)
    return low


def lane_rows(values: NDArray[np.generic], *, narrow: bool = False) -> Integers:
    """A per-lane field as one type for Numba. With `narrow`, a shared value has one column."""
    values = values[:, :1] if narrow and not values.strides[1] else values
    return np.ascontiguousarray(values).view(np.int64)
