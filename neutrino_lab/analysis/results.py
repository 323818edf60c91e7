"""What every result says about itself, and the grouping of sites by source line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import sampling_attributes
from neutrino_lab.trace.overview import loss, sampling

if TYPE_CHECKING:
    import xarray as xr

By = Literal["site", "line"]

_NO_LINES = (
    "The kernel has no line information, so rows are instructions. Build it with -lineinfo: in "
    "extra_cuda_cflags for a PyTorch extension, in options for CuPy, and as lineinfo=True for "
    "Numba. For Triton, unset TRITON_DISABLE_LINE_INFO. Stock PyTorch has no such switch."
)


def described(
    frame: pd.DataFrame,
    launch: Launch,
    maps: Sequence[str],
    units: Mapping[str, str],
    notes: Iterable[str] = (),
) -> pd.DataFrame:
    """Attributes are not displayed, so the table's corner names what qualifies its numbers."""
    frame.attrs = _attributes(launch, maps, notes) | {"units": dict(units)}
    frame.columns.name = "; ".join(label for label, _ in _caveats(launch, maps)) or None
    return frame


def dataset(
    variables: Mapping[str, tuple[Any, Any, str]],
    coords: Mapping[str, tuple[Any, str]],
    launch: Launch,
    maps: Sequence[str],
    notes: Iterable[str] = (),
) -> xr.Dataset:
    """A variable is its dimensions, values and units. Values that are None become empty."""
    # With the Dask that it loads, xarray takes longer to import than an explorer takes to draw.
    import xarray as xr

    found = {
        name: (("unknown", np.empty(0)) if values is None else (dims, values), units)
        for name, (dims, values, units) in variables.items()
    }
    attributes = _attributes(launch, maps, notes)
    return xr.Dataset(
        {name: (*data, {"units": units} if units else {}) for name, (data, units) in found.items()},
        {
            name: (name, at, {"units": units} if units else {})
            for name, (at, units) in coords.items()
        },
        attributes,
    )


def with_sites(counts: pd.DataFrame, launch: Launch) -> pd.DataFrame:
    """Put each site's place before its counts."""
    places = launch.sites[["file", "line", "opcode"]].loc[counts.index]
    return places.assign(**{name: counts[name].array for name in counts.columns})


def by_line(frame: pd.DataFrame, sums: list[str], keys: Sequence[str] = ()) -> pd.DataFrame:
    """Add up the sites of each line. A site with no line keeps its own row, with its `site`."""
    alone = frame.index.to_series().astype("Int64").where(frame["line"].isna())
    rows = frame.reset_index(drop=True).assign(site=alone.array)
    groups = rows.groupby(["file", "line", "site", *keys], dropna=False, observed=True)
    opcodes = groups["opcode"].agg(lambda names: ", ".join(dict.fromkeys(names))).astype("str")
    return pd.concat([opcodes, groups[sums].sum()], axis=1).reset_index()


def check_by(by: str) -> None:
    if by not in ("site", "line"):
        raise TraceError(f"by must be 'site' or 'line', not {by!r}.")


def line_notes(launch: Launch) -> list[str]:
    sites = launch.code.sites if launch.code else ()
    return [_NO_LINES] if sites and all(site.line is None for site in sites) else []


def _attributes(launch: Launch, maps: Sequence[str], notes: Iterable[str]) -> dict[str, Any]:
    caveats = [sentence for _, sentence in _caveats(launch, maps)]
    sentences = [*caveats, *filter(None, [launch.reason]), *notes]
    origin = {"kernel": launch.kernel, "route": launch.route or "", "maps": list(maps)}
    return origin | sampling_attributes(launch) | {"notes": list(dict.fromkeys(sentences))}


def _caveats(launch: Launch, maps: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each as a label and as a sentence."""
    if launch.route not in ("sass", "amd") and set(maps) - {"block_sched"}:
        merged = "Counts are per PTX instruction, which the assembler can merge or split."
        yield "per PTX instruction", merged
    if launch.sample > 1 and maps:
        yield "sampled", f"It was sampled, and counts cover only {sampling(launch)}."
    if any(name.startswith("overview") for name in maps):
        yield "estimated", "Counts are estimated from the random sample that overview takes."
    if dropped := sum(launch.map(name).dropped for name in maps):
        causes = (loss(each.schema, each.dropped) for each in map(launch.map, maps) if each.dropped)
        missing = f"{dropped:,} records were dropped, and are missing here."
        yield f"{dropped:,} dropped", " ".join([missing, *causes])
