"""`Kernel`: a kernel from source, on a GPU or on the CPU executor."""

import numbers
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.kernel import on_cpu, on_gpu
from neutrino_lab.engine.kernel.arguments import Arguments
from neutrino_lab.engine.kernel.compiled import Compiled, Text
from neutrino_lab.engine.kernel.jit import Jit, is_triton
from neutrino_lab.errors import KernelError
from neutrino_lab.trace.metadata import Dim3

Backend = Literal["gpu", "cpu"]
_RUNNERS = {"gpu": on_gpu, "cpu": on_cpu}
_LARGEST_GRID, _LARGEST_BLOCK, _MOST_THREADS = ((1 << 31) - 1, 65535, 65535), (1024, 1024, 64), 1024


class Kernel:
    """A kernel in CUDA C++, PTX or Triton.

    Launch it as `kernel[grid, block](*args)` or `kernel[grid, block, shared_bytes](*args)`, and a
    Triton kernel as `kernel[grid](*args, **constexprs)`. NumPy arrays are copied in and out, and
    device arrays pass through. The call returns when the kernel has finished.

    Parameters
    ----------
    source
        CUDA C++, PTX, or a `@triton.jit` function.
    name
        The kernel, such as `"scale"` or `"tile<16>"`. It can be left out if there is only one.
    backend
        `"gpu"` or `"cpu"`. The default is `NEUTRINO_BACKEND`, or else the GPU if there is one.
    filename
        What errors and `Launch.sites` call the source.
    options
        Further options for NVRTC, such as `"--use_fast_math"`.
    """

    def __init__(
        self,
        source: Any,
        name: str | None = None,
        *,
        backend: Backend | None = None,
        filename: str | None = None,
        options: Sequence[str] = (),
    ) -> None:
        self.backend = _choose(backend)
        self._runner = _RUNNERS[self.backend]
        self._compiled: dict[int, Compiled] = {}
        self._source = Jit(source) if is_triton(source) else _text(source, filename, options)
        self._name = name
        if isinstance(self._source, Text):
            self._compile(self._source, self._runner.capability([]))

    @property
    def name(self) -> str:
        if isinstance(self._source, Jit):
            return self._source.name
        return self._name or next(iter(self._source.names(self._runner.capability([]))))

    @property
    def ptx(self) -> str:
        if isinstance(self._source, Jit):
            raise KernelError("A Triton kernel has PTX for each call. See trace[0].code.assembly.")
        return next(iter(self._compiled.values())).image.ptx

    def __repr__(self) -> str:
        place = "the GPU" if self.backend == "gpu" else "the CPU executor"
        return f"<Kernel {self.name}, on {place}>"

    def __getitem__(self, shape: Any) -> Callable[..., None]:
        if isinstance(self._source, Jit):
            return partial(self._launch_triton, self._source, shape)
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            raise KernelError(self._usage())
        grid, block, shared_bytes = (*shape, 0)[:3]
        grid, block = _extent("grid", grid, _LARGEST_GRID), _extent("block", block, _LARGEST_BLOCK)
        if (threads := block[0] * block[1] * block[2]) > _MOST_THREADS:
            raise KernelError(
                f"The block {block} has {threads} threads. Use at most {_MOST_THREADS}."
            )
        if not isinstance(shared_bytes, numbers.Integral) or int(shared_bytes) < 0:
            raise KernelError(f"shared_bytes must be a count of bytes, but is {shared_bytes!r}.")
        return partial(self._launch, self._source, grid, block, int(shared_bytes))

    def __call__(self, *args: object, **keywords: object) -> None:
        raise KernelError(self._usage())

    def _usage(self) -> str:
        shape = "grid" if isinstance(self._source, Jit) else "grid, block"
        return f"Give the launch's shape first: {self.name}[{shape}](...)."

    def _compile(self, text: Text, capability: int) -> Compiled:
        if capability not in self._compiled:
            self._compiled[capability] = text.compile(self._name, capability)
        return self._compiled[capability]

    def _launch(
        self,
        text: Text,
        grid: Dim3,
        block: Dim3,
        shared_bytes: int,
        /,
        *args: object,
        **keywords: object,
    ) -> None:
        if keywords:
            raise KernelError(f"Pass '{min(keywords)}' and the other arguments by position.")
        parameters = next(iter(self._compiled.values())).parameters
        arguments = Arguments(self.name, parameters, args, strided=False)
        capability = self._runner.capability([array for _, array in arguments.device_arrays])
        self._runner.launch(self._compile(text, capability), grid, block, shared_bytes, arguments)
        arguments.write_back()

    def _launch_triton(self, jit: Jit, grid: Any, /, *args: object, **keywords: object) -> None:
        bound = jit.bind(args, keywords)
        grid = _extent("grid", grid(bound) if callable(grid) else grid, _LARGEST_GRID)
        call = jit.compile(bound, self._runner.capability)
        arguments = Arguments(self.name, call.compiled.parameters, call.values, strided=True)
        self._runner.launch(call.compiled, grid, (call.threads, 1, 1), call.shared_bytes, arguments)
        arguments.write_back()


def kernels(
    source: str,
    *,
    backend: Backend | None = None,
    filename: str | None = None,
    options: Sequence[str] = (),
) -> dict[str, Kernel]:
    """Every kernel of a source, by name. They share its `__device__` variables."""
    text, backend = _text(source, filename, options), _choose(backend)
    names = text.names(_RUNNERS[backend].capability([]))
    if not names:
        raise KernelError("The source has no kernel. Mark one as __global__, or instantiate it.")
    return {name: Kernel(text, name, backend=backend) for name in names}


def _text(source: object, filename: str | None, options: Sequence[str]) -> Text:
    if isinstance(source, Text):
        return source
    if not isinstance(source, str):
        raise KernelError(
            "The source must be CUDA C++ or PTX as a str, or a @triton.jit function, and not "
            f"{type(source).__name__}. For a file, pass its text."
        )
    flags = (options,) if isinstance(options, str) else tuple(options)
    return Text(source.removeprefix("\ufeff").replace("\r\n", "\n"), filename or "kernel.cu", flags)


def _choose(backend: str | None) -> Backend:
    backend = backend or os.environ.get("NEUTRINO_BACKEND") or None
    if backend not in (None, "gpu", "cpu"):
        raise KernelError(f"The backend must be 'gpu' or 'cpu', and not {backend!r}.")
    if backend == "cpu":
        return "cpu"
    try:
        drivers.connect()
    except drivers.NoGpu:
        if backend == "gpu":
            raise
        return "cpu"
    return "gpu"


def _extent(name: str, extent: Any, limits: Dim3) -> Dim3:
    sizes = tuple(extent) if isinstance(extent, tuple | list) else (extent,)
    if not 1 <= len(sizes) <= 3 or not all(
        isinstance(size, numbers.Integral) and 1 <= int(size) <= limit
        for size, limit in zip(sizes, limits, strict=False)
    ):
        raise KernelError(
            f"The {name} must be one to three integers from 1 up to {limits}, but is {extent!r}."
        )
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    return x, y, z
