import pytest

from neutrino_lab.engine import cache, interrupts
from neutrino_lab.engine.cuda import attachment, cupti
from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.cuda.graphs import watching
from neutrino_lab.engine.ptx import assembler
from tests.gpu import support
from tests.hook.fake_cupti import FakeCupti
from tests.hook.fake_driver import PTX_OF, FakeDriver


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """The real hook over a fake driver and CUPTI. No test may end in a call that would hang."""
    fake = FakeDriver(FakeCupti())
    connected, loaded = drivers.Driver(fake, fake.library), cupti.Cupti(fake.cupti)
    result, loaded.checkpoints = assembler.Assembly.result, lambda: fake

    def remembered_result(assembly):
        PTX_OF[binary := result(assembly)] = assembly.ptx
        return binary

    monkeypatch.setattr(drivers, "connect", lambda: connected)
    monkeypatch.setattr(cupti, "load", lambda: loaded)
    monkeypatch.setattr(assembler.Assembly, "result", remembered_result)
    monkeypatch.setattr(attachment, "_leftovers", [])
    monkeypatch.setattr(watching, "_graphs", {})
    monkeypatch.setattr(cache, "_recent", {})
    monkeypatch.setattr(interrupts, "PATIENCE_SECONDS", 1.0)
    monkeypatch.setenv("NEUTRINO_CACHE", str(tmp_path / "cache"))
    support.start()
    yield fake
    assert fake.hangs == []
    assert fake.cupti.callback is None


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def driver(request):
    if request.param == "fake":
        request.getfixturevalue("gpu")
    return support.start()
