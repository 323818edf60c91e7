"""A launch on a GPU, as the capture sees it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.cuda.allocations import allowed_pieces
from neutrino_lab.engine.cuda.calls import LaunchCall, packed_arguments
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.loader import Loader
from neutrino_lab.engine.cuda.substitute import Fit, Original, Substitute, resident_blocks
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented, build
from neutrino_lab.engine.series import Request
from neutrino_lab.engine.variants import code_hash
from neutrino_lab.errors import InstrumentError, NeutrinoError
from neutrino_lab.probes import Probe
from neutrino_lab.trace.metadata import LaunchInfo, Route


class GpuRequest(Request):
    """It serves all launches with the key of its `call`, which is the one under way."""

    def __init__(
        self, loader: Loader, context: Context, original: Original, call: LaunchCall
    ) -> None:
        self.loader, self.context, self.original, self.call = loader, context, original, call
        shape = call.grid, call.block, call.shared_bytes
        self.info = LaunchInfo(
            *(original.name, *shape, context.device, call.stream, "skipped"),
            resident_blocks=resident_blocks(context.driver, original.function, call) or None,
            variant=original.variant,
        )
        self._packed: tuple[LaunchCall | None, bytes] = None, b""

    def prepare(self, probe: Probe, route: Route | None) -> tuple[Image, Instrumented]:
        context, original = self.context, self.original
        if original.vendor:
            raise InstrumentError(
                f"It belongs to {original.vendor}, whose code is NVIDIA's and is not rewritten. "
                "Use Nsight Compute for it."
            )
        with context.driver.using(context.handle):
            image, built = self._image, self._build(probe, route)
            if built not in original.substitutes:
                if built.route == "sass":
                    self.loader.check_splicing(context)
                original.substitutes[built] = Substitute(
                    context, original, built, lambda: self.loader.ensure_idle(context)
                )
            self.substitute = original.substitutes[built]
            resident = self.substitute.adapt(self._fit, self.call)
        self.info = replace(self.info, probed_resident_blocks=resident)
        return image, built

    def arena(self, max_bytes: int | None) -> Arena:
        with self.context.driver.using(self.context.handle):
            return self.context.arena(max_bytes, self.loader.reclaim)

    def arguments(self) -> bytes:
        if self._packed[0] is not self.call:
            self._packed = self.call, packed_arguments(self.addresses(), self.original.parameters)
        return self._packed[1]

    def allocations(self) -> tuple[tuple[int, int], ...]:
        return allowed_pieces(self.context.driver, self.arguments())

    def addresses(self) -> Sequence[int]:
        return self.call.addresses(self.original.offsets)

    def swap(self, argument: bytes) -> None:
        """Make the launch under way run the probed kernel. If this raises, it does not."""
        substitute, call, addresses = self.substitute, self.call, self.addresses()
        if substitute.has_variables:
            with self.context.driver.using(self.context.handle):
                substitute.copy_variables(call.stream)
        call.substitute(substitute.function, addresses, argument)

    @cached_property
    def _image(self) -> Image:
        original = self.original
        image = original.image = original.image or self.loader.image(self.context, original)
        image.present_paths |= original.present_paths
        if not original.variant.code_hash:
            digest = code_hash(image, original.symbol)
            original.variant = replace(original.variant, code_hash=digest)
        self.info = replace(self.info, variant=original.variant)
        return image

    @cached_property
    def _fit(self) -> Fit:
        return Fit(self.context, self.original, self.call)

    def _build(self, probe: Probe, route: Route | None) -> Instrumented:
        original, target = self.original, self._fit.target
        if target not in original.built:
            try:
                original.built[target] = build(self._image, original.symbol, probe, target, route)
            except NeutrinoError as error:
                original.built[target] = str(error)
        built = original.built[target]
        if isinstance(built, str):
            raise InstrumentError(built)
        return built
