"""Moving loads and integer arithmetic up changes neither a kernel's results nor its records."""

import random
import re

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import instrumenting
from neutrino_lab.engine.ptx.planning import Geometry
from tests.engine.support import by_thread, probed
from tests.engine.test_random_kernels import SEEDS

#: It reads no clock and has a cap, so nothing moves for it and its records share nothing.
PLAIN = """from neutrino_lab.probes import Map, probe, language as nl

@Map(level="thread", cap=1000)
class dmat:
    kind: nl.u32
    addr: nl.u64
    nbytes: nl.u32

@probe(pos="global", before=True)
def access():
    dmat.save(nl.kind, nl.addr, nl.bytes)
"""
#: Words that are only read, and then four for each thread.
TABLE_WORDS, THREADS = 4096, 64


def module(body, name="k", target="sm_80"):
    return f""".version 8.0
.target {target}
.address_size 64
.global .align 4 .u32 table[64];
.func nothing() {{ ret; }}
.visible .entry {name}(.param .u64 buffer) {{
    .reg .b32 %r<8>, %t, %turn, %near; .reg .b64 %a<4>, %start, %own, %wide;
    .reg .f32 %f<4>; .reg .pred %p<4>;
    .shared .align 4 .u32 words[{THREADS}];
    ld.param.u64 %start, [buffer];
    mov.u32 %t, %tid.x;
    mad.wide.u32 %own, %t, 16, %start;
    add.s64 %own, %own, {4 * TABLE_WORDS};
    mov.u32 %near, words;
    mad.lo.u32 %near, %t, 4, %near;
    {body}
    ret;
}}"""


@pytest.fixture
def reordering(monkeypatch):
    """The CPU executor then runs what a GPU would."""
    monkeypatch.setattr(instrumenting, "Geometry", lambda whole_warps, **_: Geometry(whole_warps))


def order(body, *marks, probe="dmat", target="sm_80"):
    """The marks, as they follow each other in the probed kernel."""
    text = lab.instrument(module(body, target=target), probe, "k").assembly
    assert [text.count(mark) for mark in marks] == [1] * len(marks)
    return sorted(marks, key=text.index)


USE, LOAD = "add.s32 %r2, %r0, 77;", "ld.global.u32 %r1, [%own+4];"


def two_loads(between="", first="ld.global.u32 %r0, [%own];", second=LOAD):
    return f"{first}\n{USE}\n{between}\n{second}\nst.global.v2.u32 [%own], {{%r1, %r2}};"


def test_a_load_with_a_comment_inside_it_moves():
    body = two_loads(second="ld.global.u32 %r1, // the second word\n [%own+4];")
    assert order(body, USE, "[%own+4];") == ["[%own+4];", USE]


@pytest.mark.parametrize(
    "between",
    [
        "",
        "cvt.rn.f32.s32 %f0, %r2; ex2.approx.f32 %f0, %f0;",
        "st.shared.u32 [%near], %r2;",
        "add.s64 %own, %own, 8;",
    ],
)
def test_a_load_passes_the_use_of_an_earlier_one(between):
    assert order(two_loads(between), USE, LOAD) == [LOAD, USE]


@pytest.mark.parametrize(
    "between",
    [
        "st.global.u32 [%start], %r2;",
        "st.u32 [%start], %r2;",
        "st.volatile.shared.u32 [%near], %r2;",
        "ld.volatile.shared.u32 %r3, [%near];",
        "ld.acquire.cta.shared.u32 %r3, [%near];",
        "st.release.cta.shared.u32 [%near], %r2;",
        "ld.volatile.global.u32 %r3, [%start];",
        "ld.relaxed.gpu.global.u32 %r3, [%start];",
        "atom.global.add.u32 %r3, [%start], 1;",
        "atom.shared.add.u32 %r3, [%near], 1;",
        "red.global.add.u32 [%start], 1;",
        "cp.async.ca.shared.global [%near], [%start], 4;",
        "bar.sync 0;",
        "bar.warp.sync -1;",
        "shfl.sync.idx.b32 %r3, %r2, 0, 31, -1;",
        "membar.gl;",
        "fence.acq_rel.gpu;",
        "call nothing;",
        "mov.u32 %r3, %clock;",
        "setp.eq.u32 %p0, %t, 99; @%p0 exit;",
        "setp.eq.u32 %p0, %t, 99; @%p0 trap;",
        "setp.eq.u32 %p0, %t, 99; @%p0 bra next; next:",
        # Its address, and the register that it overwrites.
        "mad.wide.u32 %own, %r2, 4, %own;",
        "st.shared.u32 [%near], %r1;",
        "cvt.rn.f32.u32 %f0, %t; cvt.rzi.u64.f32 %own, %f0;",
    ],
)
def test_what_a_load_never_passes(between):
    assert order(two_loads(between), USE, LOAD) == [USE, LOAD]


