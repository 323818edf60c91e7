"""Launch spliced cubins with no hook, for compute-sanitizer, which locks CUPTI out.

The argument is a folder with the cubins of two kernels of PyTorch, each named by a file beside it.
"""

import math
import struct
import sys
from pathlib import Path

from benchmarks.unhooked import Unhooked
from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.cuda.device_memory import DeviceMemory
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import instrument
from neutrino_lab.engine.options import Options
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.probes import load_probe
from tests.engine.support import total_bytes
from tests.engine.test_truth import CASES, LAUNCHES
from tests.gpu import support

driver = support.start()
device = driver.device(0)
arena = Arena(DeviceMemory(driver, 256 << 20))


def run(cubin, kernel, grid, block, values, moved_bytes):
    for probe in ("block_sched", "gmem_bytes", "dmat"):
        built = instrument(cubin, probe, kernel, route="sass")
        request = Unhooked(Image.read(cubin, None), built, grid, block, arena)
        launch = request.run(Options(load_probe(probe)), values)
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
