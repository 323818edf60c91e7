"""nvdisasm, started before its input exists."""

import contextlib
import errno
import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import neutrino_lab as lab
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.sass import disassembly, standby
from neutrino_lab.engine.sass.disassembly import disassemble, from_bytes
from tests.engine.test_instrument import cubin, ptx


def texts(code, capability=90):
    return [line.text for line in disassemble(code, capability)]


def waiting():
    return [each for each in psutil.Process().children() if each.name() == "nvdisasm"]


def kernel(capability=90):
    data = cubin(ptx(capability), capability=capability)
    return from_bytes(Cubin(data).section_data(".text.second"))


@pytest.fixture
def pool(monkeypatch):
    standby.pool.close()
    monkeypatch.setattr(standby, "pool", own := standby.Pool())
    monkeypatch.setattr(standby, "spare_cores", lambda: 2)
    monkeypatch.setattr(standby, "_IDLE_SECONDS", 600)
    yield own
    own.close()


@pytest.fixture(scope="module")
def expected():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(standby, "spare_cores", int)
        return texts(kernel())


@pytest.fixture
def primed(pool, expected):
    assert texts(kernel()) == expected
    if not waiting():
        pytest.skip("This system has no leases.")
    return pool


def test_each_run_gets_its_own_input(primed, expected, monkeypatch):
    monkeypatch.delattr(disassembly, "_decode_afresh")
    code, counts = kernel(), (1, 2, 3, 4)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(texts, (code[:count] for count in counts)))
    assert found == [expected[:count] for count in counts]
    assert len(waiting()) == 2
    assert "EXIT" in texts(kernel(75), 75)


def test_those_that_were_killed_while_waiting_are_replaced(primed, expected):
    for process in waiting():
        process.kill()
    assert texts(kernel()) == expected


def test_code_that_cannot_be_decoded_gives_nvdisasms_message(primed):
    with pytest.raises(lab.InstrumentError, match=r"cannot decode its machine code \(nvdisasm"):
        texts([(1 << 128) - 1])


def test_none_is_left_after_a_while(primed, monkeypatch):
    primed.close()
    files = psutil.Process().num_fds()
    monkeypatch.setattr(standby, "_IDLE_SECONDS", 0.01)
    texts(kernel())
    primed._timer.join()
    assert (waiting(), psutil.Process().num_fds()) == ([], files)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_copy_leaves_its_parents_alone(primed, expected):
    before, code = waiting(), kernel()
    if not (child := os.fork()):
        try:
            primed.close()
            os._exit(texts(code) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert waiting() == before
    assert all(each.status() != psutil.STATUS_ZOMBIE for each in before)


def test_none_outlives_a_process_that_is_killed(primed):
    script = f"""
from neutrino_lab.engine.sass import disassembly, standby
standby.spare_cores = lambda: 1
disassembly.disassemble({kernel()}, 90)
print(standby.pool._waiting[0]._process.pid, flush=True)
input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        while orphan.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)


@pytest.mark.parametrize("is_refused", [True, False])
def test_a_system_whose_leases_do_not_work(pool, expected, monkeypatch, is_refused):
    def control(file, command, argument=0):
        if is_refused:
            raise OSError(errno.EINVAL, "Invalid argument")
        return fcntl.F_WRLCK

    monkeypatch.setattr(fcntl, "fcntl", control)
    assert texts(kernel()) == expected
    assert waiting() == []
