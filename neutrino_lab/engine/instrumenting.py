"""Instrument one kernel, at most once for each content.

The SASS and AMD routes are imported on first use, as many programs need neither.
"""

import json
import math
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, cast

from neutrino_lab.engine.amd.listing import Listing, is_amd
from neutrino_lab.engine.cache import cached
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.ptx.building import Build, Target
from neutrino_lab.engine.ptx.planning import Geometry
from neutrino_lab.engine.ptx.rewriting import Rewritten, excerpt, rewrite
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.engine.ptx.sites import uses_regions
from neutrino_lab.engine.ptx.variables import SharedVariable
from neutrino_lab.engine.source_map import SourceMap
from neutrino_lab.errors import InstrumentError, NeutrinoError, PtxSyntaxError
from neutrino_lab.probes import Probe, ProbeLike, load_probe
from neutrino_lab.probes.layout import MapLayout
from neutrino_lab.trace.collector import collector_paused
from neutrino_lab.trace.metadata import Route, Site

if TYPE_CHECKING:
    from neutrino_lab.engine.sass.building import Spliced

_NO_PTX = (
    "Its module carries no PTX for the code that runs. Leave out the route, or build it with "
    "-lineinfo or with PTX for this architecture."
)
_NO_MACHINE_CODE = "The SASS route needs a cubin. Assemble the PTX first, or leave out the route."
_Maker = Callable[[Image, str, Probe, Target, SourceMap], "Instrumented"]


@dataclass(frozen=True, repr=False, eq=False)
class Instrumented:
    """A probed kernel, as a cubin or AMD code object (`binary`) and as text (`assembly`).

    It takes one more parameter than the original. `omissions` say what it does not record.
    """

    kernel: str
    route: Route
    binary: bytes
    assembly: str
    registers: int
    extra_registers: int
    sites: tuple[Site, ...]
    layouts: tuple[MapLayout, ...]
    variables: tuple[SharedVariable, ...]
    omissions: tuple[str, ...]
    regions: tuple[str, ...]
    #: Whether its blocks may wait for each other.
    polls: bool
    #: The source files of its line table.
    files: tuple[str, ...]
    #: On the SASS route, the original's listing, and what stands for `binary` until it is linked.
    original: str = ""
    patch: bytes = b""

    def __repr__(self) -> str:
        return (
            f"<Instrumented {self.kernel}: {len(self.sites)} sites, "
            f"{self.registers} registers ({self.extra_registers:+})>"
        )


def instrument(
    code: str | bytes,
    probe: ProbeLike,
    kernel: str | None = None,
    arch: str | None = None,
    route: str | None = None,
) -> Instrumented:
    """Insert a probe into a kernel. This needs no GPU.

    `code` is PTX, a cubin, a fat binary or AMD assembly. `kernel` can be left out if there is only
    one. `arch`, such as "sm_90" or "gfx942", defaults to that of the code. `route` forces "ptx" or
    "sass". The result for AMD is compiled and checked, and has never run on hardware.
    """
    if not isinstance(code, str | bytes):
        raise InstrumentError(
            f"code must be PTX (str) or a binary (bytes), not {type(code).__name__}."
        )
    if is_amd(code) or str(arch).startswith("gfx"):
        return _through_amd(Listing(code, arch), kernel, load_probe(probe), route)
    capability = _capability(arch) if arch else None
    image = Image.read(code, capability)
    if image.machine_code and capability not in (None, image.machine_code.capability):
        if not image.ptx:
            raise InstrumentError(
                f"The cubin is for sm_{image.machine_code.capability}. Leave out arch."
            )
        image = Image(image.ptx)
    kernel, whole_warps = _check_kernel(image, kernel), False
    capability = image.machine_code.capability if image.machine_code else capability
    if image.ptx:
        oldest, directives = (
            _capability(image.module.target),
            image.module.functions[kernel].directives,
        )
        if (capability := capability or oldest) < oldest:
            raise InstrumentError(
                f"The code is for {image.module.target}. Give that arch or a later one."
            )
        whole_warps = math.prod(directives.get("reqntid", (1,))) % WARP_SIZE == 0
    assert capability
    target = Target(capability, assembler.usable(None), whole_warps)
    built = build(image, kernel, load_probe(probe), target, check_route(route))
    return replace(built, binary=link(image, built, {}))


def check_route(route: str | None) -> Route | None:
    if route in (None, "ptx", "sass"):
        return cast(Route | None, route)
    raise NeutrinoError(f"route must be 'ptx' or 'sass', and not {route!r}.")


def build(
    image: Image, kernel: str, probe: Probe, target: Target, route: Route | None
) -> Instrumented:
    """PTX slows kernels less, so machine code is spliced only where the PTX route cannot go."""
    reasons = []
    if route != "sass" and image.ptx:
        try:
            return _cached("ptx", _through_ptx, image, kernel, probe, target)
        except (InstrumentError, PtxSyntaxError) as error:
            reasons.append(str(error))
    if route != "ptx" and image.machine_code:
        try:
            return _cached("sass", _through_sass, image, kernel, probe, target)
        except InstrumentError as error:
            reasons.append(f"In machine code: {error}" if reasons else str(error))
    raise InstrumentError(" ".join(reasons) or (_NO_PTX if route == "ptx" else _NO_MACHINE_CODE))


