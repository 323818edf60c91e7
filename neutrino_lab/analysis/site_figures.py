"""All that a launch's maps say about each of its sites."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from neutrino_lab.analysis.evidence import Evidence
from neutrino_lab.analysis.meanings import label_field
from neutrino_lab.analysis.ranking import ranking
from neutrino_lab.analysis.required import builtin_map
from neutrino_lab.probes.schema import Unit
from neutrino_lab.trace import Launch

_WAITING = ("barrier_wait", "mem_latency", "warp_timeline")
_THROUGH_EVIDENCE = ("dmat", "smem_access", "inst_count", "overview", "overview_code", "flops")
_ISSUES = "region|wgmma.commit"


@dataclass(frozen=True)
class SiteFigure:
    """Amounts by site. With `per`, the figure is a ratio: add up both before dividing."""

    name: str
    meaning: str
    amounts: "pd.Series[Any]"
    per: "pd.Series[Any] | None" = None


def site_figures(launch: Launch) -> list[SiteFigure]:
    found = [*_waiting(launch), *_built_in(Evidence(launch)), *_other(launch)]
    return [figure for figure in found if figure.amounts.any()]


def _waiting(launch: Launch) -> Iterator[SiteFigure]:
    """Two probes may time the same wait, so a site has the first one's cycles."""
    if tables := [ranking(launch, name) for name in _WAITING if builtin_map(launch, name)]:
        cycles = pd.concat([table.set_index("site")["cycles"].astype(float) for table in tables])
        cycles = cycles[~cycles.index.duplicated()]
        is_wait = ~launch.sites["opcode"].str.match(_ISSUES).to_numpy()[cycles.index]
        yield SiteFigure("Waiting", "Cycles that warps waited here, in all", cycles[is_wait])


def _built_in(evidence: Evidence) -> Iterator[SiteFigure]:
    if (blocks := evidence.basic_blocks) is not None:
        warps, threads = blocks["warp_instructions"], blocks["thread_instructions"]
        yield SiteFigure("Instr.", "Warp instructions of the basic blocks that start here", warps)
        yield SiteFigure("Lanes", "Their active lanes, on average", threads, warps)
    if (requests := evidence.global_requests) is not None:
        cost, ideal = requests["cost"], requests["ideal"]
        yield SiteFigure("Bytes", "Bytes of global memory", requests["bytes"])
        yield SiteFigure("Sectors", "32-byte sectors of global memory", cost)
        yield SiteFigure("× ideal", "Sectors over the fewest that would do", cost, ideal)
    if (requests := evidence.shared_requests) is not None:
        cost, ideal = requests["cost"], requests["ideal"]
        yield SiteFigure("Shared", "Wavefronts of shared memory", cost)
        yield SiteFigure("× ideal", "Wavefronts over those without bank conflicts", cost, ideal)


def _other(launch: Launch) -> Iterator[SiteFigure]:
    for name in launch:
        label = label_field(schema := launch.map(name).schema)
        is_by_site = label and label.unit is Unit.SITE
        is_built_in = name in (*_WAITING, *_THROUGH_EVIDENCE) and builtin_map(launch, name)
        if is_built_in or not (label and is_by_site):
            continue
        if schema.type == "hash" and label.role != "key":
            continue
        table = ranking(launch, name)
        for field in table.attrs["fields"].values():
            if field.role == "sum":
                amounts = table[field.name].astype(float).groupby(table[label.name]).sum()
                yield SiteFigure(field.name, f"The sum of {field.name} in {name}", amounts)
