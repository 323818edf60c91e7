import pytest


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    """Runs a test on the CPU executor, and with `-m gpu` on a GPU."""
    return request.param


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEUTRINO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
