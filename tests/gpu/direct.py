"""Launch spliced cubins with no hook, for compute-sanitizer, which locks CUPTI out.

The argument is a folder with the cubins of two kernels of PyTorch, each named by a file beside it.
"""

import math
import struct
import sys
from pathlib import Path

from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda.device_memory import DeviceMemory
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import instrument
from neutrino_lab.engine.options import Options
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.series import Request
from neutrino_lab.probes import load_probe
from neutrino_lab.trace.metadata import LaunchInfo
from tests.engine.support import total_bytes
from tests.engine.test_truth import CASES, LAUNCHES
from tests.gpu import support

driver = support.start()
device = driver.device(0)


class Direct(Request):
    def __init__(self, cubin, kernel, grid, block):
        self.cubin, self.info = cubin, LaunchInfo(kernel, grid, block, 0, device, 0, "skipped")

    def prepare(self, probe, route):
        self.built = instrument(self.cubin, probe, self.info.kernel, route=route)
        return Image.read(self.cubin, None), self.built

    def arena(self, max_bytes):
        return Arena(DeviceMemory(driver, 256 << 20))


def run(cubin, kernel, grid, block, values, moved_bytes):
    for probe in ("block_sched", "gmem_bytes", "dmat"):
        capture = Capture(Options(load_probe(probe), route="sass"))
        ticket = capture.admit(capture.series(request := Direct(cubin, kernel, grid, block)))
        assert ticket.argument, ticket.details
        module = driver.cuModuleLoadData(request.built.binary)
        function = driver.handle("cuModuleGetFunction", module, kernel.encode())
        driver.launch(function, grid, block, 0, 0, [*values, ticket.argument])
        driver.cuCtxSynchronize()
        capture.finish(ticket)
        (launch,) = capture.ledger.close([])
        assert launch.warps(probe).event_count.sum() >= math.prod(grid)
    assert sum(total_bytes(launch)) == moved_bytes


a, b, c = (struct.pack("<Q", support.zeros(1 << 22)) for _ in range(3))
integer = struct.Struct("<i").pack
ptx = support.to_ptx((CASES / "truth.cu").read_text())
own = assembler.assemble(ptx, device.arch, assembler.usable(driver.cuDriverGetVersion() // 1000))
for case in LAUNCHES:
    shape = [(*case[name], 1, 1)[:3] for name in ("grid", "block")]
    values = [a, b, *map(integer, case["int_args"])]
    run(own, case["kernel"], *shape, values, case["load_bytes"] + case["store_bytes"])

add, softmax = (
    ((path := Path(sys.argv[1], name)).read_bytes(), path.with_suffix(".txt").read_text())
    for name in ("add", "softmax")
)
run(*add, (3, 1, 1), (128, 1, 1), [integer(3000), struct.pack("<f", 1), a + b + c], 12 * 3000)
sizes = [integer(100), integer(1000), integer(1000), bytes(8), integer(-1), bytes(1)]
run(*softmax, (25, 1, 1), (32, 4, 1), [a, b, *sizes], 8 * 100 * 1000)
