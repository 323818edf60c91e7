"""Find probes by name or path, compile them, and combine them."""

import ast
import os
import re
import textwrap
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from neutrino_lab.errors import ProbeError
from neutrino_lab.probes.frontend import compile_python
from neutrino_lab.probes.ir import Probe
from neutrino_lab.probes.source import MOST_CHARACTERS, Source, suggest
from neutrino_lab.probes.units import with_units
from neutrino_lab.probes.verifier import verify

ProbeLike = str | os.PathLike[str] | Probe

_BUILTIN = Path(__file__).parent / "builtin"
_ALIASES = {"tensorop": "tensorop_count"}
#: The built-in probes that run along with another.
_COMPANIONS = {"overview": ("block_sched",)}
_defined: dict[str, Probe] = {}


@cache
def builtin_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _BUILTIN.glob("*.py")))


def is_builtin(name: str) -> bool:
    return name in (*builtin_names(), *_ALIASES)


def defined_names() -> list[str]:
    return sorted(_defined)


def load_probe(probe: ProbeLike | Sequence[ProbeLike]) -> Probe:
    """Compile and verify a probe. Raises `ProbeError`.

    Parameters
    ----------
    probe
        The name of a built-in probe or of one that `%%neutrino_probe` defined, the path of a
        Python or TOML file, source text of several lines, or a `Probe`. A list of those gives one
        probe that runs them all.
    """
    if isinstance(probe, Probe):
        verify(probe)
        return probe
    if isinstance(probe, list | tuple):
        return _combine([load_probe(each) for each in probe])
    if not isinstance(probe, str | os.PathLike):
        raise ProbeError(
            f"A probe is a name, a path, source text or a list of them, and not {probe!r}."
        )
    if isinstance(probe, str):
        if "\n" in probe:
            return _compile(Source("", _tidied(probe), "<probe>", Path.cwd()))
        if probe in _defined:
            return _defined[probe]
        if (name := _ALIASES.get(probe, probe)) in builtin_names():
            return _builtin(name)
    return _compile(_read(Path(probe).expanduser()))


@cache
def _builtin(name: str) -> Probe:
    names = (name, *_COMPANIONS.get(name, ()))
    return _combine([_compile(_read(_BUILTIN / f"{each}.py")) for each in names])


def define_probe(name: str, text: str, filename: str, first_line: int = 1) -> Probe:
    """Compile `text`, and let `load_probe` find it as `name` from now on."""
    if is_builtin(name):
        raise ProbeError(f"'{name}' is a built-in probe. Choose another name, such as my_{name}.")
    _defined[name] = _compile(Source(name, _tidied(text), filename, Path.cwd(), first_line))
    return _defined[name]


def summary(probe: Probe) -> str:
    """The first line of the docstring, or of the `description` in TOML."""
    text = next(iter(probe.sources.values()))
    if _is_toml(text):
        import tomllib

        described = str(tomllib.loads(text).get("description", ""))
    else:
        described = ast.get_docstring(ast.parse(text)) or ""
    return described.strip().partition("\n")[0]


def _read(path: Path) -> Source:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except FileNotFoundError:
        remedy = suggest(str(path), [*builtin_names(), *_defined])
        raise ProbeError(f"There is no probe or file '{path}'. {remedy}") from None
    except (OSError, ValueError) as error:
        raise ProbeError(f"Cannot read the probe {path}: {error}. Give a UTF-8 file.") from None
    return Source(path.stem, text, str(path), path.absolute().parent)


def _tidied(text: str) -> str:
    """As reading a file would leave it, and without the indentation of a string literal."""
    return textwrap.dedent(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))


def _is_toml(text: str) -> bool:
    """The text alone decides, as kernels are cached by it."""
    has_table = re.search(r"^[ \t]*\[", text, re.MULTILINE)
    return bool(has_table) and not re.search(r"^(def \w+\(|class \w+[:(])", text, re.MULTILINE)


@lru_cache(256)
def _compile(source: Source) -> Probe:
    if len(source.text) > MOST_CHARACTERS:
        raise ProbeError(
            f"{source.filename} is longer than {MOST_CHARACTERS:,} characters. "
            "Split it into several probes, and run them together."
        )
    is_toml = _is_toml(source.text) or source.filename.endswith(".toml")
    probe = (_compile_toml if is_toml else compile_python)(source)
    if not (probe.hooks and probe.maps):
        parts = "a [map.NAME], and a [probe.NAME]"
        parts = parts if is_toml else "a class with @Map, and a function with @probe"
        raise ProbeError(f"{source.filename} records nothing. It needs {parts} that saves to it.")
    verify(probe)
    return with_units(probe)


def _compile_toml(source: Source) -> Probe:
    from neutrino_lab.probes.toml_frontend import compile_toml

    return compile_toml(source)


def _combine(probes: Sequence[Probe]) -> Probe:
    if not probes:
        raise ProbeError(f"The list of probes is empty. Choose from: {', '.join(builtin_names())}.")
    combined, *others = (
        probe
        for probe in dict.fromkeys(probes)
        if not any(probe.sources.items() < other.sources.items() for other in probes)
    )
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
            tuple(dict.fromkeys(combined.callbacks + probe.callbacks)),
        )
    return combined
