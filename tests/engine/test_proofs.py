"""Kernels whose addresses look uniform or patterned, and are not."""

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.support import PTX_HEADER, by_thread, probed


def stores(backend, body):
    """Each thread's offsets after a first store to the buffer's start, and the words written."""
    source = f"""{PTX_HEADER}.visible .entry k(.param .u64 buffer) {{
        .reg .b32 %tid32, %index, %turn; .reg .b64 %start, %far, %part, %at; .reg .pred %p;
        ld.param.u64 %start, [buffer];
        mov.u32 %tid32, %tid.x;
        st.global.u32 [%start], 0;
        {body}
        ret;
    }}"""
    words = np.zeros(1024, np.int32)
    launch = probed(lab.Kernel(source, backend=backend)[1, 32], words)
    found = {thread: [at for _, at, _ in each[1:]] for thread, each in by_thread(launch).items()}
    return found, (4 * np.flatnonzero(words)).tolist()


@pytest.mark.parametrize(
    "product",
    [
        "mad.wide.s32 %part, %index, 4, %far;",
        "mad.wide.u32 %at, %index, 2, 512; shl.b64 %part, %at, 1;",
    ],
)
def test_a_term_that_is_added_to_a_scaled_index_counts(backend, product):
    found, written = stores(
        backend,
        f"""mov.u32 %index, %tid32; mov.u32 %turn, 0; mov.u64 %far, 1024;
        again: {{
            .reg .b64 %sum;
            {product}
            add.s64 %sum, %start, %part;
            st.global.u32 [%sum], 1;
        }}
        add.s32 %index, %index, 32; add.s32 %turn, %turn, 1;
        setp.lt.s32 %p, %turn, 2;
        @%p bra again;""",
    )
    assert written == list(range(1024, 1280, 4))
    assert found == {thread: [1024 + 4 * thread, 1152 + 4 * thread] for thread in range(32)}


def test_an_address_that_only_some_lanes_computed_comes_from_those(backend):
    found, written = stores(
        backend,
        """setp.eq.u32 %p, %tid32, 5;
        @!%p bra joined;
        add.s64 %at, %start, 64;
        joined: @%p st.global.u32 [%at], 1;""",
    )
    assert written == [64]
    assert found == {thread: [64] * (thread == 5) for thread in range(32)}
