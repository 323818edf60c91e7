"""Notebooks that run from top to bottom in a real kernel, as nbconvert runs them."""

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tests.magics.cells import INCREMENT, LAUNCH, SETUP


def test_a_failed_cell_keeps_its_pictures_and_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    failing = f"%%neutrino -p dmat -p block_sched\n{LAUNCH}\n1 / 0"
    cells = map(nbformat.v4.new_code_cell, [SETUP, INCREMENT, failing, "print('too far')"])
    notebook = nbformat.v4.new_notebook(cells=list(cells))
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        NotebookClient(notebook).execute()

    overview, *stills, widget, error = notebook.cells[2].outputs
    assert "1 launch probed" in overview.data["text/html"]
    assert "application/vnd.jupyter.widget-view+json" in widget.data
    assert ["image/png" in still.data for still in stills] == [True, True]
    assert "neutrino_lab" not in "".join(error.traceback)
    assert not notebook.cells[3].outputs
    # This includes the state of the widgets, which nbconvert saves.
    assert len(nbformat.writes(notebook)) < 300_000
