"""The benchmarks' way of running a function under Nsight Compute, with a stand-in for `ncu`."""

import os
import subprocess
import sys
from pathlib import Path

NCU = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
"$@" && printf '"Kernel","bytes"\\n"","byte"\\n"copy","1,024"\\n'
"""
BENCHMARK = """
from benchmarks import nsight

def measured():
    nsight.report("step", 1.5)

if __name__ == "__main__":
    with nsight.Nsight(measured, "--metrics=bytes") as profiler:
        reports, metrics = profiler.finish()
    print(reports, metrics.bytes.tolist())
"""


def test_a_benchmark_that_is_the_main_module_gets_its_reports_and_metrics(tmp_path, monkeypatch):
    (tmp_path / "timing.py").write_text(BENCHMARK)
    (tmp_path / "ncu").write_text(NCU)
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    printed = subprocess.check_output([sys.executable, "-m", "timing"], cwd=tmp_path, text=True)
    assert printed == "{'step': 1.5} [1024]\n"
