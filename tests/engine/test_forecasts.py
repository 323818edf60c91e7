"""Each route foresees the pattern of common addresses. A wrong guess is right, but slow."""

import pytest

import neutrino_lab as lab
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.probes.layout import PER_LANE, Origin

KERNEL = """extern "C" __global__ void run(const int* x, int* y, int n) {{
    int i = blockIdx.x * 256 + threadIdx.x, at = i;
    {body}
}}"""


def tried_first(body, route):
    """The source of each access's address in the form that it tries first."""
    ptx = compile_cuda(KERNEL.format(body=body), "run.cu", 90, ())[0]
    cubin = assembler.assemble(ptx, "sm_90", assembler.installed(), ["-lineinfo"])
    (layout,) = lab.instrument(cubin, "dmat", route=route).layouts
    site = [field.name for field in layout.schema.fields].index("site")
    found = {}
    for form in (form for form in layout.forms if form.sources):
        (address,) = (each for each in form.sources if each.origin in PER_LANE)
        found.setdefault(form.sources[site].offset, address)
    return [found[number] for number in sorted(found)]


@pytest.mark.parametrize("way", ["ptx", "sass"])
class TestForecasts:
    def test_a_remainder_is_not_taken_for_its_index(self, way):
        first, second, _ = tried_first("y[i] = x[i] + x[i % n];", way)
        assert (first.origin, first.scale) == (Origin.ROWS, 4) == (second.origin, second.scale)
        assert first.word != second.word or way == "sass"

    def test_a_chase_is_irregular_though_its_first_turn_is_not(self, way):
        loop = '_Pragma("unroll 1") for (int k = 0; k < n; k++) y[1024 * k + i] = at = x[at];'
        chase, store = tried_first(loop, way)
        assert (chase.origin, store.origin) == (Origin.LANES, Origin.ROWS)

    def test_a_tile_has_rows(self, way):
        load, _ = tried_first("y[i] = x[(threadIdx.x >> 3 & 31) * n + (threadIdx.x & 7)];", way)
        assert (load.origin, 1 << load.shift, load.scale) == (Origin.ROWS, 8, 4)
