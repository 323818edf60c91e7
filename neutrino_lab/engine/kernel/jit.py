"""Compile a Triton kernel for one call, as Triton would but with no GPU or PyTorch."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neutrino_lab.engine.image import Image
from neutrino_lab.engine.kernel.arguments import DeviceArray, as_array
from neutrino_lab.engine.kernel.compiled import Compiled
from neutrino_lab.engine.kernel.parameters import Parameter
from neutrino_lab.errors import KernelError

_TYPES = {
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    **{"bool": "u1", "bfloat16": "bf16", "float8_e5m2": "fp8e5", "float8_e4m3fn": "fp8e4nv"},
}
_DTYPES = {kind: dtype for dtype, kind in _TYPES.items()}
_OPTIONS = ("num_warps", "num_stages", "maxnreg", "enable_fp_fusion", "debug")
_ALIGNMENT = 16


@dataclass(frozen=True)
class Call:
    compiled: Compiled
    values: list[object]
    threads: int
    shared_bytes: int


def is_triton(source: object) -> bool:
    return type(source).__module__.startswith("triton.")


class Jit:
    def __init__(self, function: Any) -> None:
        import triton

        if not isinstance(function, triton.JITFunction):
            raise KernelError(
                f"A Triton {type(function).__name__} chooses its own settings. Pass the "
                "@triton.jit function inside it (its .fn), and give them at the call."
            )
        self._function = function
        self.name: str = function.__name__
        self._variants: dict[str, tuple[Compiled, Any]] = {}

    def bind(self, args: Sequence[object], keywords: Mapping[str, object]) -> dict[str, Any]:
        """Every argument by name, with arrays resolved, then the options."""
        names = self._function.arg_names
        options = {k: v for k, v in keywords.items() if k in _OPTIONS and k not in names}
        signature = inspect.signature(self._function.fn)
        try:
            bound = signature.bind(*args, **{k: v for k, v in keywords.items() if k not in options})
        except TypeError as error:
            raise KernelError(f"{self.name}({', '.join(names)}): {error}.") from None
        bound.apply_defaults()
        return {**bound.arguments, **options}

    def compile(
        self, bound: Mapping[str, Any], capability_for: Callable[[list[DeviceArray]], int]
    ) -> Call:
        types: dict[str, str] = {}
        constants, aligned, parameters, values = {}, {}, [], []
        for index, param in enumerate(self._function.params):
            name, value = param.name, bound[param.name]
            array = None if param.is_constexpr else as_array(value, Parameter(f"'{name}'", 8, True))
            is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
            is_one = is_integer and value == 1 and not param.do_not_specialize
            if param.is_constexpr or value is None or is_one:
                types[name], constants[name] = (
                    "constexpr",
                    value.item() if isinstance(value, np.generic) else value,
                )
                continue
            types[name] = _type(name, value, array, param.annotation_type)
            # A host array is copied to an aligned buffer, unless it overlaps another.
            low_bits = (
                value
                if array is None
                else array.address
                if isinstance(array, DeviceArray)
                else array.ctypes.data
            )
            may_assume = not (param.do_not_specialize or param.do_not_specialize_on_alignment)
            if may_assume and (is_integer or array is not None) and low_bits % _ALIGNMENT == 0:
                aligned[index,] = [["tt.divisibility", _ALIGNMENT]]
            dtype = _DTYPES[types[name].lstrip("*")]
            nbytes = (
                8 if array is not None else 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
            )
            parameters.append(Parameter(f"'{name}'", nbytes, array is not None, dtype))
            values.append(value if array is None else array)

        capability = capability_for([each for each in values if isinstance(each, DeviceArray)])
        options = {name: value for name, value in bound.items() if name not in types}
        key = repr((self._function.cache_key, types, constants, aligned, options, capability))
        if key not in self._variants:
            kernel = self._build(types, constants, aligned, options, capability)
            image = Image(kernel.asm["ptx"])
            # Triton appends pointers to scratch memory.
            unused = len(image.module.functions[kernel.name].params) - len(parameters)
            parameters += [Parameter("scratch", 8, True)] * unused
            flags = () if options.get("enable_fp_fusion", True) else ("--fmad=false",)
            self._variants[key] = Compiled(image, kernel.name, parameters, flags), kernel.metadata
        compiled, metadata = self._variants[key]
        values += [None] * (len(compiled.parameters) - len(values))
        return Call(compiled, values, 32 * metadata.num_warps, metadata.shared)

    def _build(
        self, types: Any, constants: Any, aligned: Any, options: Any, capability: int
    ) -> Any:
        import triton
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource

        source = ASTSource(self._function, types, constants, aligned)
        try:
            kernel = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        except (triton.TritonError, AssertionError, RuntimeError) as error:
            cause = f"\n{error.__cause__}" if error.__cause__ else ""
            raise KernelError(f"{self.name} does not compile: {error}{cause}") from None
        if kernel.metadata.global_scratch_size:
            raise KernelError(
                f"{self.name} needs scratch memory from Triton's allocator. Launch it with Triton."
            )
        return kernel


def _type(name: str, value: object, array: Any, annotation: str) -> str:
    if array is not None and str(array.dtype) in _TYPES:
        return f"*{_TYPES[str(array.dtype)]}"
    if array is None and isinstance(value, numbers.Real | np.bool_):
        if annotation in _DTYPES:
            return annotation
        if isinstance(value, bool | np.bool_):
            return "u1"
        if isinstance(value, numbers.Integral):
            number = int(value)
            return "i32" if -(1 << 31) <= number < 1 << 31 else "i64" if number < 1 << 63 else "u64"
        return "fp32"
    given = type(value).__name__ if array is None else f"an array of {array.dtype}"
    raise KernelError(f"The argument '{name}' needs a number or a numeric array, but got {given}.")
