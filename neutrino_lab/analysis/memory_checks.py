"""The findings about memory."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from neutrino_lab.analysis.evidence import LANES_PER_SECTOR, Evidence, Finding
from neutrino_lab.analysis.hazards import RACE, hazards
from neutrino_lab.analysis.residency import registers
from neutrino_lab.analysis.tensor_index import element_name, locate
from neutrino_lab.ptx_syntax import parse
from neutrino_lab.trace import Launch

_VERBS = {"load": "read", "store": "written", "atomic": "updated"}
#: A misaligned access costs a quarter more, and the cache usually makes up for that.
_LEAST_EXCESS = 1.5
_STRUCTURE_BYTES = 64
#: The rare paths of `sinf`, `printf` and the like have stack frames up to about this size.
_LIBRARY_FRAME_BYTES = 64
_LOCAL_ARRAY = re.compile(r"\.local\b[^;\[]*\.b8\s+[\w$]+\[(\d+)\]")


def uncoalesced(evidence: Evidence) -> Iterator[Finding]:
    launch, requests = evidence.launch, evidence.global_requests
    assert requests is not None
    names = locate(launch, requests["address"].to_numpy())["tensor"].fillna("").to_numpy()
    sizes = {tensor.name: tensor.itemsize for tensor in launch.info.address_space.tensors}
    requests = _without_structures(requests.assign(tensor=names))
    for site, worst, cost, ideal in _wasteful_lines(evidence, requests):
        subject = f"`{worst['tensor']}`" if worst["tensor"] else "Global memory"
        stride, size = worst["stride"], sizes.get(worst["tensor"])
        how = f"with a stride of {stride} bytes" if stride else "at scattered addresses"
        if stride and size and not stride % size:
            how = f"with a stride of {stride // size}"
        yield Finding(
            "uncoalesced",
            (cost - ideal) / evidence.cycles,
            f"{subject} is {_VERBS[worst['kind']]} {how}: {cost / ideal:.3g}× the sectors needed",
            f"{cost:,} sectors, where {ideal:,} would hold the bytes.",
            "Let neighbouring lanes touch neighbouring elements: swap the indices, change the "
            "layout, or pass through a tile in shared memory.",
            site,
        )


def bank_conflicts(evidence: Evidence) -> Iterator[Finding]:
    assert evidence.shared_requests is not None
    requests = evidence.shared_requests.assign(tensor="")
    for site, worst, cost, ideal in _wasteful_lines(evidence, requests):
        how = f" at a stride of {worst['stride']} bytes" if worst["stride"] else ""
        remedy = f"Pad each row by {max(4, worst['width'])} bytes, or swizzle the index."
        if worst["kind"] == "atomic":
            remedy = "Combine the lanes' values before the atomic, or keep several copies."
        yield Finding(
            "bank conflicts",
            (cost - ideal) / evidence.cycles,
            f"Shared memory is {_VERBS[worst['kind']]} with bank conflicts{how}: "
            f"{cost / ideal:.3g}× the wavefronts needed",
            f"{cost:,} wavefronts, where {ideal:,} would do.",
            remedy,
            site,
        )


def spills(evidence: Evidence) -> Iterator[Finding]:
    launch, accesses = evidence.launch, evidence.local_accesses
    frame = launch.info.variant.local_bytes if launch.info.variant else 0
    remedy = (
        "Index arrays with constants only, unrolling their loops. Allow more registers in "
        "__launch_bounds__ or maxrregcount, or keep fewer values alive, as with smaller tiles."
    )
    if accesses is not None and len(accesses):
        yield Finding(
            "spills",
            accesses["lanes"].sum() / LANES_PER_SECTOR / evidence.cycles,
            "Values live in local memory, and not in registers",
            f"Warps access local memory {accesses['executions'].sum():,} times."
            + f" Each thread has {frame:,} bytes of it." * bool(frame),
            remedy,
            _heaviest(accesses["lanes"]),
        )
    is_counted = accesses is not None and launch.route == "sass"
    held = registers(launch)
    if held and frame and not is_counted and (spilled := _spilled_bytes(launch, frame)) > 0:
        blocks = evidence.basic_blocks
        yield Finding(
            "spills",
            spilled / (spilled + 4 * held),
            f"Each thread keeps {spilled:,} bytes in local memory, beyond its {held} registers",
            "That is the size of its stack frame. The route 'sass' shows each access to it.",
            remedy,
            None if blocks is None or blocks.empty else _heaviest(blocks["warp_instructions"]),
        )


def _spilled_bytes(launch: Launch, frame: int) -> int:
    """PTX declares the arrays in local memory, and only the assembler adds the spills."""
    if launch.route != "ptx" or not launch.code:
        return frame if frame > _LIBRARY_FRAME_BYTES else 0
    text = launch.code.assembly
    if names := {site.function for site in launch.code.sites}:
        functions = (each for each in parse(text).functions.values() if each.name in names)
        text = "".join(text[each.start : each.end] for each in functions)
    return frame - sum(map(int, _LOCAL_ARRAY.findall(text)))


def likely_bugs(evidence: Evidence) -> Iterator[Finding]:
    launch = evidence.launch
    found = hazards(launch).reset_index().drop_duplicates(["hazard", "file", "line"])
    for row in found.to_dict("records"):
        place, verb = element_name(launch, row["address"]), _VERBS[row["kind"]]
        seen = (
            f"{row['requests']:,} recorded accesses of warps do so, first in block {row['block']}."
        )
        if row["hazard"] == RACE:
            message = f"`{place}` is written by two blocks without atomics"
            remedy = "Give each block its own elements, or use an atomic, unless the values agree."
            yield Finding("race", 1.0, message, seen, remedy, row["site"])
        else:
            message = f"Memory is {verb} outside every known allocation, at {place}"
            remedy = "Check the index against the array's size."
            yield Finding("out of bounds", 1.0, message, seen, remedy, row["site"])


def _without_structures(requests: pd.DataFrame) -> pd.DataFrame:
    """Leave out loads that together read all of a small structure: L1 serves all but the first."""
    loads = requests[(requests["kind"] == "load") & requests["stride"].between(1, _STRUCTURE_BYTES)]
    fields = loads.assign(offset=loads["address"] % loads["stride"]).groupby(["tensor", "stride"])
    covered = fields["offset"].transform("nunique") * fields["width"].transform("min")
    return requests.drop(loads.index[covered >= loads["stride"]])


def _wasteful_lines(
    evidence: Evidence, requests: pd.DataFrame
) -> Iterator[tuple[int, Any, int, int]]:
    """The worst site of each line, its row, and the line's cost and ideal cost.

    Without lines, the sites that do the same thing count as one, as those of an unrolled loop do.
    """
    rows = requests[requests["cost"] >= _LEAST_EXCESS * requests["ideal"].clip(lower=1)]
    rows = rows.join(evidence.launch.sites[["file", "line"]])
    rows["likeness"] = rows["stride"].where(rows["line"].isna(), 0)
    keys = ["file", "line", "kind", "tensor", "likeness"]
    for _, group in rows.groupby(keys, dropna=False, observed=True):
        site = _heaviest(group["cost"] - group["ideal"])
        yield site, group.loc[site], int(group["cost"].sum()), int(group["ideal"].sum())


def _heaviest(by_site: "pd.Series[int]") -> int:
    return int(by_site.index[int(by_site.argmax())])
