"""What the loops share: their decorator, and reading a record."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from neutrino_lab.probes.layout import HAS_HIGH_WORDS, HAS_LOW_WORDS, HAS_MASK, LEADER_CHANGE
from neutrino_lab.trace import cell_tables as column

Cells = NDArray[np.uint32]
Integers = NDArray[np.int64]

_MOST_LANES = 64

OPTIONS = {"error_model": "numpy"}


def inlined[F: Callable[..., object]](function: F) -> F:
    """Unlike `njit`, this compiles it once, and not again for each constant that it is given."""
    return cast(F, register_jitable(forceinline=True, no_cfunc_wrapper=True, **OPTIONS)(function))


@intrinsic  # type: ignore[untyped-decorator]
def lane_scratch(context: Any) -> Any:
    """Room on the stack for a number for each lane."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(types.int64), _MOST_LANES)

    return types.CPointer(types.int64)(), generate


@inlined
def word_at(cells: Cells, at: int, word: int) -> int:
    return np.int64(cells[np.uint64(at + (word >> 2)), word & 3])  # type: ignore[return-value]


@inlined
def value_at(cells: Cells, at: int, word: int, bits: int) -> int:
    low = word_at(cells, at, word)
    return low | word_at(cells, at, word + 1) << 32 if bits == 64 else low


@inlined
def stamp_at(cells: Cells, at: int) -> int:
    return word_at(cells, at, 0) >> 16 << 32 | word_at(cells, at, 1)


@intrinsic  # type: ignore[untyped-decorator]
def _popcount(context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@inlined
def mask_at(cells: Cells, at: int, form: int, forms: Integers, warp_size: int) -> int:
    """`form` is that of the record, or of one of its further events."""
    word = forms[form, column.MASK_WORD]
    if word < 4 * forms[form, column.CELLS] or cells[np.uint64(at), 0] & HAS_MASK:
        return value_at(cells, at, word, warp_size)
    return -1 if warp_size == 64 else 0xFFFFFFFF


@inlined
def list_cells(mask: int) -> int:
    """The room for a word of each of these lanes."""
    return _popcount(mask) + 3 >> 2  # type: ignore[no-any-return]


@inlined
def record_end(cells: Cells, at: int, end: int, forms: Integers, warp_size: int) -> int:
    """Where a record ends, or -1 if it is unsound or goes past `end`."""
    tag = word_at(cells, at, 0)
    form = tag & LEADER_CHANGE
    if not 0 < form < len(forms):
        return -1
    last: int = at + forms[form, column.CELLS] + ((tag & HAS_MASK) != 0)
    if tag & (HAS_LOW_WORDS | HAS_HIGH_WORDS) and last <= end:
        lists = ((tag & HAS_LOW_WORDS) != 0) + ((tag & HAS_HIGH_WORDS) != 0)
        last += lists * list_cells(mask_at(cells, at, form, forms, warp_size))
    return last if last <= end else -1
