"""What the warps of one block did, as spans of time."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from neutrino_lab.analysis.required import required_schema
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import sampling_attributes

WAITS = ("barrier", "mbarrier", "wait_group")
IN_FLIGHT = ("TMA", "cp.async", "wgmma")
SPAN_KINDS = ("running", "region", *WAITS, *IN_FLIGHT)
# A cluster's address of an mbarrier has the block's rank above these bits.
_OFFSET_MASK = (1 << 24) - 1


@dataclass
class _Span:
    warp: int
    kind: str
    start: int
    end: int
    site: int
    completed: bool = True


def warp_spans(launch: Launch, block: int = 0) -> pd.DataFrame:
    """Rows of `warp`, `kind`, `start`, `end`, `site` and `completed`. Needs `warp_timeline`.

    Times are SM cycles since the block's first warp started. A copy or a group of `wgmma` lasts
    from its issue to the end of the wait that saw it done, which may be later than it was. If no
    wait did, it is not `completed`, and ends with its issue.
    """
    required_schema(launch, "warp_timeline")
    records = launch.records("warp_timeline", blocks=block)
    position = np.searchsorted(launch.recorded_blocks, block)
    started = launch.warps("warp_timeline").start_clock[position]
    started = started - started.min()
    records["clock"] += started[records["warp"]]
    events = records.sort_values("clock", kind="stable")

    pairing = _Pairing(launch)
    for row in events[["warp", "clock", "cycles", "site", "mbarrier"]].to_numpy().tolist():
        pairing.add(*row)
    lasts = events.drop_duplicates("warp", keep="last")[["warp", "clock", "site"]]
    lives = [_Span(w, "running", started[w], end, site) for w, end, site in lasts.to_numpy()]

    types = dict.fromkeys(("warp", "kind", "start", "end", "site"), "int64") | {"completed": "bool"}
    frame = pd.DataFrame(map(vars, lives + pairing.spans), columns=list(types))
    frame = frame.astype(types | {"kind": pd.CategoricalDtype(list(SPAN_KINDS))})
    frame = frame.sort_values(["warp", "start"], kind="stable", ignore_index=True)
    frame.attrs.update(sampling_attributes(launch))
    return frame


class _Pairing:
    """Takes a block's events in order of time, and ends each issue at the wait for it."""

    def __init__(self, launch: Launch) -> None:
        assert launch.code
        self.spans: list[_Span] = []
        self._sites, self._code = launch.code.sites, launch.code
        self._by_mbarrier: dict[int, list[_Span]] = defaultdict(list)
        self._uncommitted: dict[int, list[_Span]] = defaultdict(list)
        self._groups: dict[tuple[int, str], deque[list[_Span]]] = defaultdict(deque)

    def add(self, warp: int, clock: int, cycles: int, site: int, mbarrier: int) -> None:
        def span(kind: str) -> _Span:
            self.spans.append(_Span(warp, kind, clock - cycles, clock, site, kind not in IN_FLIGHT))
            return self.spans[-1]

        opcode = self._sites[site].opcode
        unit = "wgmma" if "wgmma" in opcode else "TMA" if "bulk" in opcode else "cp.async"
        groups = self._groups[warp, unit]
        if opcode == "region":
            span("region")
        elif "commit_group" in opcode:
            groups.append(self._uncommitted.pop(warp, []) if unit == "TMA" else [span(unit)])
        elif "wait_group" in opcode or "wait_all" in opcode:
            span("wait_group")
            while len(groups) > self._may_stay_pending(site):
                _complete(groups.popleft(), clock)
        elif opcode.startswith("mbarrier"):
            span("mbarrier")
            _complete(self._by_mbarrier.pop(mbarrier & _OFFSET_MASK, []), clock)
        elif unit == "TMA" and "mbarrier" in opcode:
            self._by_mbarrier[mbarrier & _OFFSET_MASK].append(span(unit))
        elif unit == "TMA":
            self._uncommitted[warp].append(span(unit))
        elif not opcode.lower().startswith(("ret", "exit")):
            span("barrier")

    @cached_property
    def _assembly(self) -> list[str]:
        return self._code.assembly.split("\n")

    def _may_stay_pending(self, site: int) -> int:
        line = self._assembly[self._sites[site].assembly_line - 1]
        count = re.search(r"wait_group\S*\s+(0x[0-9a-fA-F]+|\d+)", line)
        return int(count[1], 0) if count else 0


def _complete(spans: list[_Span], clock: int) -> None:
    for span in spans:
        span.end, span.completed = clock, True
