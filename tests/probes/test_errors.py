"""A mistake is shown with its line, a caret and a remedy."""

import pytest

import neutrino_lab as lab
from tests.probes.support import assert_refused, python_probe, refusal, toml_probe

UNKNOWN = "'{}' is neither a PTX opcode nor a class of tracepoints."
INTEGERS = (
    "This works on integers, and not on floats.",
    "Convert the value with nl.s64(x), or take its bits with nl.as_u32(x) or nl.as_u64(x).",
)
HASH = 'type="hash"'


@pytest.mark.parametrize(
    ("position", "message", "nearest"),
    [
        ("atomm.global", UNKNOWN.format("atomm"), "atom.global"),
        ("LD.global", UNKNOWN.format("LD"), "ld.global"),
        ("ld.global:kernal", UNKNOWN.format("kernal"), "kernel"),
        ("tensorcore", UNKNOWN.format("tensorcore"), "tensor_core"),
        ("ld.gobal.v4", "'gobal' is not a state space.", "ld.global.v4"),
        ("st.shared::cat", "'shared::cat' is not a state space.", "st.shared::cta"),
    ],
)
def test_a_misspelt_position_suggests_the_nearest(position, message, nearest):
    probe = python_probe("pass", f'pos=«"{position}"»')
    assert_refused(probe, message, f"Did you mean '{nearest}'?")


def test_a_double_colon_does_not_separate_positions():
    positions = "ld.shared::cta", "ld.global.L2::128B", "barrier.cluster", "mma.sync.aligned"
    probe = lab.load_probe(python_probe("pass", repr(":".join(positions))))
    assert probe.hooks[0].positions == positions


@pytest.mark.parametrize(
    ("body", "message", "remedy"),
    [
        ("é = 1; x = «nl.clok()»", "There is no helper nl.clok.", "Did you mean 'nl.clock'?"),
        ("x = «nl.clock»", "nl.clock is a function of no values.", "Write nl.clock()."),
        ("x = «nl.addr()»", "nl.addr is a value, not a function.", "Drop the parentheses."),
        ("x = «nl.wait()»", "nl.wait() has no value.", "Put it on a line of its own."),
        (
            "x = «min(1)»",
            "min has the wrong number of values.",
            "Write min(x, y), or nl.warp_min(x).",
        ),
        ("size = 1; x = «sise»", "'sise' is read, but was never set.", "Did you mean 'size'?"),
        ("x = «1.5 & 1»", *INTEGERS),
        ("x = «1.5 // 1»", *INTEGERS),
        (
            "x = «0x1_0000_0000_0000_0000»",
            "This number needs more than 64 bits.",
            "Use a smaller one, or a float.",
        ),
        (
            "x = «nl.flops»",
            "nl.flops does not exist at 'ld.global'.",
            "Read it at one of: tensor_core. A register can carry it from there.",
        ),
        ("x = 1 +«»", "invalid syntax", "A probe is written in Python syntax."),
    ],
)
def test_expressions(body, message, remedy):
    assert_refused(python_probe(body), message, remedy)


@pytest.mark.parametrize(
    "expression", ["nl.addr ** 2", "'text'", "[1]", "1 in (1,)", "lambda: 1", "None"]
)
def test_unknown_syntax_is_refused(expression):
    assert "line 6: A probe cannot compute this." in refusal(python_probe(f"x = {expression}"))


def test_an_input_must_exist_at_every_position():
    assert "at 'kernel'" in refusal(python_probe("x = nl.addr", '"ld.global:kernel"'))


def test_a_result_exists_only_after():
    assert_refused(
        python_probe("x = «nl.out»", '"ld", before=True'),
        "nl.out does not exist before the instruction has run.",
        "Read it in a probe that runs after.",
    )
    for options in ('"ld", before=True', '"kernel"'):
        assert "no result to wait for" in refusal(python_probe("nl.wait()", options))


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ('level="wrap"', "x: nl.u64", "line 1: 'wrap' is not a level."),
        ("capp=1", "x: nl.u64", "line 1: @Map has no option 'capp'."),
        ("cap=0", "x: nl.u64", "line 1: 0 is not a cap for this array."),
        ('type="ring"', "x: nl.u64", "line 1: A ring needs a cap."),
        ('type="ring", cap=65537', "x: nl.u64", "Give a count from 1 to 65,536."),
        (f'{HASH}, cap="dynamic"', "x: nl.count", "Give a count from 1 to 1,048,576."),
        ("", "x: nl.i64", "Did you mean 'nl.s64'?"),
        ("", "lane: nl.u32", "line 3: The name 'lane' is taken."),
        ("", "x: nl.count", "line 3: Only a hash map has keys and aggregates."),
        (HASH, "x: nl.u64", "line 3: A hash map must know how to combine the values of 'x'."),
        (HASH, "x: nl.sum", "line 3: nl.sum needs a type."),
        (HASH, "x: nl.key[nl.u32]", "line 2: This map has no field for values."),
        (HASH, "x: nl.key[nl.f32]", "line 3: A key is an integer."),
        (HASH, "x: nl.histogram[nl.s32]", "line 3: A histogram counts unsigned integers."),
        (HASH, "x: nl.key[nl.u64]\ny: nl.key[nl.u32]", "line 4: The keys of a map have at most 64"),
    ],
)
def test_maps(kind, fields, message):
    assert message in refusal(python_probe("pass", fields=fields, kind=kind))


