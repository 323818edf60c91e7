"""Datasets, analyses, plots and storage take the warp size from a launch of 64 lanes."""

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.trace import Trace
from tests.amd.support import clang_assembly, run
from tests.amd.test_running import frame


@pytest.fixture(scope="module")
def launch():
    """Two blocks of two waves, in which each thread loads and stores one word."""
    probes, data = ["dmat", "smem_access", "block_sched"], np.arange(128, dtype=np.uint32)
    return run(clang_assembly("gfx942"), "mirror", probes, (2,), (128,), data).launch


def test_the_dataset_has_64_lanes_and_survives_saving(launch, tmp_path):
    assert dict(launch["dmat"].sizes) == {"grid": 2, "warp": 2, "event": 2, "lane": 64}
    trace = Trace()
    trace.all_launches.append(launch)
    trace.save(tmp_path / "run.zarr")
    assert lab.open(tmp_path / "run.zarr")[0].records("dmat").equals(launch.records("dmat"))


def test_a_request_counts_all_of_a_waves_lanes(launch):
    sectors, banks = lab.analysis.coalescing(launch), lab.analysis.bank_conflicts(launch)
    assert list(sectors.requests) == [4, 4]
    assert list(sectors["bytes"]) == list(32 * sectors.sectors) == [4 * 256] * 2
    assert list(banks.wavefronts) == list(banks.ideal_wavefronts) == list(2 * banks.requests)


def test_a_block_of_half_a_wave_leaves_lanes_idle():
    data = np.zeros(256, np.uint32)
    launch = run(clang_assembly("gfx942"), "mirror", "block_sched", (4,), (32,), data).launch
    assert "50% of their lanes idle" in " ".join(lab.analysis.findings(launch).message)


def test_the_picture_has_every_lanes_access(launch):
    image = lab.viz.dmat(launch)[()]
    assert np.nansum(image.dimension_values(2)) == 2 * 256


def test_matrix_work_is_totalled_or_refused():
    code = "v_mfma_f32_16x16x16_f16 a[0:3], v[2:3], v[4:5], 0"
    counted = lab.analysis.tensor_cores(frame("gfx942", code, "tensorop_count").launch)
    assert counted.flops.to_numpy().tolist() == [2 * 16**3]
    with pytest.raises(lab.NeutrinoError, match="use -p tensorop_count"):
        lab.analysis.tensor_cores(frame("gfx942", code, "flops").launch)
