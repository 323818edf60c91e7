"""What is known of a launch besides its records, in words."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from neutrino_lab.trace import Launch
from neutrino_lab.trace.metadata import Dim3
from neutrino_lab.trace.overview import counted, dimensions
from neutrino_lab.viz.wording import binary_size, microseconds, shortened

_BOILERPLATE = re.compile(r"^void |\bat::native::|\(anonymous namespace\)::")


def plain_name(kernel: str) -> str:
    """Without what hundreds of kernels start with, which would fill a narrow column."""
    return _BOILERPLATE.sub("", kernel)


def kernel_label(launch: Launch, limit: int) -> str:
    return shortened(plain_name(launch.info.kernel), limit)


def duration(launch: Launch) -> float:
    """In microseconds or steps, for ranking launches. It is 0 where the time is unknown."""
    return launch.info.duration_us or launch.info.duration_steps or 0


def duration_text(launches: Sequence[Launch]) -> str:
    total = sum(map(duration, launches))
    if all(launch.info.duration_us is not None for launch in launches):
        return microseconds(total)
    if all(launch.info.duration_steps is not None for launch in launches):
        return counted(int(total), "step", "steps")
    return "–"


def shape(dims: Dim3 | None) -> str:
    return dimensions(dims).removesuffix("×1").removesuffix("×1") or "–"


def settings_text(launch: Launch) -> str:
    variant = launch.info.variant
    return ", ".join(f"{name}={value}" for name, value in variant.settings) if variant else ""


def resources(launch: Launch) -> list[str]:
    """Those of the original kernel."""
    info, variant = launch.info, launch.info.variant
    described = variant or launch.code
    shared = info.shared_bytes + (variant.static_shared_bytes if variant else 0)
    facts = [
        described and described.registers and f"{described.registers} registers",
        shared and f"{binary_size(shared)} shared",
        variant and variant.local_bytes and f"{binary_size(variant.local_bytes)} of stack",
        info.resident_blocks and f"{counted(info.resident_blocks, 'block', 'blocks')} per SM",
        settings_text(launch),
    ]
    if info.resident_blocks and info.probed_resident_blocks not in (None, info.resident_blocks):
        facts[3] = f"{facts[3]} ({info.probed_resident_blocks} with the probe)"
    return [fact for fact in facts if isinstance(fact, str) and fact]


def context_of(launch: Launch) -> dict[str, str]:
    """Where in the user's program it came from."""
    info, origin = launch.info, launch.info.origin
    context = {
        "size": "" if info.nbytes is None else binary_size(info.nbytes),
        "operator": origin.operator,
        "inputs": ", ".join("×".join(map(str, each)) for each in origin.input_shapes if each),
        "module": origin.module,
        "ranges": " / ".join(origin.ranges),
        "launched at": f"{PurePath(origin.file).name}:{origin.line} {origin.code}".strip()
        * bool(origin.line),
    }
    return {name: value for name, value in context.items() if value}
