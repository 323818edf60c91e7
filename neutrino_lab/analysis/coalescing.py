"""How well the lanes of a warp share sectors of global memory, and banks of shared memory."""

import pandas as pd

from neutrino_lab.analysis.requests import site_requests
from neutrino_lab.analysis.required import required_map
from neutrino_lab.analysis.results import By, by_line, check_by, described, line_notes, with_sites
from neutrino_lab.analysis.tensor_index import locate
from neutrino_lab.trace import Launch


def coalescing(launch: Launch, *, by: By = "site") -> pd.DataFrame:
    """A row for each site or line that accesses global memory. Needs `dmat` or `overview`.

    A request is one access of a warp, and a sector 32 aligned bytes. `bytes` are each request's
    distinct ones. `ideal_sectors` is the number if its lanes lay side by side,
    and `efficiency` is that over `sectors`. `tensor` and `stride`,
    in bytes from lane to lane, are those of the most wasteful request. TMA copies are left out.
    """
    name = required_map(launch, "coalescing", "dmat", "overview")
    return _table(launch, name, by, "sectors")


def bank_conflicts(launch: Launch, *, by: By = "site") -> pd.DataFrame:
    """A row for each site or line that accesses shared memory. Needs `smem_access` or `overview`.

    A wavefront is one turn of the 32 banks. `ideal_wavefronts` is the number without conflicts,
    and `efficiency` is that over `wavefronts`.
    """
    name = required_map(launch, "bank_conflicts", "smem_access", "overview")
    return _table(launch, name, by, "wavefronts")


def _table(launch: Launch, name: str, by: By, cost: str) -> pd.DataFrame:
    check_by(by)
    is_shared, ideal = cost == "wavefronts", f"ideal_{cost}"
    found = site_requests(launch, name, shared=is_shared)
    is_bulk = found["requests"] == 0
    notes = line_notes(launch) + ["TMA copies are left out."] * bool(is_bulk.any())
    found = found[~is_bulk].rename(columns={"cost": cost, "ideal": ideal})
    keys, sums = ["kind"], ["requests", "bytes", cost, ideal]
    if not is_shared:
        found["tensor"] = locate(launch, found["address"].to_numpy())["tensor"].array
        keys.append("tensor")
    frame = with_sites(found[keys + sums], launch)
    frame = by_line(frame, sums, keys) if by == "line" else frame
    frame["efficiency"] = frame[ideal] / frame[cost]
    if by == "site":
        frame["stride"] = found["stride"].astype("Int64").where(found["stride"] != 0)
    sector = "" if is_shared else "32 bytes"
    units = {"bytes": "bytes", "stride": "bytes", cost: sector, ideal: sector}
    return described(frame, launch, [name], {k: v for k, v in units.items() if v}, notes)
