"""The PTX parser, on small cases and on what real compilers emit."""

import re

import pytest

from neutrino_lab.errors import PtxSyntaxError
from neutrino_lab.ptx_syntax import Address, Group, Immediate, Label, Location, Variable, parse
from neutrino_lab.ptx_syntax.flow import FlowGraph, components
from neutrino_lab.ptx_syntax.locations import located_lines
from tests.cpu.support import compile_cuda, compile_triton

HEADER = ".version 8.4\n.target sm_80\n.address_size 64\n"


def kernel(body):
    return parse(f"{HEADER}.entry k() {{\n{body}\n}}").functions["k"]


def assert_spans_are_whole(module):
    instructions = [item for f in module.functions.values() for item in f.instructions]
    assert instructions
    for instruction in instructions:
        text = module.text[instruction.start : instruction.end]
        assert re.fullmatch(rf"(@\S+\s+)?{re.escape(instruction.mnemonic)}[^;]*;", text)
        assert module.text.count("\n", 0, instruction.start) + 1 == instruction.line
        for name in instruction.names():
            assert module.text.startswith(name.text, name.start)


def test_an_instruction_with_every_kind_of_operand():
    load, compare = kernel(
        "@!%p1 ld.global.L1::no_allocate.v2.u32 {%r1, _}, [%rd1+-8]; setp.lt.s32 p|q, %tid.x, 4;"
    ).instructions
    assert (load.guard.text, load.guard.negated) == ("%p1", True)
    assert load.modifiers == ("global", "L1::no_allocate", "v2", "u32")
    vector, address = load.operands
    assert [item.text for item in vector.items] == ["%r1", "_"]
    assert isinstance(address, Address)
    assert (address.base.text, address.offset) == ("%rd1", -8)
    assert compare.operands[0].kind == "pair"
    assert compare.operands[1].text == "%tid.x"


def test_nested_scopes_give_reused_names_their_own_keys():
    function = kernel(
        """.reg .b32 %r<2>; mov.b32 %r0, %r1;
        { .reg .b32 %r<1>; mov.b32 %r0, %r1; bra done; { mov.b32 %r0, 0; } done: }
        { bra done; done: }"""
    )
    outer, inner, first_jump, innermost, second_jump = function.instructions
    assert outer.operands[0].key == "%r0"
    assert inner.operands[0].key == innermost.operands[0].key != "%r0"
    assert inner.operands[1].key == "%r1"
    labels = [statement.name.key for statement in function.body if isinstance(statement, Label)]
    assert labels == [first_jump.operands[0].key, second_jump.operands[0].key]
    assert len(set(labels)) == 2


def test_comments_and_strings_hide_braces():
    function = kernel('// } ret;\n/* { \n exit; */ .pragma "}"; mov.b32 /* ; */ a, 1; // {\nret;')
    assert [(item.opcode, item.line) for item in function.instructions] == [("mov", 7), ("ret", 8)]


def test_a_byte_order_mark_and_windows_line_ends():
    text = f"\ufeff{HEADER}.entry k() // note\n{{\nmov.b32 a, 1; // x\nret;\n}}\n"
    module = parse(text.replace("\n", "\r\n"))
    assert (module.version, module.target, module.kernels) == ((8, 4), "sm_80", ["k"])
    assert_spans_are_whole(module)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("42U", Immediate(42)),
        ("-0x1F", Immediate(-31)),
        ("017", Immediate(15)),
        ("0b101", Immediate(5)),
        ("1.5e2", Immediate(150.0)),
        ("0fBF800000", Immediate(-1.0, 0xBF800000, 32)),
        ("0d3FF0000000000000", Immediate(1.0, 0x3FF << 52, 64)),
        ("(1 << 4) + 2 * 3", Immediate(22)),
        ("~0", Immediate(-1)),
        ("-7 / 2", Immediate(-3)),
        ("WARP_SZ - 1", Immediate(31)),
    ],
)
def test_literals(text, expected):
    assert kernel(f"mov.b64 a, {text};").instructions[0].operands[1] == expected


def test_variables_and_initializers():
    variables = parse(
        f"""{HEADER}.const .align 16 .s16 grid[2][2] = {{{{1, -2}}, {{3, 4}}}};
        .global .u32 open[] = {{1, 2, 3}}, single;
        .global .u64 pointers[2] = {{generic(open)+4, grid}};
        .global .u8 piece[1] = {{0xFF00(generic(open))}};
        .extern .shared .align 8 .b8 dynamic[];"""
    ).variables
    sizes = {name: variable.nbytes for name, variable in variables.items()}
    assert sizes == {"grid": 8, "open": 12, "single": 4, "pointers": 16, "piece": 1, "dynamic": 0}
    assert [item.value for item in variables["grid"].initializer] == [1, -2, 3, 4]
    assert (variables["grid"].alignment, variables["dynamic"].linkage) == (16, "extern")
    generic, plain = variables["pointers"].initializer
    assert isinstance(generic, Group)
    assert (generic.kind, generic.items[0].offset, plain.text) == ("generic", 4, "grid")
    assert variables["piece"].initializer[0].items[0] == Immediate(0xFF00)


