"""Instrument one kernel, at most once for each content."""

import hashlib
import json
import math
import re
from dataclasses import asdict, dataclass, replace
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
from neutrino_lab.engine.ptx.variables import SharedVariable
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
    required = image.module.functions[kernel].directives.get("reqntid", (1,))
    target = Target(
        capability or _capability(image.module.target),
        assembler.usable(None),
        whole_warps=math.prod(required) % WARP_SIZE == 0,
    )
    return build(image, kernel, load_probe(probe), target)


def build(image: Image, kernel: str, probe: Probe, target: Target) -> Instrumented:
    def make() -> Instrumented:
        _check_kernel(image, kernel)
        job = Build(image, excerpt(image.module, kernel), probe, target)
        rewritten, cubin = job.run()
        registers = cubin.registers(kernel)
        extra = registers - job.original.registers(kernel)
        return _result(image, kernel, rewritten, cubin.data, registers, extra)

    parts = (_generator_digest(), image.digest, kernel, probe.sources, target)
    key = hashlib.sha256(repr(parts).encode()).hexdigest()
    return cached(key, make, _encode, _decode)


def build_unassembled(
    image: Image, kernel: str, probe: Probe, *, whole_warps: bool
) -> Instrumented:
    """The same PTX as `build` makes, for the CPU executor."""
    rewritten = rewrite(excerpt(image.module, kernel), probe, whole_warps=whole_warps)
    return _result(image, kernel, rewritten, b"", 0, 0)


def _result(
    image: Image, kernel: str, rewritten: Rewritten, binary: bytes, registers: int, extra: int
) -> Instrumented:
    sites = rewritten.sites
    files = set(image.module.files.values())
    if image.machine_code and image.machine_code.ptx == image.ptx:
        # The PTX in a cubin has lost its .loc directives, but the line tables lead back.
        lines = image.machine_code.source_lines(kernel)
        files = {file for file, _ in lines.values()}
        places = (lines.get(site.assembly_line, (None, None)) for site in sites)
        sites = tuple(
            replace(s, file=file, line=line) for s, (file, line) in zip(sites, places, strict=True)
        )
    assembly = rewritten.edits.apply(keep_lines=False)
    details = (sites, rewritten.layouts, rewritten.variables, rewritten.omissions)
    return Instrumented(kernel, binary, assembly, registers, extra, *details, (*sorted(files),))


def _check_kernel(image: Image, kernel: str | None) -> str:
    kernels = image.module.kernels
    if kernel not in kernels and (kernel or len(kernels) != 1):
        problem = f"has no kernel '{kernel}'" if kernel else f"has {len(kernels)} kernels"
        raise InstrumentError(
            f"The code {problem}. Pass kernel= one of: {', '.join(kernels[:20])}."
        )
    return kernel or kernels[0]


def _capability(arch: str) -> int:
    match = re.fullmatch(r"(?:sm|compute)_(\d{2,3})[af]?", arch)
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
    fields["omissions"], fields["files"] = tuple(fields["omissions"]), tuple(fields["files"])
    return Instrumented(**fields)
