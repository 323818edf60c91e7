import subprocess
import sys

import pytest
from IPython.core.error import UsageError

import neutrino_lab as lab
from neutrino_lab.engine import profiling
from tests.magics.cells import LAUNCH


def test_loading_the_extension_imports_nothing_heavy():
    script = (
        "import sys, IPython;"
        "IPython.InteractiveShell.instance().run_line_magic('load_ext', 'neutrino_lab');"
        "print({'numpy', 'pandas', 'numba', 'bokeh', 'cuda'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_body_runs_once_and_a_terminal_gets_the_overview(shell, run):
    result, output = run(f"%%neutrino -o trace  # it's {{1 / 0}}\n{LAUNCH}\nn = int(x.sum())")
    assert result.success
    assert shell.user_ns["n"] == 100
    assert len(shell.user_ns["trace"][0].records("overview")) == 200
    assert output.startswith("1 launch probed with overview")
    assert run("trace")[1].endswith(output)


@pytest.mark.parametrize(
    ("line", "probed"),
    [
        ("-k incr", ["increment"]),
        ("-k incr -k clear", ["increment", "clear"]),
        ("--kernel incr:clear", ["increment", "clear"]),
        (r"-k re:^\w{5}\(.*$", ["clear"]),
        ("--exclude incr", ["clear"]),
        ("--filter 'clear'", ["increment"]),
    ],
)
def test_kernels_are_chosen_by_name(shell, run, line, probed):
    run(f"%%neutrino -o trace {line}\n{LAUNCH}\nclear[1, 32](x)")
    assert [launch.kernel.partition("(")[0] for launch in shell.user_ns["trace"]] == probed


def test_several_probes_run_in_one_pass(shell, run):
    run(f"%%neutrino -p dmat -p block_sched -o trace\n{LAUNCH}")
    assert set(shell.user_ns["trace"][0].maps) == {"dmat", "block_sched"}
    assert shell.user_ns["x"].max() == 1


def test_a_cell_that_probes_nothing_says_why(run):
    assert "No kernel was launched" in run("%%neutrino\npass")[1]
    assert "increment" in run(f"%%neutrino -k attention\n{LAUNCH}")[1]


def test_the_last_expression_is_the_value_unless_silenced(run):
    assert run("%%neutrino\na = 6\na * 7")[0].result == 42
    assert run("%%neutrino\na * 7;  # quiet")[0].result is None
    assert run("%%neutrino\n# only a comment")[0].success


def test_other_magics_and_shell_lines_work(shell, run):
    result, output = run(f"%%neutrino -o trace\nsaid = !echo hello\n%time {LAUNCH}\nsaid[0]")
    assert (result.result, len(shell.user_ns["trace"])) == ("hello", 1)
    assert "Wall time" in output
    assert run("%%neutrino\n%%time\n6 * 7")[0].result == 42


def test_functions_keep_their_source_and_lines(shell, run):
    run("%%neutrino\n\nimport inspect\ndef f():\n    return 1\nfound = inspect.getsourcelines(f)")
    assert shell.user_ns["found"] == (["def f():\n", "    return 1\n"], 4)


def test_triton_kernels_can_be_defined(run):
    pytest.importorskip("triton")
    result, _ = run("%%neutrino\nimport triton\n@triton.jit\ndef copy(p):\n    pass\ncopy.src")
    assert result.result == "def copy(p):\n    pass\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-p dmta", "Did you mean 'dmat'?"),
        ("-p nothing", "block_sched"),
        ("--prob dmat", "[--max-bytes SIZE]"),
        ("-o 2x", "variable name"),
        ("-o class", "variable name"),
        ("-k", "expected one argument"),
        ("-k 'open", "no closing quotation"),
        ("-k re:(", "regular expression"),
        ("--max-bytes lots", "lots"),
        ("--benchmark --save a.zip", "Leave out save"),
        ("--benchmark --baseline trace -o trace", "Leave out --baseline"),
        ("--benchmark -p none", "needs a probe"),
        ("--warmup 1", "Add --benchmark"),
    ],
)
def test_bad_options_stop_the_cell_before_it_runs(shell, run, line, message):
    result, output = run(f"%%neutrino {line}\nran = True")
    assert isinstance(result.error_in_exec, UsageError)
    assert message in output
    assert "ran" not in shell.user_ns


