"""What the checks behind `findings` read, and the model that ranks what they find."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from neutrino_lab.analysis.code_counts import CODE, block_counts, local_counts
from neutrino_lab.analysis.requests import site_requests
from neutrino_lab.analysis.required import builtin_map
from neutrino_lab.trace import Launch

# In one cycle an SM issues about four instructions, or moves a sector, or serves a wavefront.
INSTRUCTIONS_PER_CYCLE = 4
LANES_PER_SECTOR = 8


@dataclass(frozen=True)
class Finding:
    """`impact` is the modelled share of the kernel's time that the fault takes.

    `others` counts further places with the same fault, whose impacts are included.
    """

    kind: str
    impact: float
    message: str
    evidence: str
    remedy: str
    site: int | None = None
    others: int = 0


class Evidence:
    """Each table is None where the launch has no map for it."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.maps: list[str] = []

    def map(self, *names: str) -> str | None:
        """The first that the launch has, which is then noted as used."""
        name = builtin_map(self.launch, *names)
        self.maps += [name] if name and name not in self.maps else []
        return name

    @cached_property
    def global_requests(self) -> pd.DataFrame | None:
        name = self.map("dmat", "overview")
        return site_requests(self.launch, name, shared=False) if name else None

    @cached_property
    def shared_requests(self) -> pd.DataFrame | None:
        name = self.map("smem_access", "overview")
        return site_requests(self.launch, name, shared=True) if name else None

    @cached_property
    def basic_blocks(self) -> pd.DataFrame | None:
        name = self.map("inst_count", CODE)
        return block_counts(self.launch, name) if name else None

    @cached_property
    def local_accesses(self) -> pd.DataFrame | None:
        return local_counts(self.launch) if self.map(CODE) else None

    @cached_property
    def instructions(self) -> int:
        return _total([self.basic_blocks], "warp_instructions")

    @cached_property
    def cycles(self) -> float:
        """The modelled work of all recorded warps, as if nothing overlapped."""
        memory = _total([self.global_requests, self.shared_requests], "cost")
        local = _total([self.local_accesses], "lanes") / LANES_PER_SECTOR
        return max(1, memory + local + self.instructions / INSTRUCTIONS_PER_CYCLE)


def _total(tables: Iterable[pd.DataFrame | None], column: str) -> int:
    return sum(int(table[column].sum()) for table in tables if table is not None)
