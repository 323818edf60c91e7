"""The check that each analysis starts with."""

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace import Launch


def required_schema(launch: Launch, map_name: str) -> MapSchema:
    """The error of a launch without the map names the probe to run."""
    if not isinstance(launch, Launch):
        raise TraceError(f"Expected one launch, such as trace[0], not a {type(launch).__name__}.")
    return launch.map(map_name).schema
