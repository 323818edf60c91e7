"""The checks that each analysis starts with."""

from neutrino_lab.errors import TraceError
from neutrino_lab.probes import load_probe
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace import Launch
from neutrino_lab.trace.launch import NoSuchMapError

_OPTIONAL_FIELDS = {"rows", "pitch", "cuid"}


def check_launch(launch: Launch) -> None:
    if not isinstance(launch, Launch):
        raise TraceError(f"Expected one launch, such as trace[0], not a {type(launch).__name__}.")


def required_schema(launch: Launch, map_name: str) -> MapSchema:
    """The error of a launch without the map names the probe to run."""
    check_launch(launch)
    return launch.map(map_name).schema


def builtin_map(launch: Launch, *names: str) -> str | None:
    """The first of these maps that the launch has. Another probe's map may only share its name."""
    for name in names:
        if name in launch.maps:
            (wanted,) = (each for each in load_probe(_probe(name)).maps if each.name == name)
            found = launch.maps[name].schema
            fields = {each.name for each in found.fields} | _OPTIONAL_FIELDS
            is_alike = (found.type, found.level) == (wanted.type, wanted.level)
            if is_alike and all(each.name in fields for each in wanted.fields):
                return name
    return None


def _probe(map_name: str) -> str:
    return map_name.removesuffix("_code")


def required_map(launch: Launch, analysis: str, *names: str) -> str:
    """`builtin_map`, or an error that names the probes to run."""
    check_launch(launch)
    if name := builtin_map(launch, *names):
        return name
    probes = " or ".join(dict.fromkeys(f"-p {_probe(name)}" for name in names))
    cause = f"ran under {', '.join(launch.probes or launch.maps)}."
    cause += " A map of that name has other fields." * any(name in launch.maps for name in names)
    cause = cause if launch.maps else f"was {launch.status}. {launch.reason}".strip()
    raise NoSuchMapError(f"{analysis} needs {probes}, and {launch.kernel} {cause}")