def test_a_definition_replaces_its_declaration():
    module = parse(
        f"""{HEADER}.func (.param .b32 r) f(.param .b32 x);
        .visible .entry k(.param .u64 .ptr .global .align 1 p) .reqntid 128, 1 {{ ret; }}
        .func (.param .b32 r) f(.param .b32 x) {{ ret; }}"""
    )
    assert module.functions["f"].body_start is not None
    assert module.functions["k"].directives == {"reqntid": (128, 1)}
    (pointer,) = module.functions["k"].params
    assert (pointer.is_pointer, pointer.alignment) == (True, 8)


def test_locations_carry_over_to_later_instructions():
    body = ".loc 1 5 2\nret; ret;\n.loc 2 9 1, function_name $L__s, inlined_at 1 6 3\nret;"
    plain, inlined = Location(1, 5, 2), Location(2, 9, 1, Location(1, 6, 3))
    assert [item.location for item in kernel(body).instructions] == [plain, plain, inlined]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "PTX line 1: expected '.version', but found the end of the text."),
        ("__global__ void k() {}", "PTX line 1: expected '.version', but found '__global__'."),
        (f"{HEADER}.entry k() {{\nret;", "PTX line 4: this '{' is never closed."),
        (
            f"{HEADER}.entry k() {{\nadd.u32 a b; }}",
            "PTX line 5: expected ',' or ';', but found 'b'.",
        ),
        (
            f"{HEADER}.entry k() {{ mov.f32 a, 0f3F; }}",
            "PTX line 4: expected a valid number, but found '0f3F'.",
        ),
        (
            f"{HEADER}ret;",
            "PTX line 4: expected a function, a variable or a directive, but found 'ret'.",
        ),
    ],
)
def test_errors_give_the_line_and_what_was_expected(text, message):
    with pytest.raises(PtxSyntaxError) as caught:
        _ = parse(text).functions["k"].body
    assert str(caught.value) == message


def test_the_flow_graph_of_a_branch_in_a_loop():
    graph = FlowGraph(kernel("top: @p bra skip; add.u32 a, a, 1; skip: @q bra top; ret;"))
    top, skip = graph.labels["top"], graph.labels["skip"]
    assert graph.post_dominators[top] == skip
    assert graph.looping == {top, top + 1, skip}
    parts = components([block.successors for block in graph.blocks], 0)
    assert [part[0] for part in parts] == [0, top, skip + 1, graph.exit]


@pytest.mark.parametrize("options", [[], ["--device-debug"]])
def test_nvrtc_output(options):
    source = """__constant__ int table[2] = {1, 2};
        __device__ __noinline__ float twice(float x) { return 2 * x; }
        extern "C" __global__ void k(float* x) {
            __shared__ float tile[64];
            tile[threadIdx.x] = twice(sinf(*x)); __syncthreads();
            printf("%f }", tile[table[blockIdx.x]]);
        }"""
    module = parse(compile_cuda(source, *options))
    assert module.kernels == ["k"]
    assert module.functions["vprintf"].body_start is None
    assert module.files[1].endswith("kernel.cu")
    declared = [*module.variables.values(), *module.functions["k"].body]
    assert [v.nbytes for v in declared if isinstance(v, Variable) and v.space == "shared"] == [256]
    assert_spans_are_whole(module)


def test_triton_output():
    baseline = pytest.importorskip("benchmarks.triton_baseline")
    blocks = {"BM": 32, "BN": 32, "BK": 32}
    compiled = compile_triton(baseline.matmul, "*fp16 *fp16 *fp16 i32 i32 i32", blocks)
    module = parse(compiled.asm["ptx"])
    assert module.kernels == ["matmul"]
    assert {"mma", "ldmatrix"} <= {item.opcode for item in module.functions["matmul"].instructions}
    assert_spans_are_whole(module)


def test_all_of_an_inline_asm_is_on_the_line_where_it_starts():
    module = parse(""".version 8.0 .target sm_80 .address_size 64 .entry k() { .reg .b32 %r;
        // begin inline asm
        .loc 1 7 3
        mov.b32 %r, 0;
        .loc 1 8 3
        mov.b32 %r, 1;
        // end inline asm
        .loc 1 20 1
        ret; }""")
    assert [each.location.line for each in module.functions["k"].instructions] == [7, 7, 20]


def test_located_lines_agree_with_the_parsed_instructions():
    source = """__device__ __noinline__ float twice(float x) { return 2 * x; }
        __device__ float inlined(float* x) { return twice(x[1]); }
        __global__ void k(float* x) { *x = inlined(x); asm("{ .reg .b32 a;\\nmov.b32 a, 1; }"); }"""
    module = parse(compile_cuda(source, "--generate-line-info"))
    for function in module.functions.values():
        found = {n: at for lines, at in located_lines(module.text, function) for n in lines}
        assert found
        assert all(found.get(each.line) == each.location for each in function.instructions)


def test_faulty_parameters_are_reported_when_they_are_read():
    module = parse(f"{HEADER}.entry good(.param .u32 a /* ) */) {{ }}\n.entry bad(.param) {{ }}")
    assert [each.name.text for each in module.functions["good"].params] == ["a"]
    with pytest.raises(PtxSyntaxError, match=r"PTX line 5: expected a name, but found '\)'"):
        _ = module.functions["bad"].params
    with pytest.raises(PtxSyntaxError, match=r"PTX line 4: this '\(' is never closed"):
        parse(f"{HEADER}.entry k(.param .u32 a {{ ret; }}")
