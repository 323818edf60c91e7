"""The seven notebooks, live. Their claims are those of an H100."""

import pytest

pytest.importorskip("nbclient")

from benchmarks.record_examples import execute_all
from tests.notebooks.claims import CLAIMS, printed


@pytest.mark.gpu
def test_every_notebook_runs_live_and_shows_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUTRINO_BACKEND", "gpu")
    monkeypatch.setenv("NEUTRINO_RECORD", str(tmp_path))
    runs = execute_all(CLAIMS)
    assert runs.keys() == CLAIMS.keys()
    failures = [f"{name}: {run.exception()}" for name, run in runs.items() if run.exception()]
    assert not failures, "\n".join(failures)
    for run in runs.values():
        text = printed(run.result())
        assert "recorded" not in text
        assert "run live" in text or "on the GPU" in text
