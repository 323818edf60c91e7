"""Encoding records that come in another layout, with the value of every lane written out."""

from collections.abc import Sequence

import numpy as np

from neutrino_lab.probes.layout import (
    CELL_WORDS,
    HAS_HIGH_WORDS,
    HAS_LOW_WORDS,
    Form,
    Origin,
    Source,
)
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace.streams import Cells, Counts, Streams


def plain_forms(schema: MapSchema, warp_size: int) -> tuple[Form, ...]:
    """An event with its mask and its own fields, and then a note for each per-lane field."""
    word, sources = 1 + warp_size // 32, []
    notes: list[Form] = []
    for field in schema.fields:
        if field.per_lane:
            sources.append(Source(Origin.LANES, base=len(notes)))
            notes.append(Form(1, False, slot=len(notes), word=1, bits=field.type.bits))
        else:
            sources.append(Source(Origin.WORDS, word, field.type.bits))
            word += field.type.bits // 32
    cells = -(-word // CELL_WORDS)
    return Form(cells, False, mask_word=1, attached=len(notes), sources=tuple(sources)), *notes


def plain_streams(
    schema: MapSchema,
    headers: Cells,
    event_count: Counts,
    dropped: Counts,
    masks: Cells,
    fields: Sequence[Cells],
) -> Streams:
    """`masks` and `fields` have a row of words for each event, with all low words first."""
    head = [_constant(masks, 1), masks]
    tail: list[Cells] = []
    for field, words in zip(schema.fields, fields, strict=True):
        if field.per_lane:
            tag = 2 + len(tail) // 2 | HAS_LOW_WORDS | HAS_HIGH_WORDS * (field.type.bits == 64)
            tail += [_constant(masks, tag, 0, 0, 0), words]
        else:
            head.append(words)
    head.append(_constant(masks, *[0] * (-sum(part.shape[1] for part in head) % CELL_WORDS)))
    events = np.hstack(head + tail)
    cell_count = event_count * (events.shape[1] // CELL_WORDS)
    starts = cell_count.cumsum() - cell_count
    cells = np.insert(events.reshape(-1, CELL_WORDS), starts, headers, axis=0)
    return Streams(cells, cell_count + 1, event_count, dropped)


def _constant(like: Cells, *words: int) -> Cells:
    return np.broadcast_to(np.array(words, np.uint32), (len(like), len(words)))
