"""Instrument one kernel, at most once for each content."""

import hashlib
import json
import math
import re
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import neutrino_lab
from neutrino_lab.engine.cache import cached
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.ptx.building import Build, Target
from neutrino_lab.engine.ptx.rewriting import Rewritten, excerpt, rewrite
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.engine.ptx.sites import uses_regions
from neutrino_lab.engine.ptx.variables import SharedVariable
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes import Probe, ProbeLike, load_probe
from neutrino_lab.probes.layout import MapLayout
from neutrino_lab.trace.metadata import Site


@dataclass(frozen=True, repr=False, eq=False)
class Instrumented:
    """A probed kernel, as a cubin (`binary`) and as PTX (`assembly`).

    It takes one more parameter than the original. `omissions` say what it does not record.
    """

    kernel: str
    binary: bytes
    assembly: str
    registers: int
    extra_registers: int
    sites: tuple[Site, ...]
    layouts: tuple[MapLayout, ...]
    variables: tuple[SharedVariable, ...]
    omissions: tuple[str, ...]
    #: The source files of its line table.
    files: tuple[str, ...]
    regions: tuple[str, ...]

    def __repr__(self) -> str:
        return (
            f"<Instrumented {self.kernel}: {len(self.sites)} sites, "
            f"{self.registers} registers ({self.extra_registers:+})>"
        )


def instrument(
    code: str | bytes, probe: ProbeLike, kernel: str | None = None, arch: str | None = None
) -> Instrumented:
    """Insert a probe into a kernel and assemble it. This needs no GPU.

    `code` is PTX, or a cubin or fat binary that carries PTX. `kernel` can be left out if there is
    only one. `arch`, such as "sm_90", defaults to that of the code.
    """
    if not isinstance(code, str | bytes):
        raise InstrumentError(
            f"code must be PTX (str) or a binary (bytes), not {type(code).__name__}."
        )
    capability = _capability(arch) if arch else None
    image = Image.read(code, capability)
    kernel = _check_kernel(image, kernel)
    if image.machine_code:
        capability = capability or image.machine_code.capability
        image = image if capability == image.machine_code.capability else Image(image.ptx)
    if capability and capability < _capability(image.module.target):
        raise InstrumentError(
            f"The code is for {image.module.target}. Give that arch or a later one."
        )
    required = image.module.functions[kernel].directives.get("reqntid", (1,))
    target = Target(
        capability or _capability(image.module.target),
        assembler.usable(None),
        whole_warps=math.prod(required) % WARP_SIZE == 0,
    )
    return build(image, kernel, load_probe(probe), target)


def build(image: Image, kernel: str, probe: Probe, target: Target) -> Instrumented:
    sources = SourceMap(image, kernel)

    def make() -> Instrumented:
        _check_kernel(image, kernel)
        job = Build(image, excerpt(image.module, kernel), probe, target)
        # This comes first, so that it is the assembler that reports faulty PTX.
        original_registers = job.original.registers(kernel)
        rewritten, cubin = job.run(sources)
        registers = cubin.registers(kernel)
        extra = registers - original_registers
        return _result(kernel, rewritten, sources, cubin.data, registers, extra)

    spans = sources.spans if uses_regions(probe) else None
    parts = (_generator_digest(), image.digest, kernel, probe.sources, probe.focus, spans, target)
    return cached(hashlib.sha256(repr(parts).encode()).hexdigest(), make, _encode, _decode)


def build_unassembled(
    image: Image, kernel: str, probe: Probe, *, whole_warps: bool
) -> Instrumented:
    """The same PTX as `build` makes, for the CPU executor."""
    sources, capability = SourceMap(image, kernel), _capability(image.module.target)
    code = excerpt(image.module, kernel)
    rewritten = rewrite(code, probe, sources, capability, whole_warps=whole_warps)
    return _result(kernel, rewritten, sources, b"", 0, 0)


def _result(
    kernel: str, rewritten: Rewritten, sources: SourceMap, binary: bytes, registers: int, extra: int
) -> Instrumented:
    # The executor names the lines of the text that it runs.
    assembly = rewritten.edits.apply(keep_lines=not binary)
    details = (rewritten.sites, rewritten.layouts, rewritten.variables, rewritten.omissions)
    return Instrumented(
        kernel, binary, assembly, registers, extra, *details, sources.files, rewritten.regions
    )


def _check_kernel(image: Image, kernel: str | None) -> str:
    kernels = image.module.kernels
    if kernel not in kernels and (kernel or len(kernels) != 1):
        problem = f"has no kernel '{kernel}'" if kernel else f"has {len(kernels)} kernels"
        raise InstrumentError(
            f"The code {problem}. Pass kernel= one of: {', '.join(kernels[:20])}."
        )
    return kernel or kernels[0]


def _capability(arch: str) -> int:
    match = re.fullmatch(r"(?:sm|compute)_(\d{2,3})[af]?", str(arch))
    if not match:
        raise InstrumentError(f"'{arch}' is not an architecture. Give one such as 'sm_90'.")
    return int(match[1])


@cache
def _generator_digest() -> str:
    """Any change to the code generator retires what it cached."""
    package, digest = Path(neutrino_lab.__file__).parent, hashlib.sha256()
    for pattern in ("ptx_syntax/*.py", "probes/**/*.py", "engine/*.py", "engine/ptx/*.py"):
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _encode(built: Instrumented) -> bytes:
    return json.dumps(asdict(built) | {"binary": None}).encode() + b"\n" + built.binary


def _decode(data: bytes) -> Instrumented:
    text, _, binary = data.partition(b"\n")
    fields: dict[str, Any] = json.loads(text)
    fields["binary"] = binary
    fields["sites"] = tuple(Site(**site) for site in fields["sites"])
    fields["layouts"] = tuple(map(MapLayout.from_dict, fields["layouts"]))
    fields["variables"] = tuple(SharedVariable(**each) for each in fields["variables"])
    fields |= {name: tuple(fields[name]) for name in ("omissions", "files", "regions")}
    return Instrumented(**fields)