def build_unassembled(
    image: Image, kernel: str, probe: Probe, *, whole_warps: bool
) -> Instrumented:
    """The same PTX as `build` makes, for the CPU executor."""
    sources, capability = SourceMap(image, kernel), _capability(image.module.target)
    code = excerpt(image.module, kernel)
    rewritten = rewrite(code, probe, sources, capability, Geometry(whole_warps, can_reorder=False))
    # The executor names the lines of the text that it runs.
    assembly = rewritten.edits.apply(keep_lines=True)
    return Instrumented(kernel, "cpu", b"", assembly, 0, 0, **_details(rewritten, sources))


def link(image: Image, built: Instrumented, addresses: Mapping[str, int]) -> bytes:
    """The cubin to load. `addresses` are those of the original's global variables."""
    if built.route != "sass":
        return built.binary
    from neutrino_lab.engine.sass import linking

    assert image.machine_code
    return linking.link(image.machine_code, built.kernel, built.patch, addresses)


@collector_paused()
def _cached(
    route: Route, make: _Maker, image: Image, kernel: str, probe: Probe, target: Target
) -> Instrumented:
    sources = SourceMap(image, kernel, of_machine_code=route == "sass")
    marks = (sources.spans, sources.unread_files) if uses_regions(probe) else None
    # A notebook's cells have new paths after each restart, and most builds do not depend on them.
    paths = image.present_paths if probe.focus.lines or probe.focus.exclude_lines else None
    parts = (route, image.digest, kernel, probe.sources, probe.focus, marks, paths, target)
    return cached(parts, lambda: make(image, kernel, probe, target, sources), _encode, _decode)


def _through_ptx(
    image: Image, kernel: str, probe: Probe, target: Target, sources: SourceMap
) -> Instrumented:
    with Build(image, excerpt(image.module, _check_kernel(image, kernel)), probe, target) as job:
        rewritten, cubin = job.run(sources)
        own = job.original.registers(kernel)
    assembly, registers = rewritten.edits.apply(keep_lines=False), cubin.registers(kernel)
    details = _details(rewritten, sources)
    return Instrumented(kernel, "ptx", cubin.data, assembly, registers, registers - own, **details)


def _through_sass(
    image: Image, kernel: str, probe: Probe, target: Target, sources: SourceMap
) -> Instrumented:
    from neutrino_lab.engine.sass.building import splice

    assert image.machine_code
    try:
        spliced = splice(image.machine_code, kernel, probe, target, sources)
    except (PtxSyntaxError, ValueError, LookupError, struct.error) as error:
        # The splicer trusts the tables and the jumps of a cubin to agree with each other.
        raise InstrumentError(
            f"The cubin is damaged, or has a layout that is not known ({type(error).__name__}: "
            f"{error}). Build or copy it again. If it is sound, please report this."
        ) from error
    extra = spliced.registers - image.machine_code.registers(kernel)
    details = _details(spliced, sources)
    details.update(original=spliced.original, patch=spliced.patch)
    return Instrumented(kernel, "sass", b"", spliced.assembly, spliced.registers, extra, **details)


def _through_amd(
    listing: Listing, kernel: str | None, probe: Probe, route: str | None
) -> Instrumented:
    from neutrino_lab.engine.amd import building as amd

    if route not in (None, "amd"):
        raise InstrumentError("AMD assembly has only one route. Leave out the route.")
    kernel = _choose_kernel(listing.kernels, kernel)
    probed = amd.build(listing, kernel, probe)
    return Instrumented(kernel, "amd", variables=(), polls=False, **vars(probed))


def _details(result: "Rewritten | Spliced", sources: SourceMap) -> dict[str, Any]:
    names = ("sites", "layouts", "variables", "omissions", "regions", "polls")
    return {name: getattr(result, name) for name in names} | {"files": sources.files}


def _check_kernel(image: Image, kernel: str | None) -> str:
    cubin = image.machine_code
    kernels = cubin.functions(kernels=True) if cubin and not image.ptx else image.module.kernels
    return _choose_kernel(kernels, kernel)


def _choose_kernel(kernels: Sequence[str], kernel: str | None) -> str:
    if not kernels:
        raise InstrumentError("The code has no kernels, or is damaged. Build or copy it again.")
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


def _encode(built: Instrumented) -> bytes:
    text = json.dumps(built, default=_plain)
    return text.encode() + b"\n" + built.binary + built.patch


def _plain(value: Any) -> dict[str, Any] | None:
    """What `asdict` gives, without its deep copy. Bytes are left out."""
    if isinstance(value, bytes):
        return None
    return {each.name: getattr(value, each.name) for each in fields(value)}


def _decode(data: bytes) -> Instrumented:
    text, _, payload = data.partition(b"\n")
    given: dict[str, Any] = json.loads(text)
    given["binary"], given["patch"] = (b"", payload) if given["route"] == "sass" else (payload, b"")
    given["sites"] = tuple(Site(**site) for site in given["sites"])
    given["layouts"] = tuple(map(MapLayout.from_dict, given["layouts"]))
    given["variables"] = tuple(SharedVariable(**each) for each in given["variables"])
    given |= {name: tuple(given[name]) for name in ("omissions", "files", "regions")}
    return Instrumented(**given)
