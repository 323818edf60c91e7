"""Work out a warp's integers for two made-up launches, to see what its addresses are like.

Nothing that is recorded depends on this being right: it only picks the encoding to try first.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

#: A row for each launch, and a column for each lane.
Samples = NDArray[np.int64]
_LANES = np.arange(32)
_LAUNCHES = np.arange(2)[:, None] + 0 * _LANES
_MULTIPLIER = 0x2545F4914F6CDD1D

OPERATIONS: dict[str, Callable[..., Samples]] = {
    **dict.fromkeys(("mov", "cvt", "cvta"), lambda value: value),
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"shl": np.left_shift, "shr": np.right_shift, "min": np.minimum, "max": np.maximum},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    "mad": lambda first, second, third: first * second + third,
    # The made-up indices are small, and real ones are many times their divisor.
    "div": lambda first, second: first // (second + (second == 0)) + 1 + _LAUNCHES,
    "rem": lambda first, second: first % (second + (second == 0)) + 32 * (1 + _LAUNCHES),
    "selp": lambda first, second, condition: second + (condition & 1) * (first - second),
    "bfe": lambda value, start, count: value >> start & (1 << count) - 1,
}


def walk(successors: Sequence[Sequence[int]]) -> Iterator[int]:
    """Code from top to bottom, with a second turn of each loop, which shows what that carries."""
    last_jumps = {to: at for at, targets in enumerate(successors) for to in targets if to <= at}
    starts = {at: to for to, at in last_jumps.items()}
    for index in range(len(successors)):
        yield index
        yield from range(starts.get(index, index + 1), index + 1)


def constant(value: int) -> Samples:
    return np.full_like(_LAUNCHES, (value + (1 << 63)) % (1 << 64) - (1 << 63))


def special(name: str, row_lanes: int) -> Samples:
    """A name that no instruction writes. A row of the block has `row_lanes` of the warp's lanes."""
    known = {
        "%laneid": _LANES + 0 * _LAUNCHES,
        "%tid.x": _LANES % row_lanes + (32 * _LAUNCHES if row_lanes == 32 else 0),
        "%tid.y": _LANES // row_lanes + 32 // row_lanes * _LAUNCHES,
        "%tid.z": 0 * _LAUNCHES,
        "%ntid.x": 256 >> _LAUNCHES if row_lanes == 32 else constant(row_lanes),
        "%ntid.y": 64 >> _LAUNCHES,
        **{f"%ctaid.{axis}": 1 + _LAUNCHES for axis in "xyz"},
    }
    return known[name] if name in known else parameter(name, bits=32)


def parameter(name: str, *inputs: Samples, bits: int) -> Samples:
    """Sizes and pointers are mostly round numbers, and larger than the made-up indices."""
    return 256 * (16 + _scrambled(name, inputs) % (144 if bits <= 32 else 1 << 30))


def unknown(name: str, *inputs: Samples) -> Samples:
    """As data are. Lanes with the same inputs get the same value."""
    return _scrambled(name, inputs) % (1 << 15)


def narrowed(value: Samples, *, signed: bool) -> Samples:
    return value.astype(np.int32 if signed else np.uint32).astype(np.int64)


def varies(value: Samples) -> bool:
    return bool((value != value[:, :1]).any())


def _scrambled(name: str, inputs: tuple[Samples, ...]) -> Samples:
    value = _LAUNCHES + 2 * zlib.crc32(name.encode())
    for each in (*inputs, 0, 0):
        value = (value ^ value >> 29) * _MULTIPLIER + each
    return value >> 20