@pytest.mark.parametrize("kind", ["volatile.global", "acquire.gpu.global", "global.cv"])
def test_ordered_loads_neither_move_nor_draw_others(kind):
    ordered = LOAD.replace("global", kind)
    assert order(two_loads(second=ordered), USE, ordered) == [USE, ordered]
    assert order(two_loads(first=f"ld.{kind}.u32 %r0, [%own];"), USE, LOAD) == [USE, LOAD]


@pytest.mark.parametrize("probe", ["gmem_bytes", "mem_latency", PLAIN], ids=lambda text: text[:4])
def test_loads_stay_unless_the_probe_only_times_their_start(probe):
    assert order(two_loads(), USE, LOAD, probe=probe) == [USE, LOAD]


def test_an_address_is_not_made_from_a_product_that_is_under_way():
    product = (
        "wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8 {%r0, %r1, %r2, %r3}, %start, %own, 1;"
    )
    wait, address = "wgmma.wait_group.sync.aligned 0;", "mad.wide.u32 %a0, %r0, 4, %start;"
    body = f"""wgmma.fence.sync.aligned; {product} wgmma.commit_group.sync.aligned;
        st.global.u32 [%own], 1; {wait} {address} st.global.u32 [%a0], 1;"""
    assert order(body, wait, address, target="sm_90a") == [wait, address]
    # Any other instruction there would be passed.
    other = "nanosleep.u32 5;"
    assert order(body.replace(wait, other), other, address, target="sm_90a") == [address, other]


@pytest.mark.ptx_only
@pytest.mark.parametrize(
    "load",
    [
        "mov.u64 %a0, table; mad.wide.u32 %a0, %t, 4, %a0; ld.global.u32 %r1, [%a0];",
        "ld.global.u32 %r1, [table+8];",
    ],
)
def test_a_load_from_a_variable_sees_the_originals(backend, reordering, load):
    body = f"""{two_loads(second=load)} bar.sync 0;
        mov.u64 %a1, table; mad.wide.u32 %a1, %t, 4, %a1; red.global.add.u32 [%a1], 5;"""
    run = lab.Kernel(module(body), "k", backend=backend)[1, THREADS]
    words = np.zeros(TABLE_WORDS + 4 * THREADS, np.uint32)
    run(words)
    before = words[TABLE_WORDS::4].copy()
    probed(run, words)
    assert (words[TABLE_WORDS::4] == before + 5).all()


@pytest.mark.ptx_only
def test_a_pattern_is_noted_after_all_its_terms(backend):
    """The second load takes the loop's pointer up, past the other term of the loop's address."""
    body = """ld.global.u32 %r0, [%own];
        mul.wide.u32 %wide, %t, %t;
        and.b32 %r2, %t, 3; mad.wide.u32 %a0, %r2, 256, %start;
        ld.global.u32 %r1, [%a0];
        mov.u64 %a1, %a0; mov.u32 %turn, 0;
        again: add.s64 %a2, %wide, %a1;
        st.global.u8 [%a2], 1;
        add.s64 %a1, %a1, 2048; add.s32 %turn, %turn, 1;
        setp.lt.s32 %p0, %turn, 2; @%p0 bra again;"""
    run = lab.Kernel(module(body), "k", backend=backend)[1, 32]
    found = by_thread(probed(run, np.zeros(TABLE_WORDS + 4 * THREADS, np.uint32)))
    for thread, accesses in found.items():
        first = thread**2 + thread % 4 * 256
        assert [at for kind, at, _ in accesses if kind == "store"] == [first, first + 2048]


