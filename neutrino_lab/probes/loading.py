"""Find probes by name or path, and combine them."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from neutrino_lab.errors import ProbeError
from neutrino_lab.probes.frontend import compile_python
from neutrino_lab.probes.ir import Probe
from neutrino_lab.probes.source import Source
from neutrino_lab.probes.units import with_units
from neutrino_lab.probes.verifier import verify

ProbeLike = str | os.PathLike[str] | Probe

_BUILTIN = Path(__file__).parent / "builtin"


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.py"))


def load_probe(probe: ProbeLike | Sequence[ProbeLike]) -> Probe:
    """Compile a built-in probe's name or a file's path. A list gives one probe that runs them all.

    Raises `ProbeError`.
    """
    if isinstance(probe, Probe):
        return probe
    if isinstance(probe, list | tuple):
        return _combine([load_probe(each) for each in probe])
    if not isinstance(probe, str | os.PathLike):
        raise ProbeError(f"A probe is a name, a path or a list of them, and not {probe!r}.")
    path = _BUILTIN / f"{probe}.py" if probe in builtin_names() else Path(probe).expanduser()
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise ProbeError(
            f"There is no probe '{probe}'. Give the path of a probe file, or choose from: "
            f"{', '.join(builtin_names())}."
        ) from None
    except (OSError, UnicodeError) as error:
        raise ProbeError(f"Cannot read the probe {path}: {error}. Give a UTF-8 file.") from None
    return _compile(Source(path.stem, text, str(path), path.parent))


@cache
def _compile(source: Source) -> Probe:
    probe = compile_python(source)
    verify(probe)
    return with_units(probe)


def _combine(probes: Sequence[Probe]) -> Probe:
    if not probes:
        raise ProbeError(f"The list of probes is empty. Choose from: {', '.join(builtin_names())}.")
    combined, *others = dict.fromkeys(probes)
    for probe in others:
        names = {*combined.sources, *(schema.name for schema in combined.maps)}
        if shared := names & {*probe.sources, *(schema.name for schema in probe.maps)}:
            raise ProbeError(
                f"The probes {combined.name} and {probe.name} both use the name '{min(shared)}'. "
                "Rename it in one of them."
            )
        combined = Probe(
            combined.sources | probe.sources,
            combined.maps + probe.maps,
            combined.registers + probe.registers,
            combined.hooks + probe.hooks,
        )
    return combined
