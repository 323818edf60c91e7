"""The library that CUDA loads. Programs load it as cuInit would, and launch on the CPU executor."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from neutrino_lab.cli import injecting
from tests.cli.support import WORK, environment, neutrino, opened, script

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
needs_libpython = pytest.mark.skipif(not injecting.libpython().exists(), reason="needs libpython")

#: In place of the hook, this launches twice as the profile ends. So they show that it did end.
SITE = f"""{WORK}
import ctypes
from neutrino_lab.engine import profiling, whole_process
close, profiling.attach = whole_process._Process.close, lambda capture: None
whole_process._Process.close = lambda process: (work(2), close(process))
"""
CUINIT = "import ctypes, os; ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection()"
NATIVE = r"""
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
void *cuInit(void *unused) {
    void *library = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
    return ((void *(*)(void))dlsym(library, "InitializeInjection"))();
}
int main(int count, char **arguments) {
    pthread_t thread;
    if (*arguments[1] == 't') pthread_create(&thread, 0, cuInit, 0), pthread_join(thread, 0);
    else cuInit(0);
    printf("%s %d\n", setlocale(LC_CTYPE, 0), signal(SIGPIPE, SIG_DFL) == SIG_DFL);
    fflush(stdout);
    if (*arguments[1] == 'i') raise(SIGINT), puts("went on");
    return 7;
}
"""
OPTIONS = "-q", "-p", "block_sched"


def with_stand_in(folder):
    """The start of a command whose Python has `SITE`."""
    script(folder, SITE, "sitecustomize.py")
    return "env", f"PYTHONPATH={folder}:{environment()['PYTHONPATH']}"


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    (source := tmp_path_factory.mktemp("native") / "a.c").write_text(NATIVE)
    subprocess.run(["cc", "a.c", "-ldl", "-pthread"], cwd=source.parent, check=True)
    return source.with_suffix(".out")


@needs_libpython
@pytest.mark.parametrize(("way", "status"), [("main", 7), ("thread", 7), ("interrupt", -2)])
def test_a_native_program_gets_a_python(tmp_path, native, way, status):
    result = neutrino(tmp_path, *OPTIONS, *with_stand_in(tmp_path), native, way)
    assert (result.returncode, result.stdout) == (status, "C 1\n")
    assert len(result.stderr.splitlines()) == 1
    assert len(opened(tmp_path)) == 2


def test_a_native_program_runs_without_libpython(tmp_path, native):
    result = neutrino(tmp_path, "env", "NEUTRINO_LIBPYTHON=/none.so", native, "main")
    assert (result.returncode, result.stdout) == (7, "C 1\n")
    assert "runs unprobed. /none.so: cannot open" in result.stderr


@pytest.mark.parametrize("state", ["time.sleep(60)", "while True: pass"], ids=["idle", "busy"])
def test_sigterm_finishes_the_trace_and_then_kills(tmp_path, state):
    code = f"{CUINIT}\nimport sitecustomize, subprocess, time\nsitecustomize.work(1)\n"
    code += f"subprocess.Popen(f'sleep 0.1; kill {{os.getpid()}}', shell=True)\n{state}"
    result = neutrino(tmp_path, *OPTIONS, *with_stand_in(tmp_path), *script(tmp_path, code))
    assert result.returncode == -signal.SIGTERM
    assert len(result.stderr.splitlines()) == 1
    assert len(opened(tmp_path)) == 3


def test_sigterm_lets_a_trace_that_is_being_finished_end(tmp_path):
    code = f"""{CUINIT}
import sitecustomize
work = sitecustomize.work
sitecustomize.work = lambda times: (os.kill(os.getpid(), 15), work(times))"""
    neutrino(tmp_path, *OPTIONS, *with_stand_in(tmp_path), *script(tmp_path, code))
    assert len(opened(tmp_path)) == 2


def test_a_programs_own_handler_stays(tmp_path):
    code = (
        f"import signal\nsignal.signal(15, lambda *_: exit(3))\n{CUINIT}\nsignal.raise_signal(15)"
    )
    result = neutrino(tmp_path, *OPTIONS, *with_stand_in(tmp_path), *script(tmp_path, code))
    assert (result.returncode, len(opened(tmp_path))) == (3, 2)


def test_a_signal_during_the_start_is_not_lost(tmp_path):
    code = f"""import signal, sitecustomize
signal.signal(15, lambda *_: exit(3))
sitecustomize.profiling.attach = lambda capture: signal.raise_signal(15)
{CUINIT}
print("went on")"""
    result = neutrino(tmp_path, *OPTIONS, *with_stand_in(tmp_path), *script(tmp_path, code))
    assert (result.returncode, result.stdout) == (3, "")


@pytest.mark.parametrize("is_same_version", [True, False])
def test_another_environment_borrows_our_packages_if_it_can(tmp_path, is_same_version):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    packages = f"NEUTRINO_PACKAGES={json.dumps(['cpython-27', []])}"
    command = ["env", *[packages] * (not is_same_version), "bare/bin/python", "-c"]
    code = f"{CUINIT}; import sys; print('neutrino_lab.engine.whole_process' in sys.modules)"
    result = neutrino(tmp_path, *command, code)
    assert (result.returncode, result.stdout) == (0, f"{is_same_version}\n")
    assert ("bare/bin/python -m pip install .\n" in result.stderr) != is_same_version
    assert not (tmp_path / "trace").exists()
