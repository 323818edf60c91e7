"""Moves, loads, stores and the conversion of addresses."""

import numpy as np

from neutrino_lab.engine.cpu.access import Access
from neutrino_lab.engine.cpu.code import Action, Reader
from neutrino_lab.engine.cpu.faults import ThreadError, UnsupportedError
from neutrino_lab.engine.cpu.memory import WINDOW_BYTES, WINDOWS
from neutrino_lab.engine.cpu.site import Decoder, Site, assign
from neutrino_lab.engine.cpu.values import (
    DTYPES,
    INTEGERS,
    Array,
    DType,
    bit_width,
    cell_dtype,
    pack,
    unpack,
)
from neutrino_lab.engine.cpu.wave import Lanes
from neutrino_lab.ptx_syntax import Name

# Every access is at once visible to all threads, and nothing is cached.
ORDERINGS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "mmio")
SCOPES = ("cta", "cluster", "gpu", "gl", "sys")
CACHE_HINTS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "L1", "L2")

_SPACES = {
    **{space: space for space in WINDOWS},
    **{"shared::cta": "shared", "param::entry": "param", "param::func": "param"},
}
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_BYTE = np.dtype(np.uint8)


def state_space(site: Site) -> str:
    return _SPACES[site.option(_SPACES, "generic")]


def memory_operand(site: Site, position: int, dtype: DType, writes: bool) -> tuple[Reader, Access]:
    site.ignore(*ORDERINGS, *SCOPES, *CACHE_HINTS)
    address, space = site.scope.address(site.operand(position), state_space(site))
    return address, Access(space, dtype, writes)


def nothing(lanes: Lanes) -> None:
    """The action of an instruction that only takes its step."""


def _vector(site: Site) -> tuple[int, DType]:
    """The number of elements moved, and the dtype of all of them together."""
    count, dtype = _VECTORS.get(site.option(_VECTORS), 1), DTYPES[site.type]
    return count, dtype if count == 1 else cell_dtype(count * dtype.itemsize)


def _scatter_elements(site: Site, read: Reader, element: str, count: int) -> Action:
    writes = site.writers(0, element, count)
    if count == 1:
        return lambda lanes: writes[0](lanes, read(lanes))

    def action(lanes: Lanes) -> None:
        for write, column in zip(writes, unpack(read(lanes), DTYPES[element]).T, strict=True):
            write(lanes, column)

    return action


def _gather_elements(site: Site, element: str, count: int) -> Reader:
    reads = site.readers(1, element, count)
    return reads[0] if count == 1 else lambda lanes: pack(*[read(lanes) for read in reads])


def _move(site: Site) -> Action:
    site.expect_operands(2)
    count, _ = _vector(site)
    if count > 1:
        return _scatter_elements(site, _gather_elements(site, site.type, count), site.type, count)
    results, sources = len(site.elements(0)), len(site.elements(1))
    whole, part = (
        site.type if parts == 1 else f"b{bit_width(site.type) // parts}"
        for parts in (results, sources)
    )
    if not {whole, part} <= DTYPES.keys():
        raise UnsupportedError
    read = _gather_elements(site, part, sources)
    if results > 1:
        return _scatter_elements(site, read, whole, results)
    return assign(site.writers(0, whole, 1)[0], np.asarray, [read])


def _load(site: Site) -> Action:
    count, dtype = _vector(site)
    address, access = memory_operand(site, 1, dtype, writes=False)
    return _scatter_elements(
        site, lambda lanes: access.load(lanes, address(lanes)), site.type, count
    )


def _store(site: Site) -> Action:
    count, dtype = _vector(site)
    address, access = memory_operand(site, 0, dtype, writes=True)
    read = _gather_elements(site, site.type, count)
    return lambda lanes: access.store(lanes, address(lanes), read(lanes))


def _convert_address(site: Site) -> Action:
    ptx_type = site.type_among(("u64",))
    sign, window = -1 if site.flag("to") else 1, WINDOWS[state_space(site)]
    offset = np.uint64(sign * window % 2**64)
    return site.compute(lambda address: address + offset, ptx_type, ptx_type)


def _is_in_space(site: Site) -> Action:
    space = state_space(site)
    # Global memory, which includes the parameters, is all that lies outside the other windows.
    names = ("shared", "local", "const") if space == "global" else (space,)
    windows = [WINDOWS[name] // WINDOW_BYTES for name in names]

    def test(address: Array) -> Array:
        return np.isin(address // WINDOW_BYTES, windows, invert=space == "global")

    return site.compute(test, "pred", "u64")


def _copy_async(site: Site) -> Action:
    """The copy is done at once, which is one of the timings that PTX allows."""
    site.choice(("async",))
    if site.option(("commit_group", "wait_group", "wait_all")):
        return nothing
    site.choice(("ca", "cg"))
    size = getattr(site.operand(2), "value", None)
    if size not in (4, 8, 16):
        raise UnsupportedError("it should copy 4, 8 or 16 bytes")
    source_size = _source_size(site, size)
    target, store = memory_operand(site, 0, cell_dtype(size), writes=True)
    source, load = memory_operand(site, 1, cell_dtype(size), writes=False)
    load_byte = Access(load.space, _BYTE)

    def action(lanes: Lanes) -> None:
        sizes = lanes.spread(source_size(lanes))
        if sizes.max() > size:
            message = f"reads {sizes.max()} bytes for a copy of {size}. Lower the source size."
            raise ThreadError(lanes.ids[sizes.argmax()], message)
        values = np.zeros(lanes.count, load.dtype)
        is_whole = sizes == size
        if (whole := lanes.where(is_whole)).count:
            values[is_whole] = load.load(whole, source(whole))
        for byte in range(sizes.max(initial=0, where=~is_whole)):
            has_byte = ~is_whole & (sizes > byte)
            part = lanes.where(has_byte)
            unpack(values, _BYTE)[has_byte, byte] = load_byte.load(part, source(part) + byte)
        store.store(lanes, target(lanes), values)

    return action


def _source_size(site: Site, size: int) -> Reader:
    """How many bytes of a `cp.async` come from memory. The rest are zeros."""
    if len(site.operands) - ("L2::cache_hint" in site.unused) < 4:
        return site.reader(2, "u32")
    operand = site.operand(3)
    register = site.scope.register(operand) if isinstance(operand, Name) else None
    if register and register.type == "pred":
        is_ignored = site.reader(3, "pred")
        return lambda lanes: np.where(is_ignored(lanes), 0, size)
    return site.reader(3, "u32")


def _create_policy(site: Site) -> Action:
    site.ignore("fractional", "range", "cvt", "global", *CACHE_HINTS)
    return assign(site.writer(0, site.type_among(INTEGERS)), lambda: np.zeros(1, np.uint64), [])


def _hint(site: Site) -> Action:
    site.ignore(*ORDERINGS, *SCOPES, *CACHE_HINTS, *_SPACES, "proxy", "alias", "async")
    return nothing


DECODERS: dict[str, Decoder] = {
    "mov": _move,
    **dict.fromkeys(("ld", "ldu"), _load),
    "st": _store,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "cp": _copy_async,
    "createpolicy": _create_policy,
    **dict.fromkeys(("membar", "fence", "prefetch", "prefetchu", "nanosleep", "pmevent"), _hint),
}
