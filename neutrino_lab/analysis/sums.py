"""Exact counts and sums of the records of an array or a ring."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.schema import Field
from neutrino_lab.trace import Batch, Launch


@dataclass
class Tally:
    """Integers are Python's, so a total cannot overflow. The extremes are None without values."""

    count: int = 0
    total: float = 0
    least: float | None = None
    greatest: float | None = None

    def add(self, values: NDArray[Any], repeats: NDArray[np.int64]) -> None:
        self.count += int(repeats.sum())
        if values.dtype.kind == "f":
            self.total += float(values @ repeats)
        else:
            high, low = (half.astype(np.int64) for half in (values >> 32, values & 0xFFFFFFFF))
            self.total += (int(high @ repeats) << 32) + int(low @ repeats)
        known = [extreme for extreme in (self.least, self.greatest) if extreme is not None]
        self.least = min([values.min().item(), *known])
        self.greatest = max([values.max().item(), *known])


def tallies(
    launch: Launch, name: str, fields: list[Field], label: Field | None = None
) -> dict[str, dict[int, Tally]]:
    """For each field, a tally of its values under each value of `label`, or all under 0.

    A field counts for each active lane if it is per lane or a thread's, and else for each event.
    """
    is_threads = launch.map(name).schema.level == "thread"
    found: dict[str, dict[int, Tally]] = {field.name: defaultdict(Tally) for field in fields}
    for batch in launch.batches(name, [*found, *([label.name] if label else [])]):
        labels = batch.fields[label.name] if label else np.zeros(len(batch), np.int64)
        for field in fields:
            by_lane = is_threads or field.per_lane
            keys, values, repeats = _samples(batch, labels, batch.fields[field.name], by_lane)
            # A stable sort of 16-bit keys is a radix sort.
            order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
            for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
                if len(group):
                    found[field.name][int(keys[group[0]])].add(values[group], repeats[group])
    return found


def _samples(
    batch: Batch, labels: NDArray[Any], values: NDArray[Any], by_lane: bool
) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.int64]]:
    """Labels, values, and how often each occurs. A value that all lanes share is listed once."""
    labels, values = (each[:, None] if each.ndim == 1 else each for each in (labels, values))
    if all(each.shape[1] == 1 or not each.strides[1] for each in (labels, values)):
        repeats = np.bitwise_count(batch.mask) if by_lane else np.ones(len(batch))
        return labels[:, 0], values[:, 0], repeats.astype(np.int64)
    active = batch.active
    labels, values = (np.broadcast_to(each, active.shape)[active] for each in (labels, values))
    return labels, values, np.ones(len(values), np.int64)
