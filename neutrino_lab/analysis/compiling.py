"""Numba's decorators, as the analyses use them."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., object])


def compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True)(function))


def inlined(function: F) -> F:
    return cast(F, numba.njit(inline="always")(function))


@compiled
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
    return np.require(values, requirements=["C", "W"]).view(np.int64)
