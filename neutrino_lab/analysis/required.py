"""The check that each analysis starts with."""

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch, Warps


def required_warps(launch: Launch, map_name: str) -> Warps:
    """The map's table of warps. The error of a launch without the map names the probe to run."""
    if not isinstance(launch, Launch):
        raise TraceError(f"Expected one launch, such as trace[0], not a {type(launch).__name__}.")
    return launch.warps(map_name)
