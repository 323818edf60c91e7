"""Compile a Triton kernel for one call, as Triton would but with no GPU or PyTorch."""

import inspect
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neutrino_lab.engine.image import Image
from neutrino_lab.engine.kernel.arguments import ALIGNMENT, Arguments, DeviceArray, as_array
from neutrino_lab.engine.kernel.compiled import Compiled
from neutrino_lab.engine.kernel.parameters import Parameter
from neutrino_lab.engine.origins.triton_files import present_paths
from neutrino_lab.engine.origins.triton_settings import of_kernel
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.errors import KernelError

_TYPES = {
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    **{"bool": "u1", "bfloat16": "bf16", "float8_e5m2": "fp8e5", "float8_e4m3fn": "fp8e4nv"},
}
_DTYPES = {kind: dtype for dtype, kind in _TYPES.items()}
_NOT_DIVISIBLE = ("u1", "bf16", "fp16", "fp32", "fp64")
_OPTIONS = ("num_warps", "num_stages", "maxnreg", "enable_fp_fusion", "debug")


@dataclass(frozen=True)
class Call:
    """`values` has every argument and option by name. `arguments` are those that are passed."""

    values: dict[str, Any]
    types: dict[str, str]
    constants: dict[str, Any]
    parameters: list[Parameter]
    arguments: Arguments


@dataclass(frozen=True)
class Variant:
    compiled: Compiled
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
        self._variants: dict[str, Variant] = {}

    def bind(self, args: Sequence[object], keywords: Mapping[str, object]) -> Call:
        values = self._by_name(args, keywords)
        types, constants, parameters, passed = {}, {}, [], []
        for param in self._function.params:
            name, value = param.name, values[param.name]
            if _is_constant(param, value):
                types[name] = "constexpr"
                constants[name] = value.item() if isinstance(value, np.generic) else value
                continue
            array = as_array(value, f"argument '{name}'")
            passed.append(value if array is None else array)
            types[name] = _type(name, passed[-1], param.annotation_type)
            parameters.append(_parameter(name, types[name]))
        arguments = Arguments(self.name, parameters, passed, strided=True)
        return Call(values, types, constants, parameters, arguments)

    def compile(self, call: Call, capability: int) -> Variant:
        options = {name: value for name, value in call.values.items() if name not in call.types}
        hints = self._hints(call)
        # A function's repr has only its name, and a cell may define that name again.
        constants = [getattr(value, "cache_key", value) for value in call.constants.values()]
        key = repr((self._function.cache_key, call.types, constants, hints, options, capability))
        if key not in self._variants:
            kernel = self._build(call, hints, options, capability)
            image = Image(kernel.asm["ptx"])
            image.present_paths = present_paths(kernel)
            # Triton appends pointers to scratch memory.
            unused = len(image.module.functions[kernel.name].params) - len(call.parameters)
            parameters = call.parameters + [Parameter("scratch", 8, True)] * unused
            flags = () if options.get("enable_fp_fusion", True) else ("--fmad=false",)
            compiled = Compiled(image, kernel.name, parameters, flags, of_kernel(kernel))
            threads = WARP_SIZE * kernel.metadata.num_warps
            self._variants[key] = Variant(compiled, threads, kernel.metadata.shared)
        return self._variants[key]

    def _by_name(self, args: Sequence[object], keywords: Mapping[str, object]) -> dict[str, Any]:
        names = self._function.arg_names
        options = {k: v for k, v in keywords.items() if k in _OPTIONS and k not in names}
        signature = inspect.signature(self._function.fn)
        try:
            bound = signature.bind(*args, **{k: v for k, v in keywords.items() if k not in options})
        except TypeError as error:
            raise KernelError(f"{self.name}({', '.join(names)}): {error}.") from None
        bound.apply_defaults()
        return {**bound.arguments, **options}

    def _hints(self, call: Call) -> dict[tuple[int], Any]:
        """Triton vectorises accesses where it knows that pointers and integers are aligned."""
        passed = [param for param in self._function.params if param.name not in call.constants]
        return {
            (param.num,): [["tt.divisibility", ALIGNMENT]]
            for param, is_aligned in zip(passed, call.arguments.aligned(), strict=True)
            if is_aligned
            and call.types[param.name] not in _NOT_DIVISIBLE
            and not (param.do_not_specialize or param.do_not_specialize_on_alignment)
        }

    def _build(self, call: Call, hints: Any, options: Any, capability: int) -> Any:
        import triton
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource

        source = ASTSource(self._function, call.types, call.constants, hints)
        try:
            kernel = triton.compile(source, GPUTarget("cuda", capability, WARP_SIZE), options)
        except (triton.TritonError, AssertionError, RuntimeError) as error:
            cause = f"\n{error.__cause__}" if error.__cause__ else ""
            raise KernelError(f"{self.name} does not compile: {error}{cause}") from None
        if kernel.metadata.global_scratch_size:
            raise KernelError(
                f"{self.name} needs scratch memory from Triton's allocator. Launch it with Triton."
            )
        return kernel


def _is_constant(param: Any, value: object) -> bool:
    """Triton also compiles in None and the integer 1."""
    is_one = isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) == 1
    return param.is_constexpr or value is None or (is_one and not param.do_not_specialize)


def _type(name: str, value: object, annotation: str) -> str:
    given = type(value).__name__
    if isinstance(value, np.ndarray | DeviceArray):
        if str(value.dtype) in _TYPES:
            return f"*{_TYPES[str(value.dtype)]}"
        given = f"an array of {value.dtype}"
    elif isinstance(value, numbers.Real | np.bool_):
        return annotation if annotation in _DTYPES else _number_type(value)
    raise KernelError(f"The argument '{name}' needs a number or a numeric array, but got {given}.")


def _number_type(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "u1"
    if not isinstance(value, numbers.Integral):
        return "fp32"
    if -(1 << 31) <= int(value) < 1 << 31:
        return "i32"
    return "i64" if int(value) < 1 << 63 else "u64"


def _parameter(name: str, kind: str) -> Parameter:
    dtype, is_pointer = _DTYPES[kind.lstrip("*")], kind.startswith("*")
    nbytes = 8 if is_pointer else np.dtype(dtype.replace("bfloat", "float")).itemsize
    return Parameter(f"'{name}'", nbytes, is_pointer, dtype)
