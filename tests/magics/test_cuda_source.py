import re

import neutrino_lab as lab
from tests.magics.cells import INCREMENT, LAUNCH


def test_it_binds_each_kernel_and_says_where_they_run(shell, run):
    assert run(INCREMENT)[1] == "Defined increment, clear, to run on the CPU executor.\n"
    run(f"{LAUNCH}\nclear[1, 32](x)")
    assert shell.user_ns["x"].tolist() == [0] * 32 + [1] * 68


def test_names_that_python_cannot_spell_get_underscores(run):
    _, output = run(
        "%%neutrino_kernel --backend cpu\n"
        "template <int N> __global__ void tile(float* x) { *x += N; }\n"
        "template __global__ void tile<16>(float*);\n"
        "namespace ops { __global__ void add(float* x) { *x += 2; } }\n"
        "__global__ void pass(float* x) { *x += 1; }"
    )
    assert "tile<16> as tile_16" in output
    assert run("for k in tile_16, ops_add, pass_: k[1, 1](x)\nx[0]")[0].result == 19


def test_sites_have_the_cells_line_numbers(shell, run):
    run(f"%%neutrino -p dmat -o trace\n{LAUNCH}")
    assert set(shell.user_ns["trace"][0].sites["line"]) == {4}


def test_a_compile_error_has_the_cells_line_number(shell, run):
    result, output = run("%%neutrino_kernel\n\n__global__ void broken() {\n    oops = 1;\n}")
    assert isinstance(result.error_in_exec, lab.KernelError)
    assert re.search(r'In\[3\]\(4\): error.*"oops"', output)
    assert "Traceback" not in output
    assert "broken" not in shell.user_ns


def test_a_cell_without_a_kernel_says_so(run):
    result, output = run("%%neutrino_kernel\n__device__ int one() { return 1; }")
    assert isinstance(result.error_in_exec, lab.KernelError)
    assert "__global__" in output


def test_an_unknown_backend_lists_the_choices(run):
    assert "{gpu,cpu}" in run("%%neutrino_kernel --backend tpu\nint x;")[1]
