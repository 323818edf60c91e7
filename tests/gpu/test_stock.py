"""Kernels that ship only machine code."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import neutrino_lab as lab
from benchmarks import stock
from neutrino_lab.engine.cuda import request
from neutrino_lab.engine.instrumenting import build
from tests.engine.support import CROWDED, probed, total_bytes

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def test_the_papers_first_example(torch):
    def zeros():
        return torch.zeros((4096, 4096), dtype=torch.float16, device="cuda")

    zeros().fill_(1)
    with lab.profile(["dmat", "block_sched"]) as trace:
        result = zeros()
    (launch,) = trace
    assert (launch.route, result.count_nonzero().item()) == ("sass", 0)
    assert total_bytes(launch) == [0, result.nbytes, 0]
    assert launch.records("dmat", blocks=range(1)).addr.min() == result.data_ptr()
    assert (launch.warps("block_sched").event_count == 1).all()


def test_an_update_in_place_happens_once(torch):
    x = torch.zeros(1000, device="cuda")
    assert total_bytes(probed(x.add_, 1)) == [4000, 4000, 0]
    assert x.sum().item() == 1000


def test_forcing_the_ptx_route_lists_the_kernel(torch):
    x = torch.zeros(1000, device="cuda")
    with lab.profile("dmat", route="ptx") as trace:
        x += 1
    (row,) = trace.launches.itertuples()
    assert (row.status, x.sum().item()) == ("skipped", 1000)
    assert "carries no PTX" in row.reason


def test_cublas_is_listed_and_left_alone(torch):
    x = torch.randn(1024, 1024, device="cuda")
    plain = x @ x
    with lab.profile("dmat") as trace:
        result = x @ x
    (row,) = trace.launches.itertuples()
    assert (row.status, torch.equal(result, plain)) == ("skipped", True)
    assert "cuBLAS" in row.reason
    assert row.duration_us > 0


def test_a_device_assertion_still_fires(torch):
    program = """if True:
        import torch, neutrino_lab as lab
        x, good, bad = torch.ones(8).cuda(), torch.tensor([1]).cuda(), torch.tensor([9]).cuda()
        with lab.profile("dmat") as trace:
            x[good]
        print(*trace.launches.route, flush=True)
        with lab.profile("dmat"):
            x[bad].item()"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.startswith("sass")
    assert "index out of bounds" in result.stderr
    assert "device-side assert triggered" in result.stderr


@pytest.mark.timeout(900)
def test_the_corpus_is_probed_and_keeps_its_bits():
    for library in ("torch", "cupy", "jax", "numba.cuda"):
        pytest.importorskip(library)
    for probe, launches in stock.survey(stock.PROBES)[0].groupby("probe"):
        assert not set(launches.workload[~launches.same]), probe
        is_probed = (launches.status == "probed").groupby(launches.kernel).all()
        assert len(is_probed) >= 60
        assert is_probed.mean() >= 0.95, probe


def test_compute_sanitizer_finds_nothing_in_spliced_cubins(torch, tmp_path, monkeypatch):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    paths, x = iter([tmp_path / "add", tmp_path / "softmax"]), torch.ones(100, 1000, device="cuda")

    def keep(image, kernel, *rest):
        (path := next(paths)).write_bytes(image.machine_code.data)
        path.with_suffix(".txt").write_text(kernel)
        return build(image, kernel, *rest)

    monkeypatch.setattr(request, "build", keep)
    with lab.profile("block_sched"):
        (x + x).softmax(1)
    command = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    command += [sys.executable, "-m", "tests.gpu.direct"]
    result = subprocess.run([*command, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "0 errors" in result.stdout


@pytest.mark.parametrize(("probe", "state"), [("dmat", 0), ("mem_latency", 2)])
@pytest.mark.parametrize("step", [1, 7])
def test_a_kernel_that_spills_for_the_probe_keeps_its_results(monkeypatch, step, probe, state):
    def with_no_room(image, kernel, probe, target, route):
        most = image.machine_code.registers(kernel) + state
        target = replace(target, resident_registers=most, launchable_registers=most)
        built = build(image, kernel, probe, target, "sass")
        assert "STL" in built.assembly or state
        return built

    monkeypatch.setattr(request, "build", with_no_room)
    run, x = lab.Kernel(CROWDED)[1, 128], np.arange(128 * 41, dtype=np.float32)
    plain, y = np.zeros((2, 128 * 40), np.float32)
    run(x, plain, step)
    launch = probed(run, x, y, step, probe=probe)
    assert (launch.code.extra_registers, (y == plain).all()) == (state, True)
    if probe == "dmat":
        loads = launch.records("dmat").query("kind == 'load'")
        first = (32 * loads.warp + loads.lane) * step % 97
        assert ((loads.addr - loads.addr.min()) // 4 == first + 128 * loads.event).all()
        assert len(loads) == 128 * 40
    else:
        assert launch.records(probe).loads.tolist() == [4] * 40


def test_a_reduction_with_no_register_to_spare_keeps_its_residency(torch):
    """It uses nearly all uniform registers too, so the start of each warp waits on the stack."""
    x = torch.randn(4096, 4096, device="cuda")
    with lab.profile("block_sched") as trace:
        result = x.argmin(1)
    (launch,) = trace
    assert torch.equal(result, x.argmin(1))
    assert launch.info.probed_resident_blocks == launch.info.resident_blocks
    warps, found = launch.warps("block_sched"), launch.records("block_sched")
    assert (found.start - warps.start_clock.ravel()).between(0, 20_000).all()
    assert found.elapsed.between(100, 3000 * launch.duration_us).all()
