"""The C headers that kernels include by habit. NVRTC has their functions, but not the files."""

_LIMITS = "::cuda::std::numeric_limits"


def _defining(macros: dict[str, str]) -> str:
    lines = (f"#ifndef {name}\n#define {name} {text}\n#endif\n" for name, text in macros.items())
    return "#include <cuda/std/limits>\n" + "".join(lines)


_TEXTS = {
    **dict.fromkeys(("assert", "stddef", "stdio", "stdlib", "string"), ""),
    **{name: f"#include <cuda/std/c{name}>\n" for name in ("limits", "stdint")},
    "float": _defining(
        {
            f"{prefix}_{limit.upper()}": f"{_LIMITS}<{kind}>::{limit}()"
            for prefix, kind in (("FLT", "float"), ("DBL", "double"))
            for limit in ("min", "max", "epsilon")
        }
    ),
    "math": _defining(
        {
            "INFINITY": f"{_LIMITS}<float>::infinity()",
            "NAN": f"{_LIMITS}<float>::quiet_NaN()",
            "M_PI": "3.14159265358979323846",
        }
    ),
}
HEADERS = {
    spelling.encode(): text.encode()
    for name, text in _TEXTS.items()
    for spelling in (f"{name}.h", f"c{name}")
}
