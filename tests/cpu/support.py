"""Compile and launch kernels for the tests of the CPU executor."""

from functools import cache

import numpy as np
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from neutrino_lab.engine.cpu import Memory, Program

HEADER = ".version 8.4\n.target sm_90\n.address_size 64\n"


@cache
def compile_cuda(source, *options):
    """The PTX that NVRTC makes of `source`, whose file is called kernel.cu."""
    flags = [b"--gpu-architecture=compute_80", b"-lineinfo", b"-std=c++17"]
    flags += [option.encode() for option in options]
    if "#include" in source:
        flags += [f"-I{find_nvidia_header_directory(name)}".encode() for name in ("cudart", "nvcc")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.decode()
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.rstrip(b"\0").decode()


def compile_triton(kernel, types, constants, **options):
    """Compile for sm_80, with every argument a multiple of 16."""
    import triton

    names = [name for name in kernel.arg_names if name not in constants]
    signature = dict(zip(names, types.split(), strict=True)) | dict.fromkeys(constants, "constexpr")
    aligned = {(position,): [["tt.divisibility", 16]] for position in range(len(names))}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
    return triton.compile(source, target=target, options=options)


def cuda(parameters, body, preamble="", options=()):
    """A kernel whose `body` starts on line 3 if there is no preamble, with its index in `t`."""
    source = f"""{preamble} extern "C" __global__ void k({parameters}) {{
        const int t = blockIdx.x * blockDim.x + threadIdx.x;
        {body}
    }}"""
    return Program(compile_cuda(source, *options), "k")


def launch(program, grid, block, *args, **options):
    """Map the arrays among `args`, pass Python's integers as int, and return the duration."""
    memory, raw = Memory(), []
    for number, arg in enumerate(args):
        if isinstance(arg, np.ndarray):
            arg = np.uint64(memory.map(arg, f"argument {number}"))
        raw.append((np.int32(arg) if isinstance(arg, int) else arg).tobytes())
    grid, block = ((*np.atleast_1d(extent).tolist(), 1, 1)[:3] for extent in (grid, block))
    return program.run(memory, grid, block, raw, **options)


def ptx_kernel(body, preamble=""):
    """A kernel of one pointer. `body` starts with %t = %tid.x and %out = that pointer + 4 %t."""
    return Program(
        f"""{HEADER}{preamble}
        .entry k(.param .u64 pointer) {{
            .reg .b32 %t, %r<10>; .reg .b64 %base, %out, %rd<10>; .reg .pred %p<10>;
            mov.u32 %t, %tid.x;
            ld.param.u64 %base, [pointer];
            mad.wide.u32 %out, %t, 4, %base;
            {body}
        }}""",
        "k",
    )


def per_thread(body, threads=32, preamble=""):
    """What each thread of one block leaves in %r0."""
    out = np.zeros(threads, np.uint32)
    launch(ptx_kernel(f"{body}\nst.global.u32 [%out], %r0;", preamble), 1, threads, out)
    return out.tolist()


def evaluate(code, result_dtype, *operands):
    """Run `code`, which sets `d` from `a`, `b`, `c` and `e`, once for each element."""
    result = np.zeros(len(operands[0]), result_dtype)
    arrays = dict(zip("dabce", (result, *operands), strict=False))
    declarations, loads = "", ""
    for name, array in arrays.items():
        size = array.itemsize
        declarations += f".reg .b{max(8 * size, 16)} {name}; .reg .b64 at_{name};\n"
        loads += f"""ld.param.u64 at_{name}, [p_{name}];
            mad.wide.u32 at_{name}, i, {size}, at_{name};
            ld.global.b{8 * size} {name}, [at_{name}];\n"""
    ptx = f"""{HEADER}.entry k({", ".join(f".param .u64 p_{name}" for name in arrays)}) {{
        .reg .b32 i; .reg .pred p, q; {declarations}
        mov.u32 i, %ctaid.x;
        {loads} {code};
        st.global.b{8 * result.itemsize} [at_d], d;
    }}"""
    launch(Program(ptx, "k"), len(result), 1, *map(np.ascontiguousarray, arrays.values()))
    return result
