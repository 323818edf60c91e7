"""How often branches, basic blocks and accesses of local memory ran, and with how many lanes."""

import pandas as pd

from neutrino_lab.probes.tracepoints import BASIC_BLOCK
from neutrino_lab.trace import Launch

CODE = "overview_code"
_BRANCH = r"(?i)bra|call"


def branch_counts(launch: Launch, name: str) -> pd.DataFrame:
    """`executions`, `splits` and `lanes` by site, from `divergence` or `overview`."""
    counts = _by_site(launch, name)
    return counts.loc[
        _opcodes(launch, counts).str.match(_BRANCH), ["executions", "splits", "lanes"]
    ]


def block_counts(launch: Launch, name: str) -> pd.DataFrame:
    """`warp_instructions` and `thread_instructions` by site, from `inst_count` or `overview`."""
    counts = _by_site(launch, name)
    if name != CODE:
        return counts
    counts = counts[counts["instructions"] > 0]
    totals = counts[["executions", "lanes"]].mul(counts["instructions"], axis=0)
    return totals.set_axis(["warp_instructions", "thread_instructions"], axis=1)


def block_entries(launch: Launch) -> pd.DataFrame:
    """`executions` and `lanes` of each basic block, from `overview`."""
    counts = _by_site(launch, CODE)
    return counts.loc[_opcodes(launch, counts) == BASIC_BLOCK, ["executions", "lanes"]]


def local_counts(launch: Launch) -> pd.DataFrame:
    """`executions` and `lanes` of each access to local memory, from `overview`."""
    counts = _by_site(launch, CODE)
    return counts.loc[_opcodes(launch, counts).str.match("(?i)ld|st"), ["executions", "lanes"]]


def _by_site(launch: Launch, name: str) -> pd.DataFrame:
    return launch.records(name).astype("int64").set_index("site")


def _opcodes(launch: Launch, counts: pd.DataFrame) -> "pd.Series[str]":
    return launch.sites["opcode"].loc[counts.index]
