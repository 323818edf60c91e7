"""Launch probed kernels with no hook, for the tools that lock CUPTI out."""

from collections.abc import Sequence

from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented, link
from neutrino_lab.engine.options import Options
from neutrino_lab.engine.series import Request
from neutrino_lab.probes import Probe
from neutrino_lab.trace import Launch
from neutrino_lab.trace.metadata import LaunchInfo

Shape = tuple[int, int, int]


class Unhooked(Request):
    """The kernel's module must have no variables."""

    def __init__(self, image: Image, built: Instrumented, grid: Shape, block: Shape, arena: Arena):
        self._driver, self._image, self._built, self._arena = drivers.connect(), image, built, arena
        self.info = LaunchInfo(built.kernel, grid, block, 0, self._driver.device(0), 0, "skipped")

    def prepare(self, probe: Probe, route: object) -> tuple[Image, Instrumented]:
        return self._image, self._built

    def arena(self, max_bytes: int | None) -> Arena:
        return self._arena

    def run(self, options: Options, values: Sequence[bytes]) -> Launch:
        """`options` has the probe that it was built with."""
        capture, driver, info = Capture(options), self._driver, self.info
        ticket = capture.admit(capture.series(self))
        assert ticket.argument, ticket.reason
        module = driver.cuModuleLoadData(link(self._image, self._built, {}))
        function = driver.handle("cuModuleGetFunction", module, info.kernel.encode())
        driver.launch(function, info.grid_dim, info.block_dim, 0, 0, [*values, ticket.argument])
        driver.cuCtxSynchronize()
        capture.finish(ticket)
        (launch,) = capture.ledger.close([])
        return launch