@pytest.mark.parametrize("register", ["u32 = -1", "s32 = 2147483648", "u64 = 0.5", "f32 = 1e39"])
def test_an_initial_value_must_fit(register):
    assert "line 4: This value does not" in refusal(python_probe("pass", top=f"x: nl.{register}"))


def test_invalid_toml_gives_the_line_and_the_cause():
    assert_refused(
        '[probe.hook]\npos = "kernel"\nregister = {"u32"«:» 2}\n',
        "This is not valid TOML: Expected '=' after a key in a key/value pair.",
        'Write key = "text" or key = {a = 1}, and put """ around text of several lines.',
    )
    assert "line 2: This is not valid TOML: Unterminated" in refusal('[hook]\nafter = """mov\n')


def test_a_toml_setting_is_found_in_its_own_table():
    probe = '[a]\nposition = "ld" # position\n[b]\nafter = "// position = 1"\n«position» = "ldd"\n'
    assert_refused(probe, UNKNOWN.format("ldd"), "Did you mean 'ld'?")
    message = "There is no setting 'befor' here."
    assert_refused('[a]\n«befor» = ""\n', message, "Did you mean 'before'?")


@pytest.mark.parametrize(
    "literal",
    [
        '"// \\"\\u00e9\\"\\n\\tmov.u64 %NR0, 0;\\nadd.u32 «%NR0», 1, 1;"',
        "'add.u32 «%NR0», 1, 1;'",
        "'''\n// a\\n\nadd.u32 «%NR0», 1, 1;'''",
        '"""mov.u64 %NR0, \\\n   0;\nadd.u32 «%NR0», 1, 1;"""',
    ],
)
def test_the_caret_finds_its_place_in_every_kind_of_string(literal):
    assert_refused(
        f'regs = 0\n[probe.hook]\npos = "kernel"\nafter = {literal}\n',
        "'%NR0' is u64, and this instruction needs u32 here.",
        "Convert it with cvt or setp, or declare it with that type.",
    )


def test_a_missing_semicolon():
    assert_refused(
        toml_probe("mov.u64 %NR0, 1\n«SAVE» [ seen ] { %NR0 }"),
        "This is not PTX: expected ',' or ';', but found 'SAVE'.",
        "Write each instruction as in 'add.u64 %sum, %sum, 1;'.",
    )


def test_saves_cannot_overfill_a_record():
    assert_refused(
        '[log]\nposition = "st"\ndatamodel = "thread:8"\n'
        'after = "SAVE.u64 ADDR; «SAVE.u32 {BYTES}»;"\n',
        "This save fills 12 bytes of a record that has 8.",
        'Write datamodel = "thread:12", or save less.',
    )


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        (python_probe("x = 1\n" * 10_000), "is longer than 65,536 characters"),
        (python_probe("x = " + "-" * 200 + "1"), "line 6: This nests more than 100 levels deep."),
        (python_probe("x = " + "-" * 60_000 + "1"), "line 6: This nests more than 100 levels"),
        (python_probe("x = " + "1+" * 30_000 + "1"), "line 6: This nests more than 100 levels"),
        (python_probe("x = " + "(" * 300 + "1" + ")" * 300), "line 6: too many nested parentheses"),
        (python_probe("pass", fields="\n".join(f"x{n}: nl.u32" for n in range(65))), "64 fields"),
        (python_probe("x = 9**9**9**9"), "line 6: This number needs more than 64 bits."),
        (toml_probe("{" * 200), "line 7: This nests more than 100 levels deep."),
        (toml_probe("mov.u64 %NR0, " + "(" * 5000), "line 7: This nests more than 100 levels"),
        (toml_probe(".reg .u64 %many<1000000000>;"), "at most 1,024 registers"),
        ("[hook]\nx = " + "[" * 5000, "line 2: This nests more than 100 levels deep."),
    ],
    ids=range(11),
)
def test_limits(probe, message):
    error = refusal(probe)
    assert message in error
    assert len(error) < 600


def test_the_deepest_nesting_that_is_allowed_compiles():
    lab.load_probe(python_probe("seen.save(" + "abs(" * 94 + "nl.lane()" + ")" * 95))
