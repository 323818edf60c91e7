"""Which assemblers run, when, and that none is left running."""

import os
import tempfile

import psutil
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import cache
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import build
from neutrino_lab.engine.ptx import assembler, building
from neutrino_lab.engine.ptx.assembler import Assembler, Assembly, assemble
from neutrino_lab.engine.tools import Process
from tests.engine.test_instrument import cubin, ptx

#: It holds more values than 32 registers can.
CROWDED = """extern "C" __global__ void k(volatile float* x) {
    float held[48];
    #pragma unroll
    for (int i = 0; i < 48; i++) held[i] = x[i];
    #pragma unroll
    for (int i = 0; i < 48; i++) x[i] = held[47 - i];
}"""


@pytest.fixture
def fake(tmp_path):
    """An assembler that notes its run, and whose result is its name."""

    def make(release, action='printf %s "${0##*/}" > "$3"'):
        path = tmp_path / ".".join(map(str, release))
        path.write_text(f'#!/bin/sh\necho "${{0##*/}}" >> {tmp_path}/runs\n{action}\n')
        path.chmod(0o755)
        return Assembler(release, str(path))

    return make


def test_the_oldest_assembler_that_accepts_the_text_is_used(fake, tmp_path):
    found = [fake((12, 4)), fake((12, 8), "exit 1"), fake((12, 9)), fake((13, 0))]
    assert assemble(".version 8.7", "sm_90", found) == b"12.9"
    assert (tmp_path / "runs").read_text().split() == ["12.8", "12.9"]


def test_the_newest_assembler_speaks_for_all(fake):
    found = [fake((12, 8), "echo old >&2; exit 1"), fake((13, 0), "echo new >&2; exit 2")]
    for version in ("8.0", "99.0"):
        with pytest.raises(lab.InstrumentError, match=r"ptxas 13.0 failed with status 2: new"):
            assemble(f".version {version}", "sm_90", found)
    with pytest.raises(lab.InstrumentError, match="There is no ptxas"):
        assemble(".version 8.0", "sm_90", [])


def test_closing_stops_the_assembler_and_removes_its_files(fake, monkeypatch, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    before = psutil.Process().children()
    with Assembly("", "sm_90", [fake((13, 0), "exec sleep 600")]):
        (child,) = set(psutil.Process().children()) - set(before)
    assert not child.is_running()
    with pytest.raises(FileNotFoundError):
        Assembly("", "sm_90", [Assembler((13, 0), str(tmp_path / "missing"))])
    assert os.listdir(folder) == []


def test_the_users_allocator_settings_come_last(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=0")
    with Process(["printenv", "GLIBC_TUNABLES"]) as process:
        assert process.communicate()[0].endswith(":glibc.malloc.hugetlb=0\n")


@pytest.mark.parametrize(("resident", "fits"), [(32, False), (128, True)])
def test_limits_tried_at_once_give_the_same_kernel(monkeypatch, tmp_path, resident, fits):
    image = Image.read(cubin(ptx(source=CROWDED), "-lineinfo"), 90)
    target, binaries = building.Target(90, assembler.usable(None), True, resident), set()
    for cores in (0, 8):
        monkeypatch.setattr(building, "spare_cores", lambda cores=cores: cores)
        monkeypatch.setattr(cache, "_recent", {})
        monkeypatch.setenv("NEUTRINO_CACHE", str(tmp_path / str(cores)))
        built = build(image, "k", lab.load_probe("block_sched"), target, "ptx")
        assert (built.registers <= resident) == fits
        binaries.add(built.binary)
    assert len(binaries) == 1


def test_the_assembler_reports_faulty_ptx():
    with pytest.raises(lab.InstrumentError, match=r"ptxas .*nowhere"):
        lab.instrument(ptx().replace("ret;", "ld.global.u32 nowhere; ret;"), "dmat", "first")
