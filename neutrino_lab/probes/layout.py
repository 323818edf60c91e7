"""How records lie in memory: the contract between the passes that write and the decoder.

docs/record-encoding.md describes it in full. In short, each warp appends 16-byte *cells* to a
stream. A record starts with a tag that names its `Form`, and whatever is the same for all records
of a form stays in the form. A *note* gives a slot one value per lane; an *event* is one `save`,
whose per-lane fields are computed from slots.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from neutrino_lab.probes.schema import MapSchema

ENCODING = "cells"
ENCODING_VERSION = 1

CELL_WORDS = 4
CELL_BYTES = 16

# The tag is the low half of a record's first word. Zero ends a chunk.
FORM_BITS = 13
HAS_MASK = 1 << 13  # a cell with the lane mask follows; without it, every lane is active
HAS_LOW_WORDS = 1 << 14  # every lane's low word follows, as they are not linear in the lane
HAS_HIGH_WORDS = 1 << 15  # every lane's high word follows, as they differ
#: The form number of a cell that says which lane wrote the records after it.
LEADER_CHANGE = (1 << FORM_BITS) - 1
#: Clock readings keep this many bits, which at 2 GHz is 39 hours.
CLOCK_BITS = 48

#: The buffer of a launch starts with the count of heap cells taken, padded to a sector.
CONTROL_CELLS = 2
#: A cursor has 30 bits for the cell.
MAX_CELLS = 1 << 30


class Origin(IntEnum):
    """Where the value of a field comes from."""

    CONSTANT = 0  # `offset`
    WORDS = 1  # `bits` bits at `word`
    STAMP = 2  # the record's clock reading
    SM = 3  # the warp's header
    LANES = 4  # see Source


@dataclass(frozen=True)
class Source:
    """For LANES, the value of a lane is `offset + base[lane] + scale * index`.

    `index` is `pattern[lane] - pattern[leader]` plus the `bits` bits at `word`, wrapped to `bits`
    bits and extended as `signed` says. `base` and `pattern` are slots, or -1 for none.
    """

    origin: Origin
    word: int = 0
    bits: int = 0
    offset: int = 0
    base: int = -1
    pattern: int = -1
    scale: int = 1
    signed: bool = False


@dataclass(frozen=True)
class Form:
    """The shape of a record: a note if it has a `slot`, and otherwise an event.

    `cells` leaves out what the tag's flags add. A stamp takes the rest of the first word and the
    second. `mask_word` is a word that always holds the lane mask, or 0. A note has the leader's
    value at `word`, of `bits` bits. From `strides_word` on, it has what each bit of the lane
    number adds to the low word: only for the first bit, if the lanes are `evenly_spaced`. An event
    is followed by the `attached` notes that it needs.
    """

    cells: int
    stamped: bool
    mask_word: int = 0
    slot: int = -1
    word: int = 0
    bits: int = 0
    strides_word: int = 0
    evenly_spaced: bool = False
    attached: int = 0
    sources: tuple[Source, ...] = ()


@dataclass(frozen=True)
class MapLayout:
    """One map of one instrumented kernel. A tag's form number is its index in `forms` plus 1.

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

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> MapLayout:
        """The inverse of `dataclasses.asdict`."""
        forms = tuple(
            Form(**form | {"sources": tuple(map(_source_from_dict, form["sources"]))})
            for form in data["forms"]
        )
        return cls(**{**data, "schema": MapSchema.from_dict(data["schema"]), "forms": forms})


def _source_from_dict(data: dict[str, Any]) -> Source:
    return Source(**{**data, "origin": Origin(data["origin"])})


@dataclass(frozen=True)
class BufferPlan:
    """Where the parts of one launch's buffer lie, in cells from its control cell.

    Each map has a slab for every warp. The heap of chunks follows them. Before the control cell
    lie the 64-bit tallies: a row for each warp, with its dropped records for each map and
    then its lanes that have exited.
    """

    warps: int
    slab_cells: tuple[int, ...]
    heap_cells: int

    def slab_start(self, map_index: int) -> int:
        return CONTROL_CELLS + self.warps * sum(self.slab_cells[:map_index])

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
        return [self.heap_start, self.heap_cells, *(word for slab in slabs for word in slab)]
