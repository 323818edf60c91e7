"""The options that `%%neutrino` and the `neutrino` command share, and the run that they ask for."""

import argparse
from typing import Any

from neutrino_lab.errors import NeutrinoError


def _flag(names: str, meaning: str, metavar: str | None = None, **more: Any) -> Any:
    return names.split(), {"help": meaning, **({"metavar": metavar} if metavar else {}), **more}


_REPEATED: Any = {"action": "append"}
#: Each is named after its argument of `profile` or of `benchmarking`.
_FLAGS = (
    _flag(
        "-p --probe",
        "A probe's name or the path of its file. Repeat it to run several in one pass. "
        "The default is overview. With none, launches are only timed.",
        "PROBE",
        **_REPEATED,
    ),
    _flag(
        "-k --kernel",
        "Probe only kernels whose name contains NAME, or matches re:PATTERN. "
        "Repeat it, or separate names with a single colon.",
        "NAME",
        **_REPEATED,
    ),
    _flag(
        "--exclude --filter",
        "Leave these kernels unprobed. Names are written as for -k.",
        "NAME",
        **_REPEATED,
    ),
    _flag(
        "--range",
        "Probe only within the lab.annotate or NVTX range that has this name, or matches "
        "re:PATTERN. Repeat it for more.",
        "NAME",
        **_REPEATED,
    ),
    _flag("--skip", "Of the launches so chosen, leave the first N unprobed.", "N", type=int),
    _flag("--count", "Probe at most N launches.", "N", type=int),
    _flag(
        "--lines",
        "Probe only the instructions that come from these source lines. Repeat it for more.",
        "[FILE:]FIRST-LAST",
        **_REPEATED,
    ),
    _flag(
        "--exclude-lines",
        "Leave the instructions from these source lines unprobed.",
        "[FILE:]FIRST-LAST",
        **_REPEATED,
    ),
    _flag(
        "--region",
        "Probe only the instructions of a region that comments mark. Repeat it for more.",
        "NAME",
        **_REPEATED,
    ),
    _flag(
        "--exclude-region", "Leave the instructions of this region unprobed.", "NAME", **_REPEATED
    ),
    _flag("--sample", "Record one block in N. All blocks still run.", "N", type=int),
    _flag(
        "--max-bytes",
        "The most device memory that records may hold at once, such as 100MB. "
        "Records that do not fit are counted and reported.",
        "SIZE",
    ),
    _flag(
        "--max-host-bytes",
        "The most host memory that records may hold. The rest go to disk.",
        "SIZE",
    ),
    _flag(
        "--route",
        "Probe only through PTX, or only in machine code. The default is the first that applies.",
        choices=("ptx", "sass"),
    ),
    _flag("--save", "Save the trace at this folder, zip file or URL, over an older one.", "PATH"),
    _flag(
        "--memusage",
        "Report the size of the maps, and keep no records.",
        action="store_const",
        const=True,
    ),
    _flag(
        "--benchmark",
        "Report how much the probe slows each kernel, and keep no records. "
        "The program's data end up as one run leaves them.",
        action="store_const",
        const=True,
    ),
    _flag("--repeats", "The timed trials of --benchmark. The default is 15.", "N", type=int),
    _flag("--warmup", "The untimed trials before those. The default is 2.", "N", type=int),
)


def add_to(parser: argparse.ArgumentParser) -> None:
    for names, settings in _FLAGS:
        parser.add_argument(*names, **settings)


def given(options: argparse.Namespace) -> dict[str, Any]:
    """The shared options that were given, as keywords for `engine.whole_process.new_run`."""
    add_to(parser := argparse.ArgumentParser())
    values = {name: getattr(options, name) for name in vars(parser.parse_args([]))}
    values["probe"] = values["probe"] or ["overview"]
    if options.benchmark and options.callback is not None:
        raise NeutrinoError("A benchmark keeps no records. Leave out --callback.")
    for name in ("repeats", "warmup"):
        if values[name] is not None and not options.benchmark:
            raise NeutrinoError(f"--{name} counts the trials of a benchmark. Add --benchmark.")
    return {name: value for name, value in values.items() if value is not None}
