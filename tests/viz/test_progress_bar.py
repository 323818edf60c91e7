from types import SimpleNamespace

from neutrino_lab.analysis.reporting import tracked
from neutrino_lab.viz import progress_bar


def shown_in_a_cell(monkeypatch, delay_s):
    shown = []

    class Handle:
        def display(self, bundle, raw):
            shown.append(bundle["text/html"])

        def update(self, bundle, raw):
            shown.append(f"update {bundle['text/html']}")

    monkeypatch.setattr(progress_bar, "get_ipython", lambda: SimpleNamespace(kernel=True))
    monkeypatch.setattr(progress_bar, "DisplayHandle", Handle)
    monkeypatch.setattr(progress_bar, "_DELAY_S", delay_s)
    monkeypatch.setattr(progress_bar, "_INTERVAL_S", 0)
    with progress_bar.progress_bar():
        assert list(tracked("ab", 2)) == ["a", "b"]
    return shown


def test_long_work_shows_one_bar_that_goes_when_it_is_done(monkeypatch):
    assert shown_in_a_cell(monkeypatch, 0) == [
        'Reading records <progress value="0.500"></progress>',
        'update Reading records <progress value="1.000"></progress>',
        "update ",
    ]


def test_quick_work_shows_nothing(monkeypatch):
    assert shown_in_a_cell(monkeypatch, 3600) == []
