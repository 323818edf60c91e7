"""What the command prints when the program has ended."""

from neutrino_lab.analysis.schedule import schedule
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


def _scheduling(launch: Launch) -> str:
    try:
        found = schedule(launch)
    except TraceError:
        # A probe of the user's own can have a map of this name, with other fields.
        return ""
    figures = "(no cycles per SM, as blocks are missing)"
    if len(found.sms):
        unit = "step" if launch.route == "cpu" else "cycle"
        running, waiting = int(found.execution_cycles.mean()), int(found.scheduling_cycles.mean())
        figures = f"Exec:{running} Sched:{waiting} ({unit}/SM)"
    return f"{shortened(launch.kernel, _NAME_WIDTH)}:\nNo.block:{launch.block_count} {figures}"
