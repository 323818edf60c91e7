"""A map's layout as the integer tables that the compiled decoder reads."""

import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import CELL_WORDS, LEADER_CHANGE, MAX_CELLS, Form, MapLayout

# The columns of `Tables.forms`.
CELLS, STAMPED, MASK_WORD, SLOT, NOTE_WORD, NOTE_BITS, STRIDES_WORD, EVEN, ATTACHED = range(9)
# The columns of `Tables.sources`.
ORIGIN, WORD, BITS, OFFSET, BASE, PATTERN, SCALE, SIGNED = range(8)
#: What compacting gives in place of a size: the records are unsound, or the warps' counts differ.
OVERWRITTEN, UNEVEN = -1, -2


class Tables(NamedTuple):
    """Both arrays are indexed by the form number of a tag, and `sources` then by field."""

    forms: NDArray[np.int64]
    sources: NDArray[np.int64]
    slots: int
    warp_size: int


# By identity: a kernel's launches share one layout, which is slow to hash.
_tabulated: dict[int, Tables] = {}


def tabulate(layout: MapLayout) -> Tables:
    if id(layout) not in _tabulated:
        _tabulated[id(layout)] = _tabulate(layout)
        weakref.finalize(layout, _tabulated.pop, id(layout), None)
    return _tabulated[id(layout)]


def _tabulate(layout: MapLayout) -> Tables:
    forms = np.zeros((len(layout.forms) + 1, 9), np.int64)
    sources = np.zeros((len(forms), len(layout.schema.fields), 8), np.int64)
    slots = 1 + max((form.slot for form in layout.forms), default=-1)
    is_sound = all(_is_sound(form, layout, slots) for form in layout.forms)
    if not is_sound or layout.warp_size not in (32, 64):
        raise TraceError(f"The layout of map '{layout.schema.name}' is damaged.")
    for number, form in enumerate(layout.forms, 1):
        forms[number] = (
            *(form.cells, form.stamped, form.mask_word, form.slot),
            *(form.word, form.bits, form.strides_word, form.evenly_spaced, form.attached),
        )
        for column, source in enumerate(form.sources):
            sources[number, column] = (
                *(source.origin, source.word, source.bits, _as_int64(source.offset)),
                *(source.base, source.pattern, _as_int64(source.scale), source.signed),
            )
    return Tables(forms, sources, slots, layout.warp_size)


def _is_sound(form: Form, layout: MapLayout, slots: int) -> bool:
    """The decoder does not check its indices, and a layout can come from a file."""
    strides = 1 if form.evenly_spaced else layout.warp_size.bit_length() - 1
    spans = [(source.word, source.bits // 32) for source in form.sources]
    spans += [(form.word, form.bits // 32), (0, 1 + form.stamped)]
    spans += [(form.mask_word, layout.warp_size // 32)]
    spans += [(form.strides_word, strides)] if form.strides_word else []
    used = [slot for source in form.sources for slot in (source.base, source.pattern)]
    return (
        form.cells <= MAX_CELLS
        and slots <= len(layout.forms) < LEADER_CHANGE
        and all(0 <= word <= form.cells * CELL_WORDS - max(1, count) for word, count in spans)
        and all(-1 <= slot < slots for slot in used)
        and len(form.sources) == (0 if form.slot >= 0 else len(layout.schema.fields))
    )


def _as_int64(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)
