"""What the command prints when the program has ended."""

from pathlib import Path

import pandas as pd

from neutrino_lab import analysis
from neutrino_lab.engine.whole_process import TABLE_SUFFIX
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch, Trace
from neutrino_lab.viz import explore
from neutrino_lab.viz.overview import FEW_ROWS, Overview
from neutrino_lab.viz.wording import shortened

_NAME_WIDTH = 70


def of_trace(trace: Trace) -> str:
    """The explorer's text, and the paper's line for the longest launch of each kernel."""
    longest = [group.launches[0] for group in Overview(trace).groups]
    scheduled = [launch for launch in longest if "block_sched" in launch.maps][:FEW_ROWS]
    lines = "\n".join(filter(None, map(_scheduling, scheduled)))
    return "\n\n".join(filter(None, [repr(explore(trace)), lines]))


def of_benchmark(folder: Path) -> str:
    paths = sorted(folder.glob(f"*{TABLE_SUFFIX}"))
    tables = {path.name.removesuffix(TABLE_SUFFIX): pd.read_csv(path) for path in paths}
    table = pd.concat(tables, names=["process"]).reset_index("process")
    table["kernel"] = [shortened(str(name), _NAME_WIDTH) for name in table["kernel"]]
    explained = table[["kernel", "reason"]].dropna().drop_duplicates()
    shown = table.drop(columns=["reason", *["process"] * (len(paths) == 1)])
    shown["extra_registers"] = shown["extra_registers"].map("{:.0f}".format, na_action="ignore")
    text = shown.to_string(index=False, na_rep="", float_format="{:,.2f}".format)
    return "\n".join([text, *(f"{kernel}: {why}" for kernel, why in explained.to_numpy())])


def _scheduling(launch: Launch) -> str:
    try:
        found = analysis.scheduling(launch)
    except TraceError:
        # A probe of the user's own can have a map of this name, with other fields.
        return ""
    figures = "(no cycles per SM, as blocks are missing)"
    if found.sizes["sm"]:
        unit = "step" if launch.route == "cpu" else "cycle"
        running, waiting = (int(found[f"{n}_cycles"].mean()) for n in ("execution", "scheduling"))
        figures = f"Exec:{running} Sched:{waiting} ({unit}/SM)"
    return f"{shortened(launch.kernel, _NAME_WIDTH)}:\nNo.block:{launch.block_count} {figures}"
