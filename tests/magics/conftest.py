"""A real IPython shell."""

from collections.abc import Iterator

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.magics.cells import INCREMENT, SETUP


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys) -> Iterator[InteractiveShell]:
    """With the extension loaded, the kernel `increment`, and an array `x` of 100 zeros."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, colors="nocolor")
    for cell in (SETUP, INCREMENT):
        shell.run_cell(cell, store_history=True).raise_error()
    capsys.readouterr()
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.fixture
def run(shell, capsys):
    """Run a cell, and return its result and all that it printed."""

    def run(cell):
        result = shell.run_cell(cell, store_history=True)
        return result, "".join(capsys.readouterr())

    return run
