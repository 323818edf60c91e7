"""The command line on a GPU: scripts, their children, torchrun and native programs."""

import re
import signal
import subprocess
import sys

import pandas as pd
import pytest

from tests.cli.support import FILL_DISK, neutrino, opened, script

pytestmark = pytest.mark.gpu

CUPY = """
import os, time, cupy
bump = cupy.RawKernel(
    'extern "C" __global__ void bump(int* p) { p[blockIdx.x * 256 + threadIdx.x] += 1; }', "bump"
)
def work(times, blocks=1024):
    x = cupy.zeros(blocks * 256, "int32")
    for _ in range(times):
        bump((blocks,), (256,), (x,))
    return int(x.get().max())
"""
NATIVE = r"""
#include <csignal>
#include <cstdio>
#include <cstring>
__global__ void bump(int* p) { p[blockIdx.x * 256 + threadIdx.x] += 1; }
int main(int, char** arguments) {
    int *p, last;
    cudaMalloc(&p, 4096 * 256 * 4);
    cudaMemset(p, 0, 4096 * 256 * 4);
    for (int i = 0; i < 3; i++) bump<<<4096, 256>>>(p);
    cudaMemcpy(&last, p + 4096 * 256 - 1, 4, cudaMemcpyDeviceToHost);
    printf("%d\n", last);
    fflush(stdout);
    if (!strcmp(arguments[1], "reset")) cudaDeviceReset();
    if (!strcmp(arguments[1], "interrupt")) raise(SIGINT);
    return 7;
}
"""


def run(folder, *arguments, status=0):
    result = neutrino(folder, *arguments, timeout=60)
    print(result.stdout, result.stderr, sep="\n")
    assert result.returncode == status
    return result


def test_the_papers_example(tmp_path):
    pytest.importorskip("IPython")
    code = "import torch; torch.zeros((4096, 4096), dtype=torch.float16, device='cuda')"
    result = run(tmp_path, "-p", "block_sched", sys.executable, "-c", code)
    (launch,) = opened(tmp_path)
    assert launch.operator == "aten::fill_"
    line = rf"No.block:{launch.block_count} Exec:[1-9]\d* Sched:[1-9]\d* \(cycle/SM\)"
    assert re.search(line, result.stderr)


def test_large_records_are_collected_at_exit(tmp_path):
    code = f"{CUPY}\nx = cupy.zeros(1 << 26, 'int32')\nbump((1 << 18,), (256,), (x,))"
    run(tmp_path, "-q", "-p", "dmat", "-k", "bump", *script(tmp_path, code))
    (launch,) = opened(tmp_path)
    assert launch.warps("dmat").event_count.sum() == 2 << 21


@pytest.mark.parametrize(
    "code",
    [
        "import jax.numpy as jnp; print(int((jnp.ones(3) + 1)[0]))",
        "import numpy as np, neutrino_lab as lab; x = np.ones(32, 'i');"
        "lab.Kernel('__global__ void f(int* p) { p[threadIdx.x]++; }')[1, 32](x); print(x[0])",
    ],
    ids=["jax", "lab"],
)
def test_other_ways_to_start_cuda(tmp_path, monkeypatch, code):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    assert run(tmp_path, "-q", "-p", "block_sched", sys.executable, "-c", code).stdout == "2\n"
    assert len(opened(tmp_path))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_workers_of_a_pool(tmp_path, method):
    code = f"""{CUPY}
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        print(pool.map(work, [2, 3]))
"""
    result = run(tmp_path, "-q", "-p", "block_sched", "-k", "bump", *script(tmp_path, code))
    assert result.stdout == "[2, 3]\n"
    assert len(trace := opened(tmp_path)) == 5
    assert not any("had not finished" in note for note in trace.notes)


def test_torchrun(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    code = f"""
import os, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
x = torch.ones(1 << 20, device="cuda")
for _ in range(rank + 1):
    x.mul_(2)
dist.all_reduce(total := x[0].cpu())
print(int(total))
dist.destroy_process_group()
"""
    _, name = script(tmp_path, code)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = run(tmp_path, "-q", "-p", "block_sched", *torchrun, name)
    assert result.stdout.replace("\n", "") == "66"
    assert len(list(tmp_path.glob("trace/*/*"))) == 2
    assert [launch.rank for launch in opened(tmp_path).select(operator="mul_")] == [0, 1, 1]


@pytest.mark.parametrize("ending", ["return", "reset", "interrupt"])
def test_a_native_program(tmp_path, ending):
    (tmp_path / "a.cu").write_text(NATIVE)
    subprocess.run(["nvcc", "-arch=native", "a.cu"], cwd=tmp_path, check=True)
    status = -signal.SIGINT if ending == "interrupt" else 7
    result = run(tmp_path, "-q", "-p", "gmem_bytes", "./a.out", ending, status=status)
    assert result.stdout == "3\n"
    trace = opened(tmp_path)
    print(trace)
    moved = [launch.records("gmem_bytes").sync_bytes.sum() for launch in trace]
    assert moved == [2 * 4 * 4096 * 256] * 3
    assert all(launch.duration_us for launch in trace)


def test_a_killed_programs_trace_opens(tmp_path):
    code = f"{CUPY}\nwork(5)\ntime.sleep(2)\nos.kill(os.getpid(), 9)"
    run(tmp_path, "-q", "-p", "block_sched", "-k", "bump", *script(tmp_path, code), status=-9)
    assert [len(launch.records("block_sched")) for launch in opened(tmp_path)] == [8192] * 5


def test_a_full_disk_is_an_error_and_the_program_finishes(tmp_path):
    code = f"{CUPY}\nwork(1)\ntime.sleep(2)\n{FILL_DISK}\nprint(work(50))"
    result = run(tmp_path, "-q", "-p", "block_sched", "-k", "bump", *script(tmp_path, code))
    assert result.stdout == "50\n"
    assert re.search(r"\[error\] Process \d+ has an incomplete trace. Cannot write", result.stderr)
    assert len(opened(tmp_path)) == 1


def test_a_benchmark_leaves_the_data_of_one_run(tmp_path):
    command = script(tmp_path, f"{CUPY}\nprint(work(2, 1 << 16))")
    result = run(tmp_path, "-p", "dmat", "-k", "bump", "--benchmark", "--repeats=3", *command)
    assert result.stdout == "2\n"
    (table,) = map(pd.read_csv, tmp_path.glob("trace/*/*.csv"))
    assert 0 < table.original_us[0] < table.probed_us[0]


def test_a_process_that_finds_no_gpu_leaves_nothing(tmp_path):
    code = "import cupy; print(cupy.cuda.is_available())"
    result = run(tmp_path, "env", "CUDA_VISIBLE_DEVICES=", sys.executable, "-c", code)
    assert result.stdout == "False\n"
    assert result.stderr.startswith("[info] No trace was written.")


def test_the_doctor_passes_both_routes(tmp_path):
    print(said := neutrino(tmp_path, "doctor").stdout)
    assert re.findall(r"(\S+) +\w+ route", said) == ["ok", "ok"]
