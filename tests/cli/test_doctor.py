import pytest

from neutrino_lab.cli import doctor, injecting, main
from neutrino_lab.engine.cuda import driver
from neutrino_lab.engine.ptx import assembler


@pytest.fixture
def examine(capsys, monkeypatch):
    """Gives each check's state and text, on a machine with no driver."""

    def connect():
        raise driver.NoGpu("Install a driver.")

    def examine():
        assert main(["doctor"]) == 1
        lines = capsys.readouterr().out.splitlines()
        return {line[4:21].strip(): (line[:4].strip(), line[21:]) for line in lines}

    monkeypatch.setattr(driver, "connect", connect)
    return examine


def test_all_but_the_gpu_works(examine):
    found = examine()
    assert found["driver"] == ("FIX", "Install a driver.")
    assert found["PTX route"][0] == found["SASS route"][0] == "--"
    names = "CUPTI", "assembler", "nvdisasm", "CPU executor", "widgets"
    assert [found[name][0] for name in names] == ["ok"] * 5


def test_each_fault_names_its_fix(examine, monkeypatch, tmp_path):
    monkeypatch.setattr(assembler, "installed", tuple)
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_binary_utility", lambda name: None)
    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda name: [tmp_path])
    monkeypatch.setattr(injecting, "libpython", lambda: tmp_path / "libpython.so")
    monkeypatch.setattr(doctor, "_probe", lambda *_: 1 / 0)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("NEUTRINO_CACHE", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    fixes = {
        "assembler": "pip install nvidia-cuda-nvcc",
        "nvdisasm": "pip install nvidia-cuda-nvdisasm",
        "CPU executor": "in its clone: pip install --force-reinstall .",
        "command line": "apt install gcc",
        "native programs": "apt install libpython3.",
        "widgets": "--force-reinstall anywidget",
    }
    found = examine()
    assert {n: (found[n][0], fix in found[n][1]) for n, fix in fixes.items()} == dict.fromkeys(
        fixes, ("FIX", True)
    )
