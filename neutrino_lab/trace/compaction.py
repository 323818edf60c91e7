"""Putting the cells that a kernel wrote in order."""

import numpy as np

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import CELL_WORDS, BufferPlan, MapLayout
from neutrino_lab.trace.cell_tables import tabulate
from neutrino_lab.trace.streams import Cells, Counts, Streams


def compact(
    layout: MapLayout,
    plan: BufferPlan,
    map_index: int,
    cells: Cells,
    dropped: Counts | None,
) -> Streams:
    from neutrino_lab.trace import cell_kernels

    chunks = cell_kernels.find_chunks(cells, plan.heap_start, map_index)
    chunks = chunks[np.lexsort((chunks[:, 1], chunks[:, 0]))]
    slab_cells, sizes = plan.slab_cells[map_index], chunks[:, 3] - chunks[:, 2]
    # Each record of a lane other than 0 can add two changes of leader.
    room = plan.warps * slab_cells + int(sizes.sum() + 2 * sizes[chunks[:, 1] != 0].sum())
    out = np.empty((room, CELL_WORDS), np.uint32)
    counts = np.empty((3, plan.warps), np.int64)
    schema, written = layout.schema, -1
    if (chunks[:, 1] < layout.warp_size).all():
        written = cell_kernels.compact(
            cells,
            plan.slab_start(map_index),
            slab_cells,
            chunks,
            tabulate(layout).forms,
            layout.warp_size,
            schema.cap if schema.cap and schema.level == "warp" else -1,
            out,
            counts,
        )
    if written < 0:
        raise TraceError(
            f"The records of map '{schema.name}' were overwritten on the device. "
            "Check the kernel for out-of-bounds writes, with compute-sanitizer for example."
        )
    if dropped is not None:
        counts[2] += dropped
    return Streams(out[:written], counts[0], counts[1], counts[2])
