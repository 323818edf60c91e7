"""`Kernel`: a kernel from source, on a GPU or on the CPU executor."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from neutrino_lab.engine.cpu import Shape
from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.kernel import on_cpu, on_gpu
from neutrino_lab.engine.kernel.arguments import Arguments
from neutrino_lab.engine.kernel.compiled import NO_KERNEL, Compiled, Text
from neutrino_lab.engine.kernel.jit import Jit, is_triton
from neutrino_lab.errors import KernelError

Backend = Literal["gpu", "cpu"]
_RUNNERS = {"gpu": on_gpu, "cpu": on_cpu}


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
        if not isinstance(name, str | None):
            raise KernelError(f"The kernel's name must be a str, and not {name!r}.")
        self.backend = _choose(backend)
        self._runner = _RUNNERS[self.backend]
        self._compiled: dict[int, Compiled] = {}
        self._source: Jit | Text
        if is_triton(source):
            if filename or options:
                raise KernelError("A Triton kernel takes its options at the call. Leave them out.")
            self._source = Jit(source)
            self.name = self._source.name
        else:
            capability = self._runner.capability([])
            self._source = _text(source, filename, options)
            self.name = self._source.resolve(name, capability)
            self._compile(self._source, capability)

    @property
    def ptx(self) -> str:
        if isinstance(self._source, Jit):
            raise KernelError("A Triton kernel has PTX for each call. See trace[0].code.assembly.")
        return next(iter(self._compiled.values())).image.ptx

    def __repr__(self) -> str:
        return f"<Kernel {self.name}, on {self._runner.PLACE}>"

    def __getitem__(self, shape: Any) -> Callable[..., None]:
        if isinstance(self._source, Jit):
            return partial(self._launch_triton, self._source, shape)
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            raise KernelError(self._usage())
        return partial(self._launch, self._source, Shape.checked(*shape))

    def __call__(self, *args: object, **keywords: object) -> None:
        raise KernelError(self._usage())

    def _usage(self) -> str:
        shape = "grid" if isinstance(self._source, Jit) else "grid, block"
        return f"Give the launch's shape first: {self.name}[{shape}](...)."

    def _compile(self, text: Text, capability: int) -> Compiled:
        if capability not in self._compiled:
            self._compiled[capability] = text.compile(self.name, capability)
        return self._compiled[capability]

    def _launch(self, text: Text, shape: Shape, /, *args: object, **keywords: object) -> None:
        if keywords:
            raise KernelError(f"Pass '{min(keywords)}' and the other arguments by position.")
        parameters = next(iter(self._compiled.values())).parameters
        arguments = Arguments(self.name, parameters, args, strided=False)
        self._run(self._compile(text, self._capability(arguments)), shape, arguments)

    def _launch_triton(self, jit: Jit, grid: Any, /, *args: object, **keywords: object) -> None:
        call = jit.bind(args, keywords)
        grid = grid(call.values) if callable(grid) else grid
        # Triton launches nothing for an empty grid, which is what an empty array gives.
        if isinstance(grid, tuple | list) and 0 in grid:
            return
        variant = jit.compile(call, self._capability(call.arguments))
        shape = Shape.checked(grid, variant.threads, variant.shared_bytes)
        call.arguments.pad(len(variant.compiled.parameters))
        self._run(variant.compiled, shape, call.arguments)

    def _capability(self, arguments: Arguments) -> int:
        return int(self._runner.capability([array for _, array in arguments.device_arrays]))

    def _run(self, compiled: Compiled, shape: Shape, arguments: Arguments) -> None:
        self._runner.launch(compiled, shape, arguments)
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
        raise KernelError(NO_KERNEL)
    return {name: Kernel(text, name, backend=backend) for name in names}


def _text(source: object, filename: str | None, options: Sequence[str]) -> Text:
    if isinstance(source, Text):
        return source
    if not isinstance(source, str):
        raise KernelError(
            "The source must be CUDA C++ or PTX as a str, or a @triton.jit function, and not "
            f"{type(source).__name__}. For a file, pass its text."
        )
    flags = (options,) if isinstance(options, str) else tuple(map(str, options))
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