def test_help_runs_nothing(shell, run):
    assert "--max-bytes" in run("%%neutrino -h\nran = True")[1]
    assert "--max-bytes" in run("%neutrino -h")[1]
    assert "start a cell with %%neutrino" in run("%neutrino")[1]
    assert "ran" not in shell.user_ns


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("1 / 0", ZeroDivisionError),
        ("import signal; signal.raise_signal(signal.SIGINT)", KeyboardInterrupt),
    ],
)
def test_a_failure_shows_the_users_traceback_and_keeps_the_launches(shell, run, statement, kind):
    result, output = run(f"%%neutrino -o trace\n\n{LAUNCH}\n{LAUNCH}\n{statement}\n{LAUNCH}")
    assert type(result.error_in_exec) is kind
    assert len(shell.user_ns["trace"]) == 2
    assert "2 launches probed" in output
    assert output.count("Traceback") == output.count("Cell In[") == 1
    assert "Cell In[3], line 5" in output
    assert f"----> 5 {statement}" in output
    assert "File " not in output
    assert shell.custom_exceptions == ()


def test_an_interrupt_inside_our_code_ends_at_the_users_line(run):
    run("class Slow:\n    def __index__(self): raise KeyboardInterrupt")
    _, output = run("%%neutrino\nlab.Trace()[Slow()]")
    assert "Cell In[4], line 2" in output
    assert "File " not in output


def test_a_syntax_error_has_the_cells_line_and_runs_nothing(shell, run):
    result, output = run("%%neutrino\nran = True\nif:")
    assert isinstance(result.error_in_exec, SyntaxError)
    assert "Cell In[3], line 3" in output
    assert "neutrino_lab" not in output
    assert "ran" not in shell.user_ns


def test_a_machine_that_cannot_profile_gets_one_sentence(shell, run, monkeypatch):
    class Busy:
        def __enter__(self):
            raise lab.SetupError("CUPTI is busy.")

        def __exit__(self, *error):
            raise AssertionError

    monkeypatch.setattr(profiling, "profile", lambda **_: Busy())
    result, output = run("%%neutrino -o trace\nran = True")
    assert (result.success, output) == (False, "SetupError: CUPTI is busy.\n")
    assert not {"ran", "trace"} & shell.user_ns.keys()


def test_a_baseline_opens_on_the_comparison(run):
    run(f"%%neutrino -p dmat -o before\n{LAUNCH}")
    _, output = run("%%neutrino -p dmat --baseline before\nincrement[1, 64](x, 50)")
    assert "global bytes 800 400 −50.0%" in " ".join(output.split())


def test_each_run_can_be_the_baseline_of_the_next(run):
    cell = f"%%neutrino -p block_sched --baseline trace -o trace\n{LAUNCH}"
    assert ["Changes:" in run(cell)[1] for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "no variable 'missing'"), ("x", "holds a ndarray"), ("empty", "nothing that")],
)
def test_a_bad_baseline_stops_the_cell_before_it_runs(shell, run, name, message):
    shell.user_ns["empty"] = lab.Trace()
    assert message in run(f"%%neutrino --baseline {name}\nran = True")[1]
    assert "ran" not in shell.user_ns


def test_launches_are_chosen_by_range_and_number(shell, run):
    body = f"{LAUNCH}\nwith lab.annotate('step'):\n    for _ in range(4): {LAUNCH}"
    run(f"%%neutrino --range step --skip 1 --count 2 -o trace\n{body}")
    is_probed = shell.user_ns["trace"].launches.status == "probed"
    assert is_probed.tolist() == [False, False, True, True, False]


def test_none_only_times(shell, run):
    assert run(f"%%neutrino -p none -o trace\n{LAUNCH}")[0].success
    (launch,) = shell.user_ns["trace"].all_launches
    assert launch.duration_steps
    assert not launch.maps


def test_a_trace_is_saved_or_only_measured(run, tmp_path):
    run(f"%%neutrino -p dmat --max-host-bytes 1MB --save {tmp_path}/run.zip\n{LAUNCH}")
    assert len(lab.open(tmp_path / "run.zip")[0].records("dmat")) == 200
    assert "The maps took" in run(f"%%neutrino -p dmat --memusage\n{LAUNCH}")[1]


def test_a_benchmark_runs_the_cell_once_and_binds_its_table(shell, run):
    _, output = run(f"%%neutrino -p dmat --benchmark --repeats 3 -o table\n{LAUNCH}")
    assert shell.user_ns["table"].grid_dim.tolist() == [(2, 1, 1)]
    assert shell.user_ns["x"].max() == 1
    assert "which say nothing of a GPU's time." in output
    assert "No kernel was chosen." in run("%%neutrino --benchmark\npass")[1]
