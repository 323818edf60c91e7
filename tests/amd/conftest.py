import os

import pytest

from neutrino_lab.engine.amd.toolchain import installed
from neutrino_lab.errors import SetupError


@pytest.fixture(autouse=True, scope="session")
def llvm():
    """CI must run these tests, and elsewhere they are skipped without LLVM."""
    try:
        found = installed()
        if not (found.folder / "llvm-objdump").exists():
            raise SetupError(f"The tests also need llvm-objdump in {found.folder}.")
    except SetupError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    return found


@pytest.fixture(params=["gfx90a", "gfx942"])
def arch(request):
    return request.param
