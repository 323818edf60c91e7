"""The constants, warps, stages and files of the Triton kernel that a stack is launching."""

from collections.abc import Mapping
from types import FrameType
from typing import Any, NamedTuple

from neutrino_lab.engine.origins import frames
from neutrino_lab.engine.origins.staging import Settings
from neutrino_lab.engine.origins.triton_files import present_paths

#: The variable that holds the compiled kernel, by module and function.
_KERNELS = {("triton.runtime.jit", "run"): "kernel", ("triton.compiler.compiler", "runner"): "self"}
_INDUCTOR = "torch._inductor.runtime.triton_heuristics"
_DEEPEST = 24


class TritonLaunch(NamedTuple):
    settings: Settings
    present_paths: dict[str, str]


def of_stack(frame: FrameType | None, name: str) -> TritonLaunch:
    for _ in range(_DEEPEST):
        if frame is None:
            break
        module = frame.f_globals.get("__name__")
        if variable := _KERNELS.get((str(module), frame.f_code.co_name)):
            kernel = frames.variables(frame).get(variable)
            if getattr(kernel, "name", None) == name:
                return TritonLaunch(of_kernel(kernel), present_paths(kernel))
        elif module == _INDUCTOR and (config := _inductor_config(frames.variables(frame), name)):
            return TritonLaunch(_settings(config.kwargs, config), {})
        frame = frame.f_back
    return TritonLaunch((), {})


def of_kernel(kernel: Any) -> Settings:
    """Triton also compiles in the arguments that are None or 1."""
    constants = {
        kernel.src.fn.arg_names[index] + "".join(f"[{each}]" for each in inner): value
        for (index, *inner), value in sorted(getattr(kernel.src, "constants", {}).items())
    }
    return _settings(constants, kernel.metadata)


def _inductor_config(variables: Mapping[str, Any], name: str) -> Any:
    tuner = variables.get("self")
    if getattr(tuner, "inductor_meta", {}).get("kernel_name") != name:
        return None
    launchers = [variables["launcher"]] if "launcher" in variables else variables["self"].launchers
    return launchers[0].config if len(launchers) == 1 else None


def _settings(constants: Mapping[str, Any], options: Any) -> Settings:
    named = {**constants, "num_warps": options.num_warps, "num_stages": options.num_stages}
    if getattr(options, "num_ctas", 1) > 1:
        named["num_ctas"] = options.num_ctas
    return tuple((name, _text(value)) for name, value in named.items())


def _text(value: Any) -> str:
    plain = value.value if type(value).__name__ == "constexpr" else value
    return str(getattr(plain, "__name__", plain))
