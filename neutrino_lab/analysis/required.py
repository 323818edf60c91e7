"""The checks that each analysis starts with."""

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace import Launch
from neutrino_lab.trace.launch import NoSuchMapError


def check_launch(launch: Launch) -> None:
    if not isinstance(launch, Launch):
        raise TraceError(f"Expected one launch, such as trace[0], not a {type(launch).__name__}.")


def required_schema(launch: Launch, map_name: str) -> MapSchema:
    """The error of a launch without the map names the probe to run."""
    check_launch(launch)
    return launch.map(map_name).schema


def required_map(launch: Launch, analysis: str, *names: str) -> str:
    """The first of these built-in maps that the launch has."""
    check_launch(launch)
    for name in names:
        if name in launch.maps:
            return name
    probes = " or ".join(dict.fromkeys(f"-p {name.removesuffix('_code')}" for name in names))
    cause = f"ran under {', '.join(launch.probes or launch.maps)}."
    cause = cause if launch.maps else f"was {launch.status}. {launch.reason}".strip()
    raise NoSuchMapError(f"{analysis} needs {probes}, and {launch.kernel} {cause}")
