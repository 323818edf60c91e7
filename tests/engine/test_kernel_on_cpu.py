"""Failures, interrupts and time on the CPU executor. On a GPU, these would end the context."""

import contextlib
import io
import re
import signal

import holoviews as hv
import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine.kernel import on_cpu
from tests.engine.support import probed

STEPS = "steps (CPU executor)"
FAULTS = {
    "overrun": ("x[threadIdx.x + 1] = 2;", r"kernel.cu:3: thread \(63, 0, 0\).*argument 'x'"),
    "far overrun": ("x[1 << 25] = 2;", r"kernel.cu:3: thread \(0, 0, 0\).*out of bounds"),
    "misaligned": ("*(int2*)(x + 1) = {2, 2};", r"kernel.cu:3: .*argument 'x'.*misaligned"),
    "assert": ("assert(threadIdx.x != 9);", r"kernel.cu:3: thread \(9, 0, 0\).*threadIdx.x != 9"),
    "deadlock": (
        'asm volatile("bar.sync %0, 64;" :: "r"(threadIdx.x / 32));',
        r"Deadlock in kernel k\(int\*\):\n  thread .* at kernel.cu:3",
    ),
}


def kernel(statement):
    source = f"__global__ void k(int* x) {{\n((volatile int*)x)[threadIdx.x] = 1;\n{statement}\n}}"
    return lab.Kernel(source, backend="cpu")


@pytest.mark.parametrize(("statement", "expected"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_changes_nothing(statement, expected):
    run, x = kernel(statement)[1, 64], np.zeros(64, np.int32)
    with pytest.raises(lab.KernelError, match=expected) as plain:
        run(x)
    with lab.profile("dmat") as trace:
        kernel("")[1, 64](x.copy())
        with pytest.raises(lab.KernelError) as with_probe:
            run(x)

    assert str(with_probe.value) == str(plain.value)
    assert not x.any()
    assert len(trace[0].records("dmat")) == 64
    assert trace.launches.reason.tolist() == ["", f"It did not finish: {plain.value}"]


def test_an_unsupported_instruction_is_named_before_anything_runs(capfd):
    run = kernel('printf("ran"); asm("vadd.s32.s32.s32 %0, %0, %0;" : "+r"(*x));')[1, 1]
    with pytest.raises(lab.KernelError, match=r"`vadd.s32.s32.s32` at kernel.cu:3.*on a GPU"):
        run(np.zeros(1, np.int32))
    assert not capfd.readouterr().out


class ImpatientTerminal(io.StringIO):
    """Interrupts as soon as a progress bar has been drawn twice."""

    def write(self, text):
        count = super().write(text)
        if "0/3" in text and self.getvalue().count("0/3") == 2:
            signal.raise_signal(signal.SIGINT)
        return count


def test_a_long_run_shows_progress_and_can_be_interrupted(monkeypatch):
    monkeypatch.setattr(on_cpu, "_QUIET_SECONDS", 0)
    x, terminal = np.zeros(32, np.int32), ImpatientTerminal()
    endless = kernel("while (((volatile int*)x)[0]) {}")[3, 32]
    with (
        contextlib.redirect_stderr(terminal),
        pytest.raises(KeyboardInterrupt),
        lab.profile("dmat") as trace,
    ):
        endless(x)

    assert "k(int*)" in terminal.getvalue()
    assert not x.any()
    assert trace.launches.reason.tolist() == ["It did not finish: KeyboardInterrupt"]
    probed(kernel("")[1, 32], x)
    assert x.all()


def test_time_is_always_in_steps():
    with lab.profile(["dmat", "block_sched"]) as trace:
        kernel("")[40, 64](np.zeros(64, np.int32))
    launch = trace[0]
    plots = [lab.viz.dmat(launch, time=base) for base in ("cycles", "timer")]
    figures = [hv.render(plot, "bokeh") for plot in (*plots, lab.viz.block_cdf(launch))]
    texts = [repr(trace), trace._repr_html_(), repr(launch)]
    texts += [figure.xaxis[0].axis_label for figure in figures]
    texts += [repr([each.attrs for each in launch[name].values()]) for name in launch.maps]

    for text in texts:
        assert STEPS in text
        assert not re.search(r"\b(cycles|seconds|[nµum]s)\b", text)
    assert trace.launches.duration_us.isna().all()
    assert "duration_us" not in launch["dmat"].attrs
