"""What the command records and prints, for programs that launch on the CPU executor."""

import re
import signal
import sys

import pytest

import neutrino_lab as lab
from neutrino_lab.cli import main, summary
from tests.cli.support import FILL_DISK, WORK, environment, neutrino, opened, script
from tests.probes.support import python_probe

QUIET = "-q", "-p", "block_sched"
COUNT = "import sys, neutrino_lab as lab; print(len(lab.open(sys.argv[1])), 'launches')"


def test_a_script_gets_a_trace_and_a_summary(tmp_path):
    command = script(tmp_path, f"{WORK}\nprint(work(3))")
    options = "-p", "block_sched", "-k", "bump:other", "--skip", 1, "--save", "run.zip"
    result = neutrino(tmp_path, *options, *command)
    (folder,) = (tmp_path / "trace").iterdir()
    assert (result.returncode, result.stdout) == (0, "3\n")
    assert result.stderr.startswith(f"[info] trace in trace/{folder.name}\n2 launches probed")
    assert "\nbump(int*):\nNo.block:2 Exec:0 Sched:0 (step/SM)\n" in result.stderr
    for trace in map(lab.open, (folder, tmp_path / "run.zip")):
        assert trace.launches.status.tolist() == ["filtered", "probed", "probed"]
        assert trace[0].info.origin.file == str(tmp_path / "program.py")


def test_the_papers_line_has_the_mean_of_the_sms():
    empty = lab.Kernel("__global__ void empty() {}", backend="cpu")
    with lab.profile("block_sched") as trace:
        empty[640, 1024]()
    # Every block takes equally long, and all but the last in each slot are replaced.
    info, cycles = trace[0].info, lab.analysis.scheduling(trace[0]).cycles.values
    replaced = 640 / info.device.sm_count - info.resident_blocks
    assert replaced > 0
    assert f"No.block:640 Exec:{int(replaced * cycles[0])} Sched:" in summary.of_trace(trace)


def test_a_module_that_moves_away_finds_its_probe_and_its_callback(tmp_path):
    script(tmp_path, f"{WORK}\nos.chdir('/')\nwork(2)")
    script(tmp_path, python_probe("seen.save(1)", top="CALLBACK = 'count.py'"), "mine.py")
    script(tmp_path, COUNT, "count.py")
    options = "-q", "--probe", "mine.py", "--tracedir", "a b/c"
    result = neutrino(tmp_path, *options, sys.executable, "-m", "program")
    assert (result.returncode, result.stdout) == (0, "2 launches\n")
    assert len(lab.open(tmp_path / "a b/c")[0].records("seen")) == 128


def test_a_callback_that_fails_fails_the_command(tmp_path):
    script(tmp_path, "raise SystemExit(4)", "fail.py")
    result = neutrino(tmp_path, *QUIET, "--callback=fail.py", *script(tmp_path, f"{WORK}\nwork(1)"))
    assert result.returncode == 1
    assert result.stderr.endswith("fail.py failed, with exit status 4.\n")


def test_each_child_writes_its_own_trace(tmp_path):
    code = f"""{WORK}
import multiprocessing, threading, time
if __name__ == "__main__":
    work(1, blocks=1)
    for blocks, method in enumerate(["fork", "spawn"], 2):
        child = multiprocessing.get_context(method).Process(target=work, args=(1, blocks))
        child.start()
        child.join()
    for blocks in (0, 4):
        if not os.fork():
            blocks and work(1, blocks)
            os._exit(0) if blocks else sys.exit()
        os.wait()
    def late():
        threading.main_thread().join()
        work(1, blocks=5)
    threading.Thread(target=late).start()
"""
    result = neutrino(tmp_path, *QUIET, *script(tmp_path, code))
    assert len(result.stderr.splitlines()) == 1
    traces = list(map(lab.open, tmp_path.glob("trace/*/*")))
    assert sorted([x.block_count for x in trace] for trace in traces) == [[1, 5], [2], [3], [4]]
    assert not any("had not finished" in note for trace in traces for note in trace.notes)


def test_writing_leaves_the_start_method_to_the_program(tmp_path):
    code = f"{WORK}\nwork(1, blocks=9000)\nimport multiprocessing as m\nm.set_start_method('spawn')"
    assert neutrino(tmp_path, *QUIET, *script(tmp_path, code)).returncode == 0


