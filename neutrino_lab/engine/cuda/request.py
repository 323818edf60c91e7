"""A launch on a GPU, as the capture sees it."""

from typing import Protocol

from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.cuda.calls import LaunchCall
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.substitute import Fit, Original, Substitute
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented, build
from neutrino_lab.errors import InstrumentError, NeutrinoError
from neutrino_lab.probes import Probe
from neutrino_lab.trace.metadata import LaunchInfo, Route


class Host(Protocol):
    def image(self, context: Context, original: Original) -> Image: ...

    def check_splicing(self, context: Context) -> None: ...

    def ensure_idle(self, context: Context) -> None: ...


class Refusal:
    """A launch that can only be listed."""

    def __init__(self, info: LaunchInfo, reason: str) -> None:
        self.info, self._reason = info, reason

    def prepare(self, probe: Probe, route: Route | None) -> tuple[Image, Instrumented]:
        raise InstrumentError(self._reason)

    def arena(self, max_bytes: int | None) -> Arena:
        raise InstrumentError(self._reason)


class GpuRequest:
    def __init__(self, host: Host, context: Context, original: Original, call: LaunchCall) -> None:
        self._host, self._context, self._original, self._call = host, context, original, call
        shape = call.grid, call.block, call.shared_bytes
        self.info = LaunchInfo(original.name, *shape, context.device, call.stream, "skipped")

    def prepare(self, probe: Probe, route: Route | None) -> tuple[Image, Instrumented]:
        context, original = self._context, self._original
        if original.vendor:
            raise InstrumentError(
                f"It belongs to {original.vendor}, whose code is NVIDIA's and is not rewritten. "
                "Use Nsight Compute for it."
            )
        image = original.image = original.image or self._host.image(context, original)
        fit = Fit(context, original, self._call)
        if fit.target not in original.built:
            try:
                original.built[fit.target] = build(image, original.symbol, probe, fit.target, route)
            except NeutrinoError as error:
                original.built[fit.target] = str(error)
        built = original.built[fit.target]
        if isinstance(built, str):
            raise InstrumentError(built)
        if built not in original.substitutes:
            if built.route == "sass":
                self._host.check_splicing(context)
            original.substitutes[built] = Substitute(
                context, original, built, lambda: self._host.ensure_idle(context)
            )
        self._substitute = original.substitutes[built]
        self._addresses = self._call.addresses([offset for offset, _ in original.parameters])
        self._substitute.get_ready(fit, self._call.stream)
        return image, built

    def arena(self, max_bytes: int | None) -> Arena:
        return self._context.arena(max_bytes)

    def substitute(self, argument: bytes) -> None:
        self._call.substitute(self._substitute.function, self._addresses, argument)
