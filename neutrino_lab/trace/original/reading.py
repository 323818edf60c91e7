"""A run of the original as launches. Records are converted when they are first used."""

import re
from dataclasses import replace
from functools import cache, partial

from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.metadata import Device, KernelCode, LaunchInfo
from neutrino_lab.trace.original.declared import Declared, declared_maps
from neutrino_lab.trace.original.log import Logged, logged_launches
from neutrino_lab.trace.original.results import read_result, unrecorded
from neutrino_lab.trace.storage.folder import explained
from neutrino_lab.trace.storage.places import Place

LOG = "event.log"
_PROBE = "probe.toml"
_NOTE = (
    "The original Neutrino wrote this trace. It records no device, sites or dropped records, and "
    "a last record of all zeros cannot be told from none."
)
_PARTIAL_WARPS = "The original misplaces the records of warps in blocks that end in a partial one."
_WORDS = {"sm": "SM", "start_clock": "start on the SM clock", "start_time": "start on the timer"}


def is_run(names: list[str]) -> bool:
    """Whether a folder that holds these is a run."""
    return len({LOG, _PROBE, "result", "kernel"}.intersection(names)) >= 3


def read(run: Place, only: str = "") -> tuple[list[Launch], list[str]]:
    """The launches and the notes of a run, or `only` the launch of one file in its `result`."""
    with explained(run):
        if not (run / _PROBE).exists():
            raise ValueError(f"{_PROBE}, which describes its records, is missing")
        text = _text(run / _PROBE)
        maps, logged = declared_maps(text), logged_launches(_text(run / LOG))
        results = {name for name in _names(run / "result") if re.fullmatch(r"[\d.]+\.bin", name)}
        # A run that was killed has not flushed the end of its log.
        folders = [name for name in _names(run / "kernel") if not name.startswith(".")]
        unlisted = sorted(results - {each.result for each in logged}, key=lambda n: (len(n), n))
        logged += (Logged("", folders[0] if len(folders) == 1 else "", name) for name in unlisted)
        first = min((each.start_ns for each in logged if each.start_ns), default=0)
        kernel, probes = cache(partial(_kernel, run)), {maps[0].schema.name: text}
        launches = []
        for each in logged:
            if only in ("", each.result):
                name, device, code = kernel(each.folder)
                start = each.start_ns and (each.start_ns - first) / 1000
                name = name or each.name or "unknown kernel"
                info = LaunchInfo(name, each.grid_dim, each.block_dim, 0, device, 0, "skipped")
                info = replace(info, start_us=start, duration_us=each.duration_us)
                launches.append(_launch(run, each.result, maps, Launch(info, code, {}, probes)))
    return launches, [_NOTE]


def _launch(run: Place, name: str, maps: list[Declared], known: Launch) -> Launch:
    if not name:
        return Launch(replace(known.info, reason=f"The original ran it unprobed. See its {LOG}."))
    try:
        result = read_result(run / "result" / name, maps)
    except (FileNotFoundError, ValueError) as error:
        cause = "it is missing" if isinstance(error, FileNotFoundError) else error
        return Launch(replace(known.info, reason=f"result/{name} cannot be read: {cause}."))
    missing = unrecorded([schema for schema, _ in maps])
    reason = f"These were not recorded for a warp: its {', its '.join(_WORDS[n] for n in missing)}."
    if any(s.schema.level == "warp" and s.threads % s.warp_size for s in result.sections):
        reason += f" {_PARTIAL_WARPS}"
    info = replace(
        known.info,
        grid_dim=result.grid_dim,
        block_dim=result.block_dim,
        shared_bytes=result.shared_bytes,
        status="probed",
        route="ptx",
        reason=reason,
        unrecorded=missing,
    )
    records = {section.schema.name: section.records() for section in result.sections}
    return Launch(info, known.code, records, known.probes)


def _kernel(run: Place, folder: str) -> tuple[str, Device, KernelCode]:
    """Its name, as much of the device as its code tells, and that code."""
    info, ptx = (
        _text(run / "kernel" / folder / name) if folder else ""
        for name in ("kernel.info", "original.ptx")
    )
    target = re.search(r"^\s*\.target\s+(sm_\d+)", ptx, re.MULTILINE)
    device = Device("unknown GPU", 0, target[1] if target else "sm_0", 0, None)
    return info.partition("\n")[0].strip(), device, KernelCode(ptx, {}, (), None, None)


def _text(file: Place) -> str:
    content = file.read() if file.exists() else b""
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _names(folder: Place) -> list[str]:
    return folder.names() if folder.exists() else []