def test_the_ranks_of_a_job_open_as_one(tmp_path):
    python, name = script(tmp_path, f"{WORK}\nwork(1 + int(os.environ['RANK']))")
    neutrino(tmp_path, *QUIET, "sh", "-c", 'RANK=1 "$0" $1 & RANK=0 "$0" $1; wait', python, name)
    assert opened(tmp_path).launches["rank"].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("1 / 0", 1),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("import ctypes; ctypes.string_at(0)", -signal.SIGSEGV),
    ],
    ids=["raises", "killed", "crashes"],
)
def test_the_launches_before_the_end_open(tmp_path, ending, status):
    result = neutrino(tmp_path, *QUIET, *script(tmp_path, f"{WORK}\nwork(3)\n{ending}"))
    assert result.returncode == status
    assert [len(launch.records("block_sched")) for launch in opened(tmp_path)] == [4] * 3
    assert any("had not finished" in note for note in opened(tmp_path).notes) == (status < 0)


@pytest.mark.parametrize(
    ("before", "error"), [(0, "runs unprobed"), (2, "has an incomplete trace")]
)
def test_a_full_disk_is_an_error_and_the_program_finishes(tmp_path, before, error):
    code = f"{WORK}\nwork({before})\n{FILL_DISK}\nprint(work(3))"
    result = neutrino(tmp_path, *QUIET, *script(tmp_path, code))
    assert (result.returncode, result.stdout) == (0, "3\n")
    assert re.match(rf"\[error\] Process \d+ {error}. Cannot write .* has room", result.stderr)
    assert len(opened(tmp_path)) == before if before else not (tmp_path / "trace").exists()


def test_memusage_gives_sizes_and_no_records(tmp_path):
    result = neutrino(tmp_path, "-p", "dmat", "--memusage", *script(tmp_path, f"{WORK}\nwork(1)"))
    trace = opened(tmp_path)
    assert not len(trace)
    assert f"The maps took {trace.launches.map_bytes[0]:,} bytes" in result.stderr


def test_a_benchmark_runs_the_program_once(tmp_path):
    result = neutrino(tmp_path, "--benchmark", *script(tmp_path, f"{WORK}\nprint(work(2))"))
    assert (result.returncode, result.stdout) == (0, "2\n")
    assert "slowdown" in result.stderr
    assert "bump(int*): The CPU executor counts steps" in result.stderr


def test_the_users_sitecustomize_runs(tmp_path):
    script(tmp_path, "import builtins; builtins.MINE = 2", "sitecustomize.py")
    env = environment()
    env["PYTHONPATH"] += f":{tmp_path}"
    neutrino(tmp_path, *QUIET, *script(tmp_path, f"{WORK}\nwork(MINE)"), env=env)
    assert len(opened(tmp_path)) == 2


def test_a_report_can_leave_the_source_out(tmp_path, monkeypatch, capsys):
    calls = []
    monkeypatch.setattr(lab, "to_html", lambda *given, **more: calls.append((*given, more)))
    lab.example("attention").save(saved := tmp_path / "run.zip")
    for options in ([], ["--no-source", "--baseline", str(saved)]):
        assert main(["report", str(saved), *options]) == 0
    assert [(more["source"], bool(more["baseline"])) for *_, more in calls] == [
        (True, False),
        (False, True),
    ]
    assert capsys.readouterr().out.count("It holds source code") == 1


def test_a_report_is_written_or_says_why_not(tmp_path, capsys):
    with lab.profile("none", save=(saved := tmp_path / "run.zarr")):
        lab.Kernel("__global__ void reported() {}", backend="cpu")[1, 32]()
    assert main(["report", str(saved), "-o", str(tmp_path / "a.html")]) == 0
    assert "reported" in (tmp_path / "a.html").read_text("utf-8")
    assert main(["report", str(saved), "-o", str(tmp_path / "no" / "a.html")]) == 1
    assert main(["report", str(tmp_path / "none")]) == 1
    assert re.match(r"Cannot write .*\nThere is no trace at", capsys.readouterr().err)
