"""Finding, reading and combining probes, and what the compiler infers."""

import ast
import inspect
import os
from pathlib import Path

import pytest

import neutrino_lab as lab
from neutrino_lab.cli import main
from neutrino_lab.probes import language
from neutrino_lab.probes.frontend import helpers, maps, program
from neutrino_lab.probes.loading import builtin_names, summary
from tests.probes.support import python_probe, refusal, rendered, toml_probe

CASES = sorted((Path(__file__).parents[1] / "cases" / "probes").glob("*.*"))
SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("    ", "\t"),
    "comment": lambda text: "# Größe, 时钟 \u2028 ☃\n" + text,
}


@pytest.mark.parametrize("name", builtin_names())
def test_a_builtin_has_a_summary_and_a_map_of_its_name(name):
    probe = lab.load_probe(name)
    assert summary(probe).endswith(".")
    assert probe.maps[0].name == probe.name.partition("+")[0] == name


def test_overview_runs_block_sched_once():
    assert lab.load_probe(["block_sched", "overview"]).name == "overview+block_sched"


def test_the_originals_short_name():
    assert lab.load_probe("tensorop") == lab.load_probe("tensorop_count")


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.name)
def test_how_a_probe_was_saved_does_not_matter(path, spelling, tmp_path):
    text = SPELLINGS[spelling](path.read_text())
    (tmp_path / path.name).write_bytes(text.encode())
    assert str(lab.load_probe(tmp_path / path.name)) == str(lab.load_probe(path))
    assert str(lab.load_probe(text)) == str(lab.load_probe(path.read_text()))


def test_an_edited_file_is_read_again(tmp_path):
    for value in (1, 2):
        (tmp_path / "mine.py").write_text(python_probe(f"seen.save({value})"))
        assert f"save seen({value})" in str(lab.load_probe(tmp_path / "mine.py"))


@pytest.mark.parametrize("formula", ["1 << 63", "(1 << 64) - 1", "3 * 2**20"])
def test_a_formula_of_literals_is_exact(formula):
    probe = lab.load_probe(python_probe(f"seen.save({formula} > 0)", top=f"x: nl.u64 = {formula}"))
    assert probe.registers[0][1].value == eval(formula)
    assert "save seen(1)" in str(probe)


def test_strings_are_named_for_their_maps_and_keep_their_registers_apart():
    first = python_probe("n += 1", top="n: nl.u32 = 0")
    probe = lab.load_probe([first, first.replace("seen", "other"), "dmat", "dmat"])
    assert probe.name == "seen+other+dmat"
    assert len({reg for reg, _ in probe.registers}) == 2
    assert "both use the name 'seen'" in refusal([first, python_probe("pass")])


def test_callbacks_are_relative_to_their_files_and_survive_combining(tmp_path, monkeypatch):
    (tmp_path / "one.py").write_text(python_probe("pass", top='CALLBACK = "a.py"'))
    for key in ("callback", "analyze_hook"):
        text = toml_probe("").replace("seen", key)
        (tmp_path / f"{key}.toml").write_text(f'{key} = "sub/{key}.py"\n{text}')
    monkeypatch.chdir(tmp_path.parent)
    names = ("one.py", "callback.toml", "analyze_hook.toml")
    probe = lab.load_probe([*(Path(tmp_path.name, name) for name in names), "dmat"])
    scripts = ("a.py", "sub/callback.py", "sub/analyze_hook.py")
    assert probe.callbacks == tuple(str(tmp_path / script) for script in scripts)


def test_what_is_no_probe(tmp_path):
    assert refusal("dmatt") == "There is no probe or file 'dmatt'. Did you mean 'dmat'?"
    assert "Cannot read the probe" in refusal(tmp_path)
    assert "records nothing" in refusal(os.devnull)
    assert "and not 3" in refusal(3)
    assert "is empty" in refusal([])


@pytest.mark.parametrize(
    ("field", "value", "unit"),
    [
        ("nl.u64", "nl.clock()", "clock"),
        ("nl.u32", "nl.clock()", ""),
        ("nl.u32", "nl.time() - nl.time()", "ns"),
        ("nl.u64", "nl.site", "site"),
        ("nl.u32", "nl.site if nl.lane() else 0", ""),
        ("nl.u64", "nl.addr + 4", ""),
        ("nl.u64", "nl.warp_sum(nl.bytes) + nl.bytes", "bytes"),
        ("nl.u64", "nl.flops", "flops"),
        ("nl.key[nl.u64]", "nl.addr", "address"),
        ("nl.key[nl.u32]", "nl.kind", "kind"),
        ("nl.key[nl.u32]", "nl.region", "region"),
        ("nl.key[nl.u64]", "nl.time()", ""),
        ("nl.sum[nl.u32]", "nl.site", ""),
        ("nl.max[nl.u64]", "nl.clock()", ""),
        ("nl.max[nl.u64]", "nl.elapsed()", "cycles"),
    ],
)
def test_units(field, value, unit):
    position = {"nl.flops": "mma", "nl.region": "region"}.get(value, "global")
    kind, rest = ('type="hash"', "\nhits: nl.count") if "[" in field else ("", "")
    probe = python_probe(f"seen.save({value})", repr(position), f"x: {field}{rest}", kind)
    assert lab.load_probe(probe).maps[0].fields[0].unit == unit


def test_the_editors_view_of_the_language_is_the_compilers():
    body, documented = ast.parse(inspect.getsource(language)).body, {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            documented[node.name] = node
        elif isinstance(node, ast.AnnAssign) and isinstance(following, ast.Expr):
            documented[node.target.id] = node
        elif isinstance(node, ast.TypeAlias) and isinstance(following, ast.Expr):
            documented[node.name.id] = node
    others = {"count", "wait", "Map", "probe"}
    assert set(documented) == {*helpers.INPUTS, *helpers.FUNCTIONS, *maps.QUALIFIERS, *others}

    for name, reg in helpers.INPUTS.items():
        assert ast.unparse(documented[name].annotation) == reg.type.replace("pred", "bool")
    for name, (_, count) in helpers.FUNCTIONS.items():
        if isinstance(node := documented[name], ast.FunctionDef):
            assert len(node.args.args) == count
            probe = lab.load_probe(python_probe(f"x = nl.{name}({'nl.bytes + 1' * count})"))
            kind = ast.unparse(node.returns).replace("Number", "s64")
            assert probe.hooks[0].body[-1].result.type == kind
    for function, options in ((language.Map, maps.OPTIONS), (language.probe, program.OPTIONS)):
        parameters = inspect.signature(function).parameters.values()
        defaults = {p.name: None if p.default is p.empty else p.default for p in parameters}
        assert list(defaults.items()) == list(options.items())


def test_check_accepts_a_safe_probe(capsys):
    assert main(["check", "dmat"]) == 0
    assert capsys.readouterr() == ("dmat is safe to run. It saves to dmat.\n", "")
    assert main(["check", "--ir", "dmat"]) == 0
    assert capsys.readouterr().out == f"{lab.load_probe('dmat')}\n"


def test_check_refuses_an_unsafe_one(tmp_path, capsys):
    (path := tmp_path / "bad.py").write_text(python_probe("while 1: pass"))
    assert main(["check", str(path)]) == 1
    message = "A probe runs straight through, so it may not use a loop."
    error = rendered(6, "    «while 1: pass»", message, "Write out each step.", path)
    assert capsys.readouterr() == ("", error + "\n")
