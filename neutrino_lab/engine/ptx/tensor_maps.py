"""Work out on the device which memory a TMA copy touches, from its descriptor and coordinates.

NVIDIA calls the descriptor opaque. Its layout here is the one that ptxas writes for
`tensormap.replace`, so it is fixed by the architecture and not by the driver.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import Value, wrap
from neutrino_lab.probes.schema import Type

#: The architectures on which the layout has been checked against real copies.
CAPABILITIES = (90,)

# Word numbers. Sizes are stored less one, and strides in units of 16 bytes.
_FORMAT, _STRIDES, _STRIDE_TOPS, _SIZES, _STEPS, _BOXES = 2, 3, 7, 8, 13, 14
#: The logarithm of each element type's size. Later types pack their elements, and are not decoded.
_LOG_BYTES = (0, 1, 2, 2, 3, 3, 1, 2, 2, 3, 1)


@dataclass(frozen=True)
class Box:
    """The part of a copy that lies within its tensor. `is_empty` holds only if that is known."""

    address: Value
    nbytes: Value
    rows: Value
    pitch: Value
    is_empty: Value


def decode(
    emit: Builder,
    descriptor: Value,
    coordinates: Sequence[Value],
    guard: Value,
    *,
    is_constant: bool,
) -> Box:
    """One that is not `is_constant` may have been rewritten, so it is read past the cache."""
    load = f"ld{'' if is_constant else '.volatile'}"
    words: dict[int, Value] = {}

    def bits(word: int, first: int = 0, count: int = 32) -> Value:
        if word not in words:
            text = f"{load}.u32 {{d}}, [{{0}}+{4 * word}]"
            words[word] = emit.op("ptx", Type.U32, descriptor, guard=guard, text=text)
        return emit.binary("and", emit.binary("shr", words[word], first), (1 << count) - 1)

    def wide(value: Value) -> Value:
        return emit.cast(value, Type.S64)

    rank, element = len(coordinates), bits(_FORMAT, 7, 4)
    sizes = sum(size << 2 * index for index, size in enumerate(_LOG_BYTES))
    log_bytes = emit.binary(
        "and", emit.binary("shr", u32(sizes), emit.binary("shl", element, 1)), 3
    )
    # Interleaved layouts and copies that skip elements touch memory in other shapes.
    is_known = emit.both(
        emit.binary("eq", bits(_FORMAT, 4, 3), rank - 1),
        emit.binary("lt", element, len(_LOG_BYTES)),
        emit.binary("eq", emit.binary("or", bits(_FORMAT, 11, 2), bits(_STEPS, 0, 3 * rank)), 0),
    )

    base = emit.binary("or", wide(bits(0)), emit.binary("shl", wide(bits(1)), 32))
    address, pitch = base, wide(u32(0))
    nbytes, rows, tall_dimensions = (
        emit.binary("shl", u32(1), log_bytes),
        wide(u32(1)),
        wide(u32(0)),
    )
    for axis, coordinate in enumerate(map(wide, coordinates)):
        box = wide(bits(_BOXES, 8 * axis - 8, 8) if axis else bits(_STEPS, 24, 8))
        first = emit.binary("max", coordinate, 0)
        last = emit.binary("min", emit.add(coordinate, box), wide(bits(_SIZES + axis)))
        extent = emit.binary("max", emit.add(emit.binary("sub", last, first), 1), 0)
        nbytes = emit.binary("mul", nbytes, emit.cast(extent, Type.U32))
        stride = emit.binary("shl", wrap(1, Type.S64), log_bytes)
        if axis:
            top = emit.binary("shl", wide(bits(_STRIDE_TOPS, 4 * axis - 4, 4)), 32)
            stride = emit.binary("shl", emit.add(top, wide(bits(_STRIDES + axis - 1))), 4)
            is_tall = emit.binary("gt", extent, 1)
            rows, pitch = emit.binary("mul", rows, extent), emit.select(is_tall, stride, pitch)
            tall_dimensions = emit.add(tall_dimensions, wide(is_tall))
        address = emit.add(address, emit.binary("mul", first, stride))

    has_rows = emit.both(is_known, emit.binary("le", tall_dimensions, 1))
    return Box(
        emit.cast(emit.select(is_known, address, base), Type.U64),
        emit.select(is_known, nbytes, 0),
        emit.cast(emit.select(has_rows, rows, 0), Type.U32),
        emit.cast(emit.select(has_rows, pitch, 0), Type.U64),
        emit.both(is_known, emit.binary("eq", nbytes, 0)),
    )
