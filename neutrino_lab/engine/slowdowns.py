"""Sum up a benchmark's launches in a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from neutrino_lab.engine.collecting import TOO_LARGE
from neutrino_lab.engine.tickets import Ticket
from neutrino_lab.trace.metadata import LaunchInfo

if TYPE_CHECKING:
    import pandas as pd

_COLUMN_TYPES = {
    **{"kernel": "str", "grid_dim": "object", "block_dim": "object"},
    **{"original_us": "float64", "probed_us": "float64", "slowdown": "float64"},
    **{"extra_registers": "Int64", "original_spread_us": "float64", "probed_spread_us": "float64"},
    **{"route": "str", "reason": "str"},
}
_NO_TIME = "The CPU executor counts steps, which say nothing of a GPU's time."
_DROPPED = "Records were dropped, so a full trace would cost more. Raise --max-bytes."


class Sample(NamedTuple):
    ticket: Ticket
    round: int
    is_probed: bool


Group = list[tuple[Sample, LaunchInfo]]


def slowdown_table(samples: Sequence[Sample], notes: Sequence[str]) -> pd.DataFrame:
    """The run's `notes` are in its `attrs`."""
    import pandas as pd

    groups: dict[object, Group] = {}
    for sample in samples:
        for info in _chosen(sample):
            variant = info.variant and (info.variant.registers, info.variant.settings)
            key = info.kernel, info.grid_dim, info.block_dim, variant
            groups.setdefault(key, []).append((sample, info))
    table = pd.DataFrame(map(_row, groups.values()), columns=list(_COLUMN_TYPES))
    table = table.astype(_COLUMN_TYPES)
    table.attrs["notes"] = list(notes)
    return table


def _chosen(sample: Sample) -> Iterator[LaunchInfo]:
    """A graph that ran as a whole also has copies, and kernels that were not chosen."""
    is_graph = sample.ticket.info.grid_dim is None
    infos = (launch.info for launch in Ticket.launches([sample.ticket]))
    return (info for info in infos if not is_graph or info.status == "skipped")


def _row(group: Group) -> dict[str, Any]:
    original = [pair for pair in group if not pair[0].is_probed]
    probed = [(s, info) for s, info in group if s.is_probed and info.status != "skipped"]
    (before, before_spread), (after, after_spread) = map(_median_and_spread, (original, probed))
    info, grant = group[0][1], probed[0][0].ticket.grant if probed else None
    reasons = [
        *(each.reason for _, each in group if each.status == "skipped"),
        *(_NO_TIME for _, each in group if each.duration_steps is not None),
        *(_DROPPED for _, each in probed if TOO_LARGE in each.reason),
    ]
    return {
        **{"kernel": info.kernel, "grid_dim": info.grid_dim, "block_dim": info.block_dim},
        **{"original_us": before, "probed_us": after, "slowdown": after / (before or np.nan)},
        **{"original_spread_us": before_spread, "probed_spread_us": after_spread},
        "extra_registers": grant and grant.code.extra_registers,
        "route": grant and grant.info.route,
        "reason": next(iter(reasons), ""),
    }


def _median_and_spread(group: Group) -> tuple[float, float]:
    """Over the rounds, of the mean launch in each."""
    rounds: dict[int, list[float]] = {}
    for sample, info in group:
        if info.duration_us is not None:
            rounds.setdefault(sample.round, []).append(info.duration_us)
    means = [sum(times) / len(times) for times in rounds.values()]
    low, median, high = np.percentile(means, (25, 50, 75)) if means else [np.nan] * 3
    return float(median), float(high - low)
