"""%%neutrino_probe, %neutrino_probes, and the options of %%neutrino that choose what is probed."""

import pytest

import neutrino_lab as lab
from neutrino_lab.engine import profiling
from neutrino_lab.probes import loading
from tests.magics.cells import LAUNCH
from tests.probes.support import python_probe, rendered, toml_probe

SCRIPT = (
    "import sys, neutrino_lab as lab\nprint(len(lab.open(sys.argv[1])[0].records('seen')), 'loads')"
)


@pytest.fixture(autouse=True)
def no_defined_probes(monkeypatch):
    monkeypatch.setattr(loading, "_defined", {})


def test_a_rerun_replaces_the_probe(shell, run):
    bodies = {1: python_probe("seen.save(1)"), 4: toml_probe("SAVE [ seen ] { BYTES }")}
    for value, body in bodies.items():
        _, output = run(f"%%neutrino_probe mine\n{body}")
        assert output == "Defined mine, which saves to seen. Run it with %%neutrino -p mine\n"
        run(f"%%neutrino -p mine -o trace\n{LAUNCH}")
        assert shell.user_ns["trace"][0].records("seen")["value"].tolist() == [value] * 100
    assert lab.load_probe("mine").name == "mine"


def test_an_error_has_the_cells_line_and_no_frames(run):
    result, output = run("%%neutrino_probe mine\n\n" + python_probe("x = nl.adr"))
    message, remedy = "There is no helper nl.adr.", "Did you mean 'nl.addr'?"
    assert output == f"ProbeError: {rendered(8, '    x = «nl.adr»', message, remedy, 'In[3]')}\n"
    assert not result.success


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "give the probe a name"), ("a.py", "needs a name such as"), ("dmat", "is a built-in")],
)
def test_a_bad_name(run, name, message):
    assert message in run(f"%%neutrino_probe {name}\n{python_probe('pass')}")[1]


def test_the_list_has_each_probes_first_line(run):
    run(f'%%neutrino_probe first\n"""Mine.\n\nMore."""\n{python_probe("pass")}')
    run(f'%%neutrino_probe second\ndescription = "In TOML"\n{toml_probe("")}')
    lines = [" ".join(line.split()) for line in run("%neutrino_probes")[1].splitlines()]
    assert "block_sched When each warp started, how many cycles it ran, and on which SM." in lines
    assert lines[-3:] == ["Defined in this notebook:", "first Mine.", "second In TOML"]


def test_options_become_keywords_of_profile(run, monkeypatch):
    profile, calls = profiling.profile, []
    monkeypatch.setattr(
        profiling, "profile", lambda probe, **given: calls.append(given) or profile(probe)
    )
    options = "--lines a.cu:1-5 --lines 7-9 --exclude-lines 3-3 --region a --exclude-region b"
    run(f"%%neutrino --sample 4 {options}\npass")
    lines = {"lines": ["a.cu:1-5", "7-9"], "exclude_lines": ["3-3"]}
    assert calls == [{"sample": 4, **lines, "region": ["a"], "exclude_region": ["b"]}]


def test_a_probes_callback_runs_only_when_asked(run, tmp_path):
    (script := tmp_path / "count loads.py").write_text(SCRIPT)
    probe = python_probe("seen.save(1)", top=f"CALLBACK = '{script.name}'")
    (tmp_path / "mine.py").write_text(probe)
    _, output = run(f"%%neutrino -p {tmp_path}/mine.py\n{LAUNCH}")
    assert output.endswith(f"The probe names the script {script}. Add --callback to run it.\n")
    assert "100 loads" not in output
    assert "100 loads\n" in run(f"%%neutrino -p {tmp_path}/mine.py --callback\n{LAUNCH}")[1]


def test_a_callback_that_fails_fails_the_cell(run, tmp_path):
    (script := tmp_path / "fail.py").write_text("raise SystemExit('no luck')")
    result, output = run(f"%%neutrino --callback {script}\n{LAUNCH}")
    assert f"no luck\nNeutrinoError: The callback {script} failed, with exit status 1." in output
    assert not result.success


@pytest.mark.parametrize(("option", "message"), [("", "names no"), ("gone.py", "is no script")])
def test_a_missing_callback_stops_the_cell_before_it_runs(shell, run, option, message):
    assert message in run(f"%%neutrino --callback {option}\n{LAUNCH}")[1]
    assert not shell.user_ns["x"].any()
