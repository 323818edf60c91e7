"""The names that a probe can use, for editors and for `help`. See docs/probes.md.

Probes are compiled from their source and never executed, so nothing here does anything.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Protocol, TypeAlias

type _Level = Literal["thread", "warp"]

u32: TypeAlias = int
"""An unsigned 32-bit integer. `u32(x)` converts: integers wrap, and floats saturate."""
u64: TypeAlias = int
"""An unsigned 64-bit integer. `u64(x)` converts: integers wrap, and floats saturate."""
s32: TypeAlias = int
"""A signed 32-bit integer. `s32(x)` converts: integers wrap, and floats saturate."""
s64: TypeAlias = int
"""A signed 64-bit integer. `s64(x)` converts: integers wrap, and floats saturate."""
f32: TypeAlias = float
"""A 32-bit float. `f32(x)` rounds to the nearest."""
f64: TypeAlias = float
"""A 64-bit float. `f64(x)` rounds to the nearest."""

type per_lane[T] = Annotated[T, "per lane"]
"""`per_lane[T]` gives a field of a warp-level map one value for each lane."""
type key[T] = Annotated[T, "key"]
"""`key[T]` is an integer that picks the row of a hash map. Keys have at most 64 bits in all."""
type count = int
"""A field of a hash map that counts saves. `save` takes no value for it."""
type sum[T] = Annotated[T, "sum"]
"""`sum[T]` is a field of a hash map that adds up its values."""
type min[T] = Annotated[T, "min"]
"""`min[T]` is a field of a hash map that keeps the least value."""
type max[T] = Annotated[T, "max"]
"""`max[T]` is a field of a hash map that keeps the greatest value."""
type histogram[T] = Annotated[T, "histogram"]
"""`histogram[T]` is a field of a hash map that counts unsigned values: 0, 1, 2–3, 4–7 and so on."""

addr: u64 = 0
"""The address of this lane's access, with its offset, as it was before the instruction."""
bytes: u32 = 0
"""The bytes that this lane reads or writes."""
kind: u32 = 0
"""0 for a load, 1 for a store and 2 for an atomic."""
rows: u32 = 0
"""The equal rows that the bytes lie in. Only a TMA copy has more than 1, and 0 if it is unknown."""
pitch: u64 = 0
"""The bytes from the start of one row to the start of the next."""
site: u32 = 0
"""This tracepoint's row in `Launch.sites`."""
out: u64 = 0
"""The bits of the instruction's first operand, usually its result. It exists only after."""
in1: u64 = 0
"""The bits of the operand after `out`, such as the value of a store, extended with zeros."""
in2: u64 = 0
"""The bits of the operand after `in1`."""
in3: u64 = 0
"""The bits of the operand after `in2`."""
in4: u64 = 0
"""The bits of the operand after `in3`."""
predicate: bool = True
"""Whether the instruction's guard holds in this lane. Use it with `predicated=False`."""
flops: u32 = 0
"""The floating-point operations of this tensor-core instruction, for this warp."""
instructions: u32 = 0
"""The PTX instructions of this basic block or piece of a region."""
region: u32 = 0
"""The number of the marked region. Results show its name."""


class _Map(Protocol):
    def save(self, *values: float) -> None:
        """Record one value for each field, in order, but none for a `count`."""


def Map(
    level: _Level = "thread",
    type: Literal["array", "ring", "hash"] = "array",
    size: int | None = None,
    cap: int | Literal["dynamic"] | None = None,
) -> Callable[[type], _Map]:
    """Declare a map on a class of fields.

    Parameters
    ----------
    level
        Whether each thread saves, or each warp.
    type
        An array keeps the first records, a ring the latest, and a hash combines them by key.
    size
        Ignored, as the fields say it. The original Neutrino's files have it.
    cap
        The records for each thread or warp: 1 by default, or "dynamic" for all, in an array.
        A ring needs a number. For a hash, it is the room for keys: 1024 by default.
    """
    return _not_on_the_host


def probe(
    pos: str, level: _Level = "thread", before: bool = False, predicated: bool = True
) -> Callable[[Callable[[], None]], object]:
    """Run a function at tracepoints.

    Parameters
    ----------
    pos
        Classes such as "global" and "kernel", or opcodes such as "ld.shared". `:` separates them.
    level
        With "warp", lanes whose predicate fails still update their registers with the others.
    before
        Run before the instruction, and not after it.
    predicated
        With False, run also where the instruction's predicate fails.
    """
    return _not_on_the_host


def _not_on_the_host(declared: object) -> Any:
    return declared


def clock() -> u64:
    """The SM's cycle counter."""


def elapsed() -> u64:
    """SM cycles since this warp started. It takes less room in a record than `clock()`."""


def time() -> u64:
    """The GPU-wide timer, in nanoseconds."""


def smid() -> u32:
    """The SM on which this warp started."""


def cuid() -> u32:
    """The same as `smid()`."""


def block() -> u32:
    """The linear index of this block in the grid."""


def thread() -> u32:
    """The linear index of this thread in its block."""


def warp() -> u32:
    """The index of this warp in its block."""


def lane() -> u32:
    """The index of this thread in its warp."""


def active_mask() -> u64:
    """A bit for each lane that runs this line together with this one."""


def ballot(condition: float) -> u64:
    """A bit for each of the active lanes in which `condition` holds."""


def warp_sum[Number: (int, float)](value: Number) -> Number:
    """The sum over the active lanes, in the type of `value`."""


def warp_min[Number: (int, float)](value: Number) -> Number:
    """The least value among the active lanes."""


def warp_max[Number: (int, float)](value: Number) -> Number:
    """The greatest value among the active lanes."""


def wait() -> None:
    """Stall until the instruction's result has arrived. For a probe that runs after it."""


def popcount(value: int) -> u32:
    """The number of ones in the value's magnitude, as `int.bit_count` gives it."""


def as_u32(value: float) -> u32:
    """The low 32 bits of a value, unsigned."""


def as_s32(value: float) -> s32:
    """The low 32 bits of a value, signed. `as_s32(out)` reads an int result."""


def as_u64(value: float) -> u64:
    """The bits of a value, unsigned."""


def as_s64(value: float) -> s64:
    """The bits of a value, signed."""


def as_f32(value: float) -> f32:
    """The float that the low 32 bits spell. `as_f32(out)` reads a float result."""


def as_f64(value: float) -> f64:
    """The double that the bits spell."""
