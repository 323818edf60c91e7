"""What is wrong with a kernel, in plain words."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from neutrino_lab.analysis import execution_checks, memory_checks
from neutrino_lab.analysis.code_counts import CODE
from neutrino_lab.analysis.evidence import Evidence, Finding
from neutrino_lab.analysis.required import check_launch
from neutrino_lab.analysis.residency import why_unknown
from neutrino_lab.analysis.results import described, line_notes
from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import counted

LEAST_IMPACT, MOST_FINDINGS = 0.15, 8
_BUGS = ("race", "out of bounds")
_SHARES_OF_WORK = ("uncoalesced", "bank conflicts", "divergence")
_PARTIAL_WORK = (
    "Impacts can be too high, as these probes count only part of the work that overview does."
)
_TYPES = {"kind": "str", "impact": "float64", "message": "str", "evidence": "str", "remedy": "str"}
_TYPES |= {"file": "string", "line": "Int64", "site": "Int64"}

#: What each check looks for, and the maps that it needs: one of each group.
_CHECKS: list[tuple[str, Callable[[Evidence], Iterator[Finding]], list[tuple[str, str]]]] = [
    ("races and bounds", memory_checks.likely_bugs, [("dmat", "overview")]),
    ("coalescing", memory_checks.uncoalesced, [("dmat", "overview")]),
    ("bank conflicts", memory_checks.bank_conflicts, [("smem_access", "overview")]),
    ("spills", memory_checks.spills, []),
    (
        "divergence",
        execution_checks.divergent_branches,
        [("divergence", CODE), ("inst_count", CODE)],
    ),
    ("block size", execution_checks.tiny_blocks, []),
    ("waves", execution_checks.tail_wave, []),
    ("block times", execution_checks.block_schedule, [("block_sched", "block_sched")]),
]
#: The kinds of finding that can be missed where a topic is unchecked.
_KINDS = {
    "races and bounds": _BUGS,
    "bounds": ("out of bounds",),
    "coalescing": ("uncoalesced",),
    "arrays in local memory": ("spills",),
    "block size": ("tiny blocks",),
    "waves": ("tail wave", "small grid"),
    "block times": ("uneven blocks", "short blocks"),
} | {kind: (kind,) for kind in ("bank conflicts", "spills", "divergence", "small grid")}


def findings(launch: Launch) -> pd.DataFrame:
    """A short ranked list of faults, from whichever probes ran. `overview` serves every check.

    Likely bugs come first. The others are ranked by `impact`, a model of the share of the time
    that they take. `attrs["unchecked"]` says what was not looked for, and how to look.
    """
    check_launch(launch)
    evidence, found, unchecked = Evidence(launch), [], {}
    for topic, check, needs in _CHECKS:
        missing = [f"-p {names[0]}" for names in needs if not evidence.map(*names)]
        if why := why_unknown(launch):
            unchecked[topic] = why
        elif missing:
            unchecked[topic] = f"run -p overview, or {' '.join(missing)}"
        else:
            found += _notable(check(evidence))
    unchecked = dict(_partly_checked(launch, evidence)) | unchecked
    found.sort(key=lambda each: (each.kind not in _BUGS, -each.impact))
    rows = [_row(launch, each) for each in found[:MOST_FINDINGS]]
    frame = pd.DataFrame(rows, columns=list(_TYPES)).astype(_TYPES)
    notes = line_notes(launch)
    is_partial = any(
        each is None
        for each in (evidence.global_requests, evidence.shared_requests, evidence.basic_blocks)
    )
    notes += [_PARTIAL_WORK] * (is_partial and any(each.kind in _SHARES_OF_WORK for each in found))
    notes += [f"{len(found) - len(rows)} smaller findings are left out."] * (len(found) > len(rows))
    frame = described(frame, launch, evidence.maps, {}, notes)
    frame.attrs["unchecked"] = [f"{topic.capitalize()}: {why}." for topic, why in unchecked.items()]
    frame.attrs["unchecked_kinds"] = sorted({k for t in unchecked for k in _KINDS.get(t, ())})
    if unchecked:
        labels = [frame.columns.name, f"{len(unchecked)} unchecked"]
        frame.columns.name = "; ".join(map(str, filter(None, labels)))
    return frame


def _notable(found: Iterable[Finding]) -> list[Finding]:
    """A fault that is spread over many lines is small on each, so the small ones add up."""
    kept: list[Finding] = []
    small = defaultdict[str, list[Finding]](list)
    for each in sorted(found, key=lambda each: -each.impact):
        (kept if each.impact >= LEAST_IMPACT else small[each.kind]).append(each)
    for worst, *others in small.values():
        impact = worst.impact + sum(each.impact for each in others)
        # A fault of the whole launch has no site, and is found once.
        if impact >= LEAST_IMPACT and worst.site is not None:
            kept.append(replace(worst, impact=impact, others=len(others)))
    return kept


def _partly_checked(launch: Launch, evidence: Evidence) -> Iterator[tuple[str, str]]:
    if not evidence.map(CODE) and launch.code and ".local" in launch.code.assembly:
        yield "arrays in local memory", "run -p overview"
    if execution_checks.idle_sm_share(launch) >= LEAST_IMPACT and evidence.basic_blocks is None:
        yield "small grid", "run -p overview, or -p inst_count"
    if "overview" in evidence.maps and "dmat" not in evidence.maps:
        yield "rare races and bounds", "overview samples the accesses, and -p dmat sees them all"
    elif "dmat" in evidence.maps and launch.sample > 1:
        yield "rare races and bounds", "they need every block, so leave out sample"
    if dropped := sum(launch.map(name).dropped for name in evidence.maps):
        yield "dropped records", f"what the missing {dropped:,} would have shown is unknown"
    if not launch.info.address_space.allocations and {"dmat", "overview"} & set(evidence.maps):
        yield "bounds", "no allocations are known"
    if launch.route == "cpu":
        yield "spilled registers", "the CPU executor has no limit on registers"
    elif launch.info.variant is None:
        yield "spilled registers", "the kernel's stack frame is unknown"
    if launch.sample > 1 and "block_sched" in evidence.maps:
        yield "block times", "they need every block, so leave out sample"


def _row(launch: Launch, finding: Finding) -> dict[str, Any]:
    """A fault with no site lies in the Python line that made the launch."""
    origin = launch.info.origin
    file, line, where = origin.file or None, origin.line, f", launched on line {origin.line}"
    if finding.site is not None and launch.code:
        site = launch.code.sites[finding.site]
        file, line, where = site.file, site.line, f", line {site.line}"
        if line is None:
            where = f", {site.opcode} on line {site.assembly_line} of the assembly"
    elif line is None:
        where = ""
    if finding.others:
        where += f" and {counted(finding.others, 'more place', 'more places')}"
    return asdict(finding) | {"message": finding.message + where, "file": file, "line": line}
