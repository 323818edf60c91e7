"""How many lanes of a warp run together."""

import pandas as pd

from neutrino_lab.analysis.code_counts import CODE, block_counts, branch_counts
from neutrino_lab.analysis.required import builtin_map, required_map
from neutrino_lab.analysis.results import By, by_line, check_by, described, line_notes, with_sites
from neutrino_lab.trace import Launch


def divergence(launch: Launch, *, by: By = "site") -> pd.DataFrame:
    """A row for each branch, or for each line. Needs `divergence` or `overview`.

    Warps reached a branch `executions` times, with a mean of `active_lanes`, and `splits` times
    their lanes went both ways. By line, and with `inst_count` or `overview`, `active_lanes` is
    the mean over the `instructions` of the basic blocks that start on the line, and its branches.
    """
    check_by(by)
    maps = [required_map(launch, "divergence", "divergence", CODE)]
    counts = branch_counts(launch, maps[0])
    counts = counts.assign(instructions=counts["executions"])
    if by == "line" and (name := builtin_map(launch, "inst_count", CODE)):
        blocks = block_counts(launch, name).set_axis(["instructions", "lanes"], axis=1)
        counts = pd.concat([counts, blocks.assign(executions=0, splits=0)])
        maps = list(dict.fromkeys([*maps, name]))
    frame = with_sites(counts, launch)
    frame = by_line(frame, list(counts.columns)) if by == "line" else frame
    frame["active_lanes"] = frame.pop("lanes") / frame["instructions"]
    frame = frame if by == "line" else frame.drop(columns="instructions")
    return described(frame, launch, maps, {"active_lanes": "lanes"}, line_notes(launch))
