"""A map's layout as the integer tables that the compiled decoder reads."""

import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import (
    CELL_WORDS,
    LEADER_CHANGE,
    MAX_CELLS,
    PER_LANE,
    Form,
    MapLayout,
    Origin,
)

# The columns of `Tables.forms`.
CELLS, STAMPED, MASK_WORD, SLOT, NOTE_WORD, NOTE_BITS = range(6)
STRIDES_WORD, ATTACHED, MORE, PLAIN_EVENTS = range(6, 10)
# The columns of `Tables.sources`.
ORIGIN, WORD, BITS, OFFSET, BASE, PATTERN, SCALE, SIGNED, SHIFT, PITCH = range(10)
#: What compacting gives in place of a number, if the records are unsound.
OVERWRITTEN = -1


class Tables(NamedTuple):
    """Both arrays are indexed by the form number of a tag, and `sources` then by field.

    `varies` says of each field whether its lanes can differ.
    """

    forms: NDArray[np.int64]
    sources: NDArray[np.int64]
    slots: int
    warp_size: int
    varies: tuple[bool, ...]


# By identity: a kernel's launches share one layout, which is slow to hash.
_tabulated: dict[int, Tables] = {}


def tabulate(layout: MapLayout) -> Tables:
    if id(layout) not in _tabulated:
        _tabulated[id(layout)] = _tabulate(layout)
        weakref.finalize(layout, _tabulated.pop, id(layout), None)
    return _tabulated[id(layout)]


def _tabulate(layout: MapLayout) -> Tables:
    forms = np.zeros((len(layout.forms) + 1, PLAIN_EVENTS + 1), np.int64)
    sources = np.zeros((len(forms), len(layout.schema.fields), PITCH + 1), np.int64)
    slots = 1 + max((form.slot for form in layout.forms), default=-1)
    is_sound = all(_is_sound(number, layout, slots) for number in range(len(layout.forms)))
    if not is_sound or layout.warp_size not in (32, 64):
        raise TraceError(f"The layout of map '{layout.schema.name}' is damaged.")
    for number, form in enumerate(layout.forms, 1):
        forms[number] = (
            *(form.cells, form.stamped, _mask_word(form), form.slot),
            *(form.word, form.bits, form.strides_word, form.attached),
            *(form.more, _plain_events(layout.forms[number - 1 : number + form.more])),
        )
        for column, source in enumerate(form.sources):
            sources[number, column] = (
                *(source.origin, source.word, source.bits, _as_int64(source.offset)),
                *(source.base, source.pattern, _as_int64(source.scale), source.signed),
                *(source.shift, source.pitch),
            )
    varies = np.isin(sources[:, :, ORIGIN], PER_LANE).sum(0) > 0
    return Tables(forms, sources, slots, layout.warp_size, tuple(varies.tolist()))


def _mask_word(form: Form) -> int:
    return form.mask_word or form.cells * CELL_WORDS


def _plain_events(sharing: tuple[Form, ...]) -> int:
    """The events of a record with no flags in its tag, or 0 where its form does not tell."""
    has_masks = any(_mask_word(form) < form.cells * CELL_WORDS for form in sharing)
    return 0 if has_masks or sharing[0].attached or sharing[0].slot >= 0 else len(sharing)


def _is_sound(index: int, layout: MapLayout, slots: int) -> bool:
    """The decoder does not check its indices, and a layout can come from a file."""
    form, mask_words = layout.forms[index], layout.warp_size // 32
    words, sharing = form.cells * CELL_WORDS, layout.forms[index : index + 1 + form.more]
    strides = layout.warp_size.bit_length() - 1
    spans = [(source.word, source.bits // 32) for source in form.sources]
    spans += [(each.word, 2 + mask_words) for each in form.sources if each.origin is Origin.PAIR]
    spans += [(each.pitch, 1) for each in form.sources if 1 << each.shift % 8 < layout.warp_size]
    spans += [(form.word, form.bits // 32), (0, 1 + form.stamped)]
    # A mask past the form's cells lies in the one that the tag adds.
    spans += [(_mask_word(form) - CELL_WORDS * (_mask_word(form) >= words), mask_words)]
    spans += [(form.strides_word, strides)] if form.strides_word else []
    used = [slot for source in form.sources for slot in (source.base, source.pattern)]
    return (
        form.cells <= MAX_CELLS
        and slots <= len(layout.forms) < LEADER_CHANGE
        and all(0 <= word <= words - max(1, count) for word, count in spans)
        and len(sharing) == 1 + form.more > 0
        and all((each.cells, each.slot) == (form.cells, form.slot) for each in sharing)
        and all(0 <= each.shift < 8 for each in form.sources)
        and all(-1 <= slot < slots for slot in used)
        and len(form.sources) == (0 if form.slot >= 0 else len(layout.schema.fields))
    )


def _as_int64(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)
