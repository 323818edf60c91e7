"""Launches made from explicit events, by an encoder that shares no code with the product's.

    launch = dmat_launch([[[access(10, 0x1000)], []]])   # events, indexed [block][warp]
    launch = block_sched_launch(start=[[0, 5]], elapsed=[[90, 80]], sm=[[3, 3]])
    launch = tiled_launch(blocks=1024, steps=255)        # 4 million events

Keywords that a function does not name replace fields of the launch's `LaunchInfo`.
"""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neutrino_lab.probes.layout import (
    HAS_HIGH_WORDS,
    HAS_LOW_WORDS,
    HAS_MASK,
    Form,
    MapLayout,
    Origin,
    Source,
)
from neutrino_lab.probes.schema import ACCESS_KINDS, Field, MapSchema, Type, Unit
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.metadata import Device, KernelCode, LaunchInfo, Site
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.streams import Streams
from neutrino_lab.trace.table import MapTable

#: Field values by name, and optionally "mask". A per-lane field has one value, or 32.
Event = Mapping[str, Any]
Events = Sequence[Sequence[Sequence[Event]]]

LANES = 32
ALL_LANES = LOW_WORD = 0xFFFFFFFF
#: The clock's low word wraps 1000 cycles after the origin.
CLOCK_ORIGIN = (7 << 32) - 1000
TIME_ORIGIN = 1_798_000_000_123_456_789

GPU = Device("NVIDIA H100 80GB HBM3", 0, "sm_90a", 132, 2_000_000, {"l2_cache_size": 50 << 20})
CPU = Device("CPU executor", 0, "sm_80", 4, None)
#: Keywords that make a launch one of the CPU executor's.
ON_CPU = {"route": "cpu", "device": CPU, "duration_us": None, "duration_steps": 5000}

CODE = KernelCode(
    assembly="// tiled\nld.global.v4.f32\nld.global.v4.f32\nst.global.v4.f32\natom.global.add\n",
    sources={"tiled.py": "def tiled():\n    a = load(A)\n    b = load(B)\n    store(C, a @ b)\n"},
    sites=(
        Site("ld.global.v4.f32", "tiled", 2, "tiled.py", 2),
        Site("ld.global.v4.f32", "tiled", 3, "tiled.py", 3),
        Site("st.global.v4.f32", "tiled", 4, "tiled.py", 4, "write back"),
        Site("atom.global.add", "tiled", 5),
    ),
    registers=40,
    extra_registers=8,
    regions=("load", "write back"),
)

DMAT = MapSchema(
    "dmat",
    "warp",
    None,
    (
        Field("clock", Type.U64, False, Unit.ELAPSED),
        Field("site", Type.U32, False, Unit.SITE),
        Field("kind", Type.U32, False, Unit.KIND),
        Field("addr", Type.U64, True, Unit.ADDRESS),
        Field("nbytes", Type.U32, True, Unit.BYTES),
    ),
)
DMAT_WITH_SHAPES = replace(
    DMAT,
    fields=(
        *DMAT.fields,
        Field("rows", Type.U32, False),
        Field("pitch", Type.U64, False, Unit.BYTES),
    ),
)
BLOCK_SCHED = MapSchema(
    "block_sched",
    "warp",
    1,
    (
        Field("start", Type.U64, False, Unit.CLOCK),
        Field("elapsed", Type.U64, False, Unit.CYCLES),
        Field("cuid", Type.U32, False),
    ),
)

LATENCY = MapSchema(
    "latency",
    "warp",
    64,
    (
        Field("site", Type.U32, False, Unit.SITE, "key"),
        Field("loads", Type.U64, False, Unit.NONE, "sum"),
        Field("cycles", Type.U64, False, Unit.CYCLES, "sum"),
        Field("slowest", Type.U64, False, Unit.CYCLES, "max"),
        Field("spread", Type.U64, False, Unit.CYCLES, "histogram"),
    ),
    "hash",
)

