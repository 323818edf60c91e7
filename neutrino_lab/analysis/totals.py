"""The total of each field of a map, and its rate."""

from typing import Any

import pandas as pd

from neutrino_lab.analysis.meanings import amount_fields
from neutrino_lab.analysis.required import required_schema
from neutrino_lab.analysis.sums import Tally, tallies
from neutrino_lab.probes.schema import Unit
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import sampling_attributes, unit_attributes

_HAVE_RATES = (Unit.BYTES, Unit.FLOPS)


def totals(launch: Launch, name: str) -> pd.DataFrame:
    """A row for each field of an array or a ring that can be added up.

    The columns are `units`, `count`, `total`, `mean`, `min`, `max` and, for bytes and FLOPs,
    `per_second` of the launch's `duration_us`. What is unknown is None. A sampled launch adds
    `estimated_total`, scaled to all blocks, and has `estimated_per_second` instead.
    """
    fields = amount_fields(required_schema(launch, name))
    found = tallies(launch, name, fields)
    rows = [_row(launch, field.unit, found[field.name].get(0, Tally())) for field in fields]
    index = pd.Index([field.name for field in fields], name="field")
    frame = pd.DataFrame(rows, index, list(_row(launch, Unit.NONE, Tally())), object)
    frame.attrs.update(sampling_attributes(launch))
    return frame


def _row(launch: Launch, unit: Unit, tally: Tally) -> dict[str, Any]:
    row = {
        "units": unit_attributes(unit, launch).get("units", ""),
        "count": tally.count,
        "total": tally.total,
        "mean": tally.total / tally.count if tally.count else None,
        "min": tally.least,
        "max": tally.greatest,
    }
    whole = tally.total * launch.block_count / len(launch.recorded_blocks)
    rate = whole * 1e6 / launch.duration_us if unit in _HAVE_RATES and launch.duration_us else None
    if launch.sample == 1:
        return row | {"per_second": rate}
    return row | {"estimated_total": whole, "estimated_per_second": rate}