def random_body(seed):
    """Long blocks that keep reusing a few registers. A thread writes only to its own words."""
    choices = random.Random(seed)
    guards = ["", "", "", "@%p{p} ", "@!%p{p} "]
    arithmetic = [
        "add.s32 %r{d}, %r{x}, %r{y};",
        "mad.lo.s32 %r{d}, %t, {small}, %r{x};",
        "xor.b32 %r{d}, %t, {small};",
        "selp.b32 %r{d}, %r{x}, %t, %p{q};",
        "setp.lt.s32 %p{q}, %r{x}, %r{y};",
        "setp.lt.u32 %p{q}, %t, {small};",
        "add.s64 %a{a}, %a{b}, {offset};",
        "mad.wide.u32 %a{a}, %t, {offset}, %start;",
        "mad.wide.u32 %a{a}, %turn, {offset}, %a{b};",
    ]
    loads = [
        "ld.global.u32 %r{d}, [%a{a}+{offset}];",
        "ld.global.nc.u32 %r{d}, [%a{a}];",
        "ld.global.u32 %r{d}, [%own+{word}];",
    ]
    others = [
        "st.global.u32 [%own+{word}], %r{x};",
        "st.u32 [%own+{word}], %r{x};",
        "atom.global.add.u32 %r{d}, [%own+{word}], %r{x};",
        "ld.volatile.global.u32 %r{d}, [%own+{word}];",
        "st.shared.u32 [%near], %r{x};",
        "ld.shared.u32 %r{d}, [%near];",
    ]
    unguarded = [
        "and.b32 %r{d}, %r{x}, 255; mad.wide.u32 %a{a}, %r{d}, 4, %start;",
        "cvt.rn.f32.u32 %f0, %r{x}; mul.f32 %f0, %f0, 0f3E99999A; cvt.rzi.u32.f32 %r{d}, %f0;",
        "add.cc.u32 %r{d}, %r{x}, %r{y}; addc.u32 %r{x}, %r{y}, 1;",
        "{{ .reg .b32 %r{d}; add.s32 %r{d}, %t, 1; add.s32 %r7, %r{d}, {small}; }}",
        "{{ .reg .pred q; setp.gt.u32 q, %t, {small}; @q ld.global.u32 %r{d}, [%a{a}]; }}",
        "bar.sync 0;",
    ]

    def block():
        for _ in range(choices.randint(5, 25)):
            (kind,) = choices.choices([arithmetic, loads, others, unguarded], [8, 8, 2, 3])
            text = choices.choice([""] if kind is unguarded else guards) + choices.choice(kind)
            yield text.format(
                **{name: choices.randrange(7) for name in "dxy"},
                **{name: choices.randrange(4) for name in "ab"},
                **{name: choices.randrange(3) for name in "pq"},
                small=choices.randrange(70),
                offset=4 * choices.randrange(9),
                word=4 * choices.randrange(4),
            )

    return "\n".join(
        [
            *(f"mad.lo.u32 %r{n}, %t, {n}, 3;" for n in range(8)),
            *(f"mad.wide.u32 %a{n}, %t, {4 * n}, %start;" for n in range(4)),
            *(f"setp.lt.u32 %p{n}, %t, {20 * n + 5};" for n in range(3)),
            # The lowest address is the same in every run.
            "mov.u32 %turn, 0; st.shared.u32 [%near], 0; ld.global.u32 %r0, [%start];",
            *block(),
            "again:",
            *block(),
            "add.s32 %turn, %turn, 1; setp.lt.s32 %p3, %turn, 3; @%p3 bra again;",
            *block(),
            *(f"mad.lo.u32 %r0, %r0, 31, %r{n};" for n in range(1, 8)),
            "red.global.add.u32 [%own], %r0;",
        ]
    )


@pytest.mark.ptx_only
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_kernels(backend, reordering, seed):
    threads = THREADS - 7 * (seed % 3 == 0)
    run = lab.Kernel(module(random_body(seed)), "k", backend=backend)[1, threads]
    words = np.random.default_rng(0).integers(1 << 32, size=TABLE_WORDS + 4 * THREADS, dtype="u4")
    unprobed, plain, hoisted = (words.copy() for _ in range(3))
    run(unprobed)
    expected = by_thread(probed(run, plain, probe=PLAIN))
    assert by_thread(probed(run, hoisted)) == expected
    np.testing.assert_array_equal(hoisted, unprobed)


def test_the_random_kernels_have_loads_that_move():
    def moves(seed):
        text = module(random_body(seed))
        probed_text = lab.instrument(text, "dmat", "k").assembly
        own = r"(?:ld\.global\S* |\w+\.[su]32 )%r\d,"
        before, after = (re.findall(own, each) for each in (text, probed_text))
        assert sorted(before) == sorted(after)
        return any(a != b and b.startswith("ld") for a, b in zip(before, after, strict=True))

    assert sum(map(moves, range(0, 12, 2))) >= 3