#: Where the three matrices of `tiled_launch` start.
MATRICES = (0x7F00_0000_0000, 0x7F01_0000_0000, 0x7F02_0000_0000)


def access(
    clock: int,
    addr: int | Sequence[int],
    *,
    nbytes: int | Sequence[int] = 4,
    site: int = 0,
    kind: str = "load",
    mask: int = ALL_LANES,
) -> Event:
    """An event of dmat. A single `addr` is lane 0's, and the other lanes follow it closely."""
    if isinstance(addr, int):
        addr = [addr + lane * int(np.max(nbytes)) for lane in range(LANES)]
    scalars = {"clock": clock, "site": site, "kind": ACCESS_KINDS.index(kind)}
    return scalars | {"addr": addr, "nbytes": nbytes, "mask": mask}


def copy(clock: int, addr: int, nbytes: int, rows: int = 1, pitch: int = 0, mask: int = 1) -> Event:
    """An event of DMAT_WITH_SHAPES."""
    return {**access(clock, addr, nbytes=nbytes, mask=mask), "rows": rows, "pitch": pitch}


def encode(
    schema: MapSchema,
    events: Events,
    *,
    sm: ArrayLike = 0,
    start_clock: ArrayLike = 0,
    start_time: ArrayLike = 0,
    dropped: ArrayLike = 0,
) -> MapRecords:
    """Encode `events[block][warp]`. The keywords broadcast to `[block, warp]`.

    Clock readings, in keywords and fields, count from CLOCK_ORIGIN and TIME_ORIGIN.
    """
    shape = (len(events), len(events[0]))
    sms, clocks, times, drops = (
        _per_warp(x, shape) for x in (sm, start_clock, start_time, dropped)
    )
    warps = [warp for block in events for warp in block]
    words, cell_count = [], []
    for header, clock, warp in zip(_headers(sms, clocks, times), clocks, warps, strict=True):
        stream = [*header, *(word for e in warp for word in _event_words(schema, e, int(clock)))]
        words += stream
        cell_count.append(len(stream) // 4)
    cells = np.array(words, np.uint32).reshape(-1, 4)
    streams = Streams(cells, np.array(cell_count), np.array([len(warp) for warp in warps]), drops)
    return MapRecords(_plain_layout(schema), shape, lambda: streams)


def launch_of(*maps: MapRecords, **info: Any) -> Launch:
    """A probed launch of one or more maps of the same shape."""
    blocks, warps = maps[0].shape
    default = LaunchInfo(
        "tiled", (blocks, 1, 1), (warps * LANES, 1, 1), 0, GPU, 7, "probed", "ptx", duration_us=12.5
    )
    named = {records.schema.name: records for records in maps}
    return Launch(replace(default, **info), CODE, named, {n: f"# probe {n}\n" for n in named})


def table_launch(schema: MapSchema, rows: Sequence[Any], dropped: int = 0, **info: Any) -> Launch:
    """A hash map with a value for each field in each row. A histogram's is what it counted."""
    columns = {}
    for index, field in enumerate(schema.fields):
        values = [row[index] for row in rows]
        if field.role == "histogram":
            counts = [np.bincount([v.bit_length() for v in seen], minlength=65) for seen in values]
            columns[field.name] = np.array(counts, np.int64).reshape(-1, 65)
        else:
            columns[field.name] = np.array(values, {"u": "u8", "s": "i8", "f": "f8"}[field.type[0]])
    empty = dmat_launch([[[]]], **info)
    maps = {schema.name: MapTable(schema, columns, dropped)}
    return Launch(empty.info, CODE, maps, {schema.name: f"# probe {schema.name}\n"})


def latency_launch(by_site: Mapping[int, Sequence[int]], **options: Any) -> Launch:
    rows = [(site, len(seen), sum(seen), max(seen), seen) for site, seen in by_site.items()]
    return table_launch(LATENCY, rows, **options)


def unprobed_launch(kernel: str, status: Any = "skipped", reason: str = "") -> Launch:
    return Launch(LaunchInfo(kernel, (1, 1, 1), (32, 1, 1), 0, GPU, 0, status, reason=reason))


def dmat_launch(events: Events, **options: Any) -> Launch:
    """`events[block][warp]` lists `access`es. Takes the keywords of `encode` too."""
    names = ("sm", "start_clock", "start_time", "dropped")
    per_warp = {name: options.pop(name) for name in names if name in options}
    return launch_of(encode(DMAT, events, **per_warp), **options)


def block_sched_launch(
    start: ArrayLike,
    elapsed: ArrayLike,
    sm: ArrayLike,
    start_time: ArrayLike | None = None,
    **info: Any,
) -> Launch:
    """Arrays are indexed `[block, warp]`. The timer defaults to one tick for two cycles."""
    columns = np.stack(np.broadcast_arrays(start, elapsed, sm), -1)
    events = [
        [[dict(zip(("start", "elapsed", "cuid"), warp, strict=True))] for warp in block]
        for block in columns.tolist()
    ]
    times = columns[..., 0] // 2 if start_time is None else start_time
    records = encode(BLOCK_SCHED, events, sm=sm, start_clock=start, start_time=times)
    return launch_of(records, **info)


def tiled_addresses(blocks: int, warps: int, steps: int) -> NDArray[np.int64]:
    """Lane 0's address in `tiled_launch`, indexed `[block, warp, event]`."""
    block, warp, step = np.ogrid[:blocks, :warps, :steps]
    side, pitch = math.isqrt(blocks), _pitch(blocks, steps)
    row, column = block // side * warps * 4 + warp * 4, block % side * 128
    addresses = np.empty((blocks, warps, 2 * steps + 1), np.int64)
    addresses[..., 0:-1:2] = MATRICES[0] + row * pitch + step * 128
    addresses[..., 1:-1:2] = MATRICES[1] + (step * warps + warp) * 4 * pitch + column
    addresses[..., -1:] = MATRICES[2] + row * pitch + column
    return addresses


def tiled_lane_offsets(blocks: int, steps: int) -> NDArray[np.int64]:
    """What each lane adds to lane 0's address in `tiled_launch`: four rows of 128 bytes."""
    lane = np.arange(LANES)
    return lane // 8 * _pitch(blocks, steps) + lane % 8 * 16


def tiled_launch(blocks: int = 1024, warps: int = 8, steps: int = 255, **info: Any) -> Launch:
    """A tiled matmul under dmat: each warp loads A and B `steps` times, then stores C.

    Those are sites 0, 1 and 2, and every lane moves 16 bytes. Blocks run in waves over the SMs.
    """
    rng = np.random.default_rng(0)
    shape, count, pitch = (blocks, warps), 2 * steps + 1, _pitch(blocks, steps)
    elapsed = rng.integers(300, 500, (blocks * warps, count)).cumsum(1)
    wave, sm = np.divmod(np.arange(blocks)[:, None], GPU.sm_count)
    started = (wave * (elapsed.max() + 500) + rng.integers(0, 200, shape)).ravel()
    started -= started.min()

    cells = np.zeros((blocks * warps, 3 + count, 4), np.uint32)
    cells[:, 0] = _headers(_per_warp(sm, shape), started, started // 2)
    cells[:, 1:3] = [[4, 0, 16, 32], [64, pitch, 2 * pitch, 0]]
    clocks = CLOCK_ORIGIN + started[:, None] + elapsed
    addresses = tiled_addresses(blocks, warps, steps).reshape(-1, count)
    cells[:, 3:, 0] = np.array([1, 2] * steps + [3]) | clocks >> 32 << 16
    for word, value in enumerate((clocks, addresses, addresses >> 32), 1):
        cells[:, 3:, word] = value & LOW_WORD

    def site_form(site: int, kind: int) -> Form:
        site_source, kind_source, size = (
            Source(Origin.CONSTANT, offset=n) for n in (site, kind, 16)
        )
        address = Source(Origin.LANES, word=2, bits=64, pattern=0)
        return Form(
            1, True, sources=(Source(Origin.STAMP), site_source, kind_source, address, size)
        )

    pattern = Form(2, False, slot=0, word=1, bits=32, strides_word=2)
    forms = (site_form(0, 0), site_form(1, 0), site_form(2, 1), pattern)
    counts = (np.full(blocks * warps, n) for n in (3 + count, count, 0))
    streams = Streams(cells.reshape(-1, 4), *counts)
    layout = MapLayout(DMAT, LANES, forms, 32, True, False)
    return launch_of(MapRecords(layout, shape, lambda: streams), **info)


def _pitch(blocks: int, steps: int) -> int:
    return 128 * max(steps, math.isqrt(blocks))


def _per_warp(value: ArrayLike, shape: tuple[int, int]) -> NDArray[np.int64]:
    return np.broadcast_to(np.asarray(value, np.int64), shape).flatten()


def _headers(
    sm: NDArray[np.int64], start_clock: NDArray[np.int64], start_time: NDArray[np.int64]
) -> NDArray[np.int64]:
    clock, time = CLOCK_ORIGIN + start_clock, TIME_ORIGIN + start_time
    return np.stack([sm | clock >> 32 << 16, clock, time, time >> 32], 1) & LOW_WORD


def _plain_layout(schema: MapSchema) -> MapLayout:
    """Form 1 is the event, with two words for each field. Per-lane fields have a note each."""
    sources, notes = [], []
    for index, field in enumerate(schema.fields):
        if field.per_lane:
            sources.append(Source(Origin.LANES, base=len(notes)))
            notes.append(Form(2, False, slot=len(notes), word=1, bits=64, strides_word=3))
        else:
            sources.append(Source(Origin.WORDS, word=2 + 2 * index, bits=field.type.bits))
    event = Form(len(sources) // 2 + 1, False, attached=len(notes), sources=tuple(sources))
    return MapLayout(schema, LANES, (event, *notes), 32, True, schema.cap is not None)


def _event_words(schema: MapSchema, event: Event, started: int) -> list[int]:
    mask = event.get("mask", ALL_LANES)
    words, notes = [1, 0], []
    for field in schema.fields:
        value = event[field.name]
        if field.per_lane:
            values = value if np.ndim(value) else [value] * LANES
            notes.append([_bits(field, lane_value, started) for lane_value in values])
        bits = 0 if field.per_lane else _bits(field, value, started)
        words += [bits & LOW_WORD, bits >> 32]
    words += [0] * (-len(words) % 4)
    if mask != ALL_LANES:
        words[0] |= HAS_MASK
        words += [mask, 0, 0, 0]
    for form, values in enumerate(notes, 2):
        words += _note_words(form, values)
    return words


def _note_words(form: int, values: list[int]) -> list[int]:
    lows, highs = [value & LOW_WORD for value in values], [value >> 32 for value in values]
    strides = [(lows[1 << bit] - lows[0]) & LOW_WORD for bit in range(5)]
    linear = [
        (lows[0] + sum(stride for bit, stride in enumerate(strides) if lane >> bit & 1)) & LOW_WORD
        for lane in range(LANES)
    ]
    words = [form, lows[0], highs[0], *strides]
    if lows != linear:
        words[0] |= HAS_LOW_WORDS
        words += lows
    if len(set(highs)) > 1:
        words[0] |= HAS_HIGH_WORDS
        words += highs
    return words


def _bits(field: Field, value: Any, started: int) -> int:
    if field.type.is_float:
        return int.from_bytes(
            struct.pack("<f" if field.type is Type.F32 else "<d", value), "little"
        )
    origins = {
        Unit.CLOCK: CLOCK_ORIGIN,
        Unit.TIME: TIME_ORIGIN,
        Unit.ELAPSED: CLOCK_ORIGIN + started,
    }
    return (int(value) + origins.get(field.unit, 0)) % (1 << field.type.bits)
