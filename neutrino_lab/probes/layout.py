"""How records lie in memory: the contract between the passes that write and the decoder.

docs/record-encoding.md describes it in full. In short, each warp appends 16-byte *cells* to a
stream. A record starts with a tag that names its `Form`, and whatever is the same for all records
of a form stays in the form. A *note* gives a slot one value per lane. An *event* is one `save`,
and several can share a record.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.schema import MapSchema

ENCODING = "cells"
ENCODING_VERSION = 1

CELL_WORDS = 4
CELL_BYTES = 16

# The tag is the low half of a record's first word. Zero ends a chunk.
FORM_BITS = 13
HAS_MASK = 1 << 13  # a cell with lane masks follows; without it, every lane is active
HAS_LOW_WORDS = 1 << 14  # the active lanes' low words follow, as they are not linear in the lane
HAS_HIGH_WORDS = 1 << 15  # their high words follow, as they differ
#: The form number of a cell that says which lane wrote the records after it.
LEADER_CHANGE = (1 << FORM_BITS) - 1
#: One record can hold this many, even in one cell.
MOST_EVENTS = 32
#: Clock readings keep this many bits, which at 2 GHz is 39 hours.
CLOCK_BITS = 48

#: Evenly spaced lanes are lane 0's value in this many bits, below a signed stride. The stride adds
#: to the low word only.
SPACED_VALUE_BITS = 49

#: The buffer of a launch starts with a count of the cells taken from each shard of its heap.
#: Each has a cache line, as atomic operations on one line take turns.
COUNTER_CELLS = 8
#: The shards take turns at the heap's pages. A chunk that starts in a page may end in its margin.
PAGE_CELLS, MARGIN_CELLS = 4096, 256
#: The size of every chunk is a multiple of this.
CHUNK_UNIT = 16
#: A cursor has 32 bits, and must not wrap around.
MAX_CELLS = 1 << 30


class Origin(IntEnum):
    """Where the value of a field comes from."""

    CONSTANT = 0  # `offset`
    WORDS = 1  # `offset` plus the `bits` bits at `word`
    STAMP = 2  # the record's clock reading, or the next one that ends in the `bits` bits at `word`
    SM = 3  # the warp's header
    LANES = 4  # see Source
    SPACED = 5  # `offset` plus evenly spaced lanes, which the 64 bits at `word` describe
    ROWS = 6  # see Source
    PAIR = 7  # the 32 bits at `word`, or the next 32 in the lanes of the mask that follows them


#: The origins whose lanes can differ.
PER_LANE = (Origin.LANES, Origin.SPACED, Origin.ROWS, Origin.PAIR)


@dataclass(frozen=True)
class Source:
    """For LANES, the value of a lane is `offset + base[lane] + scale * index`.

    `index` is `pattern[lane] - pattern[leader]` plus the `bits` bits at `word`, wrapped to `bits`
    bits and extended as `signed` says. `base` and `pattern` are slots, or -1 for none.

    For ROWS, the leader's value is `offset` plus the 64 bits at `word`. A row has `1 << shift`
    lanes, which are `scale` apart. If there are several rows, the signed word `pitch` says how far.
    """

    origin: Origin
    word: int = 0
    bits: int = 0
    offset: int = 0
    base: int = -1
    pattern: int = -1
    scale: int = 1
    signed: bool = False
    shift: int = 0
    pitch: int = 0


@dataclass(frozen=True)
class Form:
    """The shape of a record: a note if it has a `slot`, and otherwise an event.

    `cells` leaves out what the tag's flags add. A stamp takes the rest of the first word and the
    second. The lane mask is at `mask_word`, for which 0 stands for the first word past `cells`.
    There it is left out unless the tag says HAS_MASK.

    A note has the leader's value at `word`, of `bits` bits. From `strides_word` on, it has what
    each bit of the lane number adds to the low word. An event is followed by the `attached` notes
    that it needs. The next `more` forms describe further events of its record. One whose mask is
    empty did not happen.
    """

    cells: int
    stamped: bool
    mask_word: int = 0
    slot: int = -1
    word: int = 0
    bits: int = 0
    strides_word: int = 0
    attached: int = 0
    more: int = 0
    sources: tuple[Source, ...] = ()


@dataclass(frozen=True)
class Table:
    """A hash map: a cell that counts dropped saves, then `shards` copies of each entry.

    An entry is 64-bit words: its packed key plus 1, or 0 while it is free, and then each
    aggregate. If the keys are known when the kernel is compiled, entry `i` is for `fixed_keys[i]`.
    Otherwise there are `slots` entries to search, and one more for the key whose bits are all set.
    """

    entry_words: int
    shards: int
    slots: int
    fixed_keys: tuple[int, ...] = ()

    @property
    def entries(self) -> int:
        return self.slots + 1 if self.slots else len(self.fixed_keys)

    @property
    def cells(self) -> int:
        return 1 + -(-self.entries * self.shards * self.entry_words // 2)


@dataclass(frozen=True)
class Ring:
    """The records of a ring: `cap` of them follow the warp's header, each of `words` words.

    `starts` gives the word of the record's 64-bit number, which counts from 1, of its mask, and of
    each field. What is per lane has a plane of words for each 32 bits, with a word for each lane.
    """

    starts: tuple[int, ...]
    words: int

    @classmethod
    def of(cls, schema: MapSchema, warp_size: int) -> Ring:
        head = [2 * warp_size, 0] if schema.level == "thread" else [2, warp_size // 32]
        sizes = [
            each.type.bits // 32 * (warp_size if each.per_lane else 1) for each in schema.fields
        ]
        *starts, words = accumulate([0, *head, *sizes])
        return cls(tuple(starts), -(-words // CELL_WORDS) * CELL_WORDS)


@dataclass(frozen=True)
class MapLayout:
    """One map of one instrumented kernel. A tag's form number is its index in `forms` plus 1.

    A ring or a hash map has no forms, and is laid out as `Ring` or its `table` says.
    `slab_cells` is the room that a warp should have from the start, its header included. A map
    that `grows` takes chunks from the heap beyond that, and one that `may_exceed_cap` counts
    dropped records even when memory suffices.
    """

    schema: MapSchema
    warp_size: int
    forms: tuple[Form, ...]
    slab_cells: int
    grows: bool
    may_exceed_cap: bool
    table: Table | None = None

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> MapLayout:
        """The inverse of `dataclasses.asdict`."""
        forms = tuple(
            Form(**form | {"sources": tuple(map(_source_from_dict, form["sources"]))})
            for form in data["forms"]
        )
        table = data.get("table")
        table = table and Table(**{**table, "fixed_keys": tuple(table["fixed_keys"])})
        schema = MapSchema.from_dict(data["schema"])
        return cls(**{**data, "schema": schema, "forms": forms, "table": table})


def _source_from_dict(data: dict[str, Any]) -> Source:
    return Source(**{**data, "origin": Origin(data["origin"])})


@dataclass(frozen=True)
class BufferPlan:
    """Where the parts of one launch's buffer lie, in cells from its control cell.

    Each map has a slab for every warp, or else a table. The heap of chunks follows them, and has a
    power of two of `shards`. Before the control cell lie the 64-bit tallies: a row for each warp,
    with its dropped records for each map and then its lanes that have exited.
    """

    warps: int
    slab_cells: tuple[int, ...]
    table_cells: tuple[int, ...]
    heap_cells: int
    shards: int = 1

    def slab_start(self, map_index: int) -> int:
        return (
            COUNTER_CELLS * self.shards
            + self.warps * sum(self.slab_cells[:map_index])
            + sum(self.table_cells[:map_index])
        )

    @property
    def heap_start(self) -> int:
        return self.slab_start(len(self.slab_cells))

    @property
    def tally_bytes(self) -> int:
        # Rounded up so that slabs stay aligned to sectors.
        return -(-8 * self.warps * (len(self.slab_cells) + 1) // 256) * 256

    @property
    def nbytes(self) -> int:
        return self.tally_bytes + (self.heap_start + self.heap_cells) * CELL_BYTES

    def arguments(self) -> list[int]:
        """The 32-bit words that follow the two addresses in a probed kernel's extra argument."""
        slabs = [(self.slab_start(index), cells) for index, cells in enumerate(self.slab_cells)]
        heap = self.heap_start, self._shard_cells, self.shards - 1, self._round_cells - PAGE_CELLS
        return [*heap, *(word for slab in slabs for word in slab)]

    def heap_use(self, control: NDArray[np.uint8]) -> tuple[int, bool]:
        """By the counters: how many cells hold all chunks, and whether any was refused."""
        most = int(control.view(np.uint64)[: 2 * self.slab_start(0) : 2 * COUNTER_CELLS].max())
        cells = most if self.shards == 1 else -(-most // PAGE_CELLS) * self._round_cells
        return min(cells, self.heap_cells), most > self._shard_cells

    @property
    def _round_cells(self) -> int:
        """From one page of a shard to its next."""
        return PAGE_CELLS if self.shards == 1 else self.shards * (PAGE_CELLS + MARGIN_CELLS)

    @property
    def _shard_cells(self) -> int:
        pages = self.heap_cells // self._round_cells
        return self.heap_cells if self.shards == 1 else pages * PAGE_CELLS
