"""The program must not be able to tell the command from a shell."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from neutrino_lab.cli import main
from tests.cli.support import NEUTRINO, environment, neutrino, script

HANDLER = """
import signal, sys, time
got = []
for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
    signal.signal(getattr(signal, name), lambda number, _: got.append(number))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.2)
sys.exit(sum(got))
"""


def test_arguments_streams_and_status(tmp_path):
    code = """import json, os, sys
os.write(int(sys.argv[1]), b"inherited")
print(json.dumps([sys.argv[2:], input(), [name for name in sys.modules if "neutrino_lab" in name]]))
print("complaint", file=sys.stderr)
sys.exit(42)"""
    words = ["-p", "--", "a b", "", "$HOME", "--benchmark", "-h", "é"]
    with open(tmp_path / "extra", "w") as extra:
        command = [*script(tmp_path, code), extra.fileno(), *words]
        result = neutrino(tmp_path, "-p", "dmat", *command, input="in\n", pass_fds=[extra.fileno()])
    assert (result.returncode, json.loads(result.stdout)) == (42, [words, "in", []])
    assert result.stderr.startswith("complaint\n[info] No trace was written.")
    assert (tmp_path / "extra").read_text() == "inherited"
    assert not (tmp_path / "trace").exists()


def test_signals_start_as_they_would_have(tmp_path):
    command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    masks = [
        [int(word, 16) & 0x7FFFFFFF for word in text.split()[1::2]]
        for text in (neutrino(tmp_path, "--", *command).stdout, subprocess.check_output(command))
    ]
    assert masks[0] == masks[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_program_once(tmp_path, number):
    command = [*NEUTRINO, *script(tmp_path, HANDLER)]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(number)
    assert run.returncode == number


def test_ctrl_c_in_a_terminal_reaches_it_once(tmp_path):
    keyboard, terminal = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", take_terminal, *NEUTRINO, *script(tmp_path, HANDLER)]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), stdin=terminal) as run:
        assert os.read(keyboard, 5) == b"ready"
        os.write(keyboard, b"\x03")
    os.close(keyboard)
    os.close(terminal)
    assert run.returncode == signal.SIGINT


@pytest.mark.parametrize(
    ("program", "status", "remedy"),
    [("docter", 127, "neutrino -h"), ("./program.py", 126, "python ./program.py")],
)
def test_a_program_that_cannot_start(tmp_path, program, status, remedy):
    script(tmp_path, "")
    result = neutrino(tmp_path, program)
    assert result.returncode == status
    assert remedy in result.stderr
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-p dmta", "Did you mean 'dmat'?"),
        ("--max-bytes lots", "lots"),
        ("--count 0", "at least 1"),
        ("--callback gone.py", "There is no script"),
        ("--benchmark --memusage", "Leave out memusage"),
        ("--benchmark --callback notes", "Leave out --callback"),
        ("--repeats 3", "Add --benchmark"),
        ("--save notes", "left alone"),
        ("--tracedir notes/below", "Cannot write the trace"),
        ("--driver /lib/libcuda.so -k re:(", "--driver is not needed"),
    ],
)
def test_bad_options_stop_it_before_it_runs(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("mine")
    assert main([*options.split(), "touch", "ran"]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_another_profiler_is_not_displaced(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_INJECTION64_PATH", "/opt/nsight/libinjection.so")
    assert main(["true"]) == 1
    assert "one tool at a time" in capsys.readouterr().err


def test_it_asks_for_a_command(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["-p", "dmat"])
    assert "give a command" in capsys.readouterr().err
