"""Each loop as a C function of the addresses of its arrays, their shapes and its numbers."""

from typing import Any

import numba
import numpy as np
from numba import carray, types

from neutrino_lab.trace.loops import decoding, headers, merging
from neutrino_lab.trace.loops.common import OPTIONS, inlined


def compile_entry(name: str) -> Any:
    numbers = types.CPointer(types.int64)
    signature = types.int64(types.CPointer(types.voidptr), numbers, numbers)
    loops = _find_chunks, _order_chunks, _compact, _close_gaps, _earliest_start, _decode
    entries = {each.__name__: each for each in loops}
    return numba.cfunc(signature, **OPTIONS)(entries[f"_{name}"])


@inlined
def _cells(arrays: Any, shapes: Any, index: int) -> Any:
    return carray(arrays[index], (shapes[3 * index], 4), np.uint32)


@inlined
def _row(arrays: Any, shapes: Any, index: int) -> Any:
    return carray(arrays[index], shapes[3 * index], np.int64)


@inlined
def _table(arrays: Any, shapes: Any, index: int) -> Any:
    return carray(arrays[index], (shapes[3 * index], shapes[3 * index + 1]), np.int64)


@inlined
def _cube(arrays: Any, shapes: Any, index: int) -> Any:
    shape = shapes[3 * index], shapes[3 * index + 1], shapes[3 * index + 2]
    return carray(arrays[index], shape, np.int64)


def _find_chunks(arrays: Any, shapes: Any, numbers: Any) -> int:
    return merging.find_chunks(
        _cells(arrays, shapes, 0), _table(arrays, shapes, 1), numbers[0], numbers[1]
    )


def _order_chunks(arrays: Any, shapes: Any, numbers: Any) -> int:
    return merging.order_chunks(_cells(arrays, shapes, 0), _table(arrays, shapes, 1))


def _compact(arrays: Any, shapes: Any, numbers: Any) -> int:
    return merging.compact(
        _cells(arrays, shapes, 0),
        _table(arrays, shapes, 1),
        _table(arrays, shapes, 2),
        _cells(arrays, shapes, 3),
        _table(arrays, shapes, 4),
        numbers[0],
        numbers[1],
        numbers[2],
        numbers[3],
        numbers[4],
        numbers[5],
        numbers[6],
    )


def _earliest_start(arrays: Any, shapes: Any, numbers: Any) -> int:
    return headers.earliest_start(_cells(arrays, shapes, 0), _row(arrays, shapes, 1), numbers[0])


def _decode(arrays: Any, shapes: Any, numbers: Any) -> int:
    return decoding.decode(
        _cells(arrays, shapes, 0),
        _row(arrays, shapes, 1),
        _row(arrays, shapes, 2),
        _table(arrays, shapes, 3),
        _cube(arrays, shapes, 4),
        _table(arrays, shapes, 5),
        _table(arrays, shapes, 6),
        _table(arrays, shapes, 7),
        _cube(arrays, shapes, 8),
        _row(arrays, shapes, 9),
        (numbers[0], numbers[1]),
        numbers[2],
        numbers[3],
    )


def _close_gaps(arrays: Any, shapes: Any, numbers: Any) -> int:
    spread, out = _cells(arrays, shapes, 0), _cells(arrays, shapes, 2)
    return merging.close_gaps(spread, _row(arrays, shapes, 1), out, numbers[0])
