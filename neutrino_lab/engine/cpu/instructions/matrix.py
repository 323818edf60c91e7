"""Tensor core instructions, whose matrices are spread over the registers of a warp.

A register holds a tile of 8 rows. Four neighbouring lanes hold one row of it between them.
"""

import re
from collections.abc import Sequence

import numpy as np

from neutrino_lab.engine.cpu.code import Collective
from neutrino_lab.engine.cpu.faults import ThreadError, UnsupportedError
from neutrino_lab.engine.cpu.instructions.integer import clamp
from neutrino_lab.engine.cpu.instructions.transfer import memory_operand
from neutrino_lab.engine.cpu.instructions.warp import collective
from neutrino_lab.engine.cpu.rounding import encode, numbers_of
from neutrino_lab.engine.cpu.schedule import WARP_SIZE
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.values import DTYPES, Array, bit_width, cell_dtype, pack, unpack
from neutrino_lab.engine.cpu.wave import Lanes

_ROWS = 8
_LANES_PER_ROW = 4
_SHAPES = {
    **dict.fromkeys(("f16", "bf16"), ("m16n8k8", "m16n8k16")),
    **dict.fromkeys(("s8", "u8"), ("m8n8k16", "m16n8k16", "m16n8k32")),
    **dict.fromkeys(("e4m3", "e5m2"), ("m16n8k16", "m16n8k32")),
    "tf32": ("m16n8k4", "m16n8k8"),
    "f64": ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"),
}
_MATRIX_COUNTS = {"x1": 1, "x2": 2, "x4": 4}


def _require_whole_warps(lanes: Lanes) -> None:
    if lanes.count != WARP_SIZE * np.count_nonzero(lanes.in_warp):
        first = np.argmax(np.bitwise_count(lanes.from_warps(lanes.masks)) < WARP_SIZE)
        message = "is in a warp of fewer than 32 threads. Matrix instructions need all 32."
        raise ThreadError(lanes.ids[first], message)


def _register_type(element: str) -> str:
    return "b64" if element == "f64" else "b32"


def _numbers(lanes: Lanes, registers: Sequence[Array], element: str) -> Array:
    """The elements of a fragment, by register, warp, row, lane within the row, and position."""
    raw = np.concatenate([lanes.spread(register) for register in registers])
    numbers = numbers_of(raw.view(DTYPES[element]), element).astype(np.float64)
    return numbers.reshape(len(registers), lanes.count // WARP_SIZE, _ROWS, _LANES_PER_ROW, -1)


def _factor(tiles: Array, rows: int) -> Array:
    """Assemble A, or B transposed. Successive registers go down the rows first, then along k."""
    tiles = tiles.reshape(-1, rows // _ROWS, *tiles.shape[1:])
    return tiles.transpose(2, 1, 3, 0, 4, 5).reshape(tiles.shape[2], rows, -1)


def _multiply_accumulate(site: Site) -> Collective:
    if len(site.types) != 4 or not {*site.types[1:3]} <= _SHAPES.keys():
        raise UnsupportedError
    d_type, a_type, b_type, c_type = site.types
    m, n, k = map(int, re.findall(r"\d+", site.choice(_SHAPES[a_type])))
    site.choice(("row",))
    site.choice(("col",))
    site.ignore("rn")
    saturates = site.flag("satfinite")

    def register_count(elements: int, element: str) -> int:
        return elements * bit_width(element) // (WARP_SIZE * bit_width(_register_type(element)))

    a, b, c = (
        site.readers(position, _register_type(element), register_count(elements, element))
        for position, elements, element in (
            (1, m * k, a_type),
            (2, n * k, b_type),
            (3, m * n, c_type),
        )
    )
    d = site.writers(0, _register_type(d_type), register_count(m * n, d_type))

    def multiply(lanes: Lanes, mask: Array, *registers: Array) -> Sequence[Array]:
        _require_whole_warps(lanes)
        left = _factor(_numbers(lanes, registers[: len(a)], a_type), m)
        right = _factor(_numbers(lanes, registers[len(a) : -len(c)], b_type), n)
        product = left @ np.ascontiguousarray(right.transpose(0, 2, 1))
        # Each lane has two neighbouring columns of each tile of the result.
        by_lane = product.reshape(-1, m // _ROWS, WARP_SIZE, 2).transpose(1, 3, 0, 2)
        addend = _numbers(lanes, registers[-len(c) :], c_type).transpose(0, 4, 1, 2, 3)
        total = by_lane.reshape(-1, lanes.count) + addend.reshape(-1, lanes.count)
        if d_type == "s32":
            return list(
                clamp(total.astype(np.int64), "s32") if saturates else total.astype(np.int64)
            )
        encoded = encode(total, d_type).reshape(len(d), -1, lanes.count)
        return [pack(*elements) for elements in encoded]

    return collective(site, multiply, [*a, *b, *c], d)


def _transposed(tiles: Array) -> Array:
    """Transpose each run of 8 by 8 16-bit elements."""
    return np.ascontiguousarray(tiles.view(np.uint16).reshape(-1, _ROWS, _ROWS).transpose(0, 2, 1))


def _load_matrix(site: Site) -> Collective:
    site.choice(("m8n8",))
    site.type_among(("b16",))
    count, transposes = _MATRIX_COUNTS[site.choice(_MATRIX_COUNTS)], site.flag("trans")
    address, access = memory_operand(site, 1, cell_dtype(16), writes=False)

    def load(lanes: Lanes, mask: Array, addresses: Array) -> Sequence[Array]:
        _require_whole_warps(lanes)
        names_a_row = lanes.lane_ids < _ROWS * count
        loading = lanes.where(names_a_row)
        rows = access.load(loading, lanes.spread(addresses)[names_a_row])
        words = (_transposed(rows) if transposes else rows).view(np.uint32)
        return list(words.reshape(-1, count, WARP_SIZE).transpose(1, 0, 2).reshape(count, -1))

    return collective(site, load, [address], site.writers(0, "b32", count))


def _move_matrix(site: Site) -> Collective:
    site.choice(("m8n8",))
    site.choice(("trans",))

    def transpose(lanes: Lanes, mask: Array, tile: Array) -> Sequence[Array]:
        _require_whole_warps(lanes)
        halves = unpack(lanes.spread(tile), DTYPES["b16"])
        return [_transposed(halves).view(np.uint32).reshape(-1)]

    return collective(site, transpose, site.sources("b32"), site.results("b32"))


DECODERS: dict[str, Decoder] = {
    "mma": _multiply_accumulate,
    "ldmatrix": _load_matrix,
    "movmatrix": _move_matrix,
}
