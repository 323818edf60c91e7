"""What a kernel expects for each argument."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from neutrino_lab.ptx_syntax import Variable

_DTYPES = {
    **{"bool": "bool", "float": "float32", "double": "float64", "signed char": "int8"},
    **{"__half": "float16", "__half2": "float16", "unsigned char": "uint8"},
    **{"__nv_bfloat16": "bfloat16", "__nv_bfloat162": "bfloat16"},
    **{
        f"{prefix}{name}": f"{prefix[:1]}int{bits}"
        for name, bits in (("short", 16), ("int", 32), ("long", 64), ("long long", 64))
        for prefix in ("", "unsigned ")
    },
}
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double)[1-4](?:_\d+a)?")


@dataclass(frozen=True)
class Parameter:
    """`dtype` is that of the value, or of the elements for a pointer. None allows any.

    `is_pointer` is None for a 64-bit parameter of PTX, which can be either. A struct,
    and a vector such as `float4`, `is_packed`.
    """

    name: str
    nbytes: int
    is_pointer: bool | None
    dtype: str | None = None
    declared: str = ""
    is_packed: bool = False

    def accepts(self, dtype: str) -> bool:
        """NumPy has no bfloat16 of its own, so its bits are accepted too."""
        return self.dtype in (None, dtype) or (self.dtype, dtype) == ("bfloat16", "uint16")

    def __str__(self) -> str:
        return f"argument {self.name}" + (f" ({self.declared})" if self.declared else "")


def from_ptx(params: Sequence[Variable]) -> list[Parameter]:
    """PTX does not say which integers are signed, nor what untyped bits hold."""
    parameters = []
    for param in params:
        is_float = param.type in ("f16", "f32", "f64") and not param.shape
        may_point = param.nbytes == 8 and not (is_float or param.shape)
        dtype = f"float{8 * param.nbytes}" if is_float else None
        declared = f".{param.type}" + "".join(f"[{extent}]" for extent in param.shape)
        is_pointer = param.is_pointer or (None if may_point else False)
        name, is_packed = f"'{param.name.text}'", bool(param.shape)
        parameters.append(Parameter(name, param.nbytes, is_pointer, dtype, declared, is_packed))
    return parameters


def from_cuda(
    params: Sequence[Variable], types: Sequence[str], kernel: str, source: str
) -> list[Parameter]:
    parameters = []
    for param, declared, name in zip(params, types, _names(kernel, types, source), strict=False):
        bare = re.sub(r"\b(const|volatile|restrict)\b", "", declared).strip()
        is_pointer = bare.endswith(("*", "&")) or "(*)" in bare
        element = re.sub(r"[*&]$|\(\*\) (\[\d+\])+$", "", bare).strip()
        # `__half` is a struct to the compiler, and a number to the user.
        is_packed = bool(param.shape) and element not in ("__half", "__nv_bfloat16")
        parameters.append(
            Parameter(name, param.nbytes, is_pointer, _dtype(element), declared, is_packed)
        )
    return parameters


def types_of(signature: str) -> list[str]:
    """The types of the parameters in a demangled signature."""
    return _split(_last_parentheses(signature))


def uncommented(source: str) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", "", source, flags=re.DOTALL)


def base_name(signature: str) -> str:
    """`ns::f<3>` of `void ns::f<3>(float*)`."""
    if signature.endswith(")"):
        signature = signature[: -len(_last_parentheses(signature)) - 2]
    return signature.removeprefix("void ")


def _dtype(element: str) -> str | None:
    """That of a number, or of each part of a vector."""
    if vector := _VECTOR.fullmatch(element):
        base = vector[2].replace("longlong", "long long")
        element = f"unsigned {base}" if vector[1] else base.replace("char", "signed char")
    return _DTYPES.get(element)


def _names(kernel: str, types: Sequence[str], source: str) -> list[str]:
    """Only the source has names. Of overloads, take the one that spells most of the types."""
    function = re.escape(base_name(kernel).partition("<")[0].split("::")[-1].strip())
    found = re.findall(rf"__global__[^;{{}}]*?\b{function}\s*(\([^;{{}}]*)", uncommented(source))

    def likeness(pieces: list[str]) -> int:
        return sum(len(_words(a) & _words(b)) for a, b in zip(pieces, types, strict=True))

    # Reversed, so that a definition wins over a prototype, which may lack names.
    fitting = [pieces for each in reversed(found) if len(pieces := types_of(each)) == len(types)]
    pieces = max(fitting, key=likeness, default=[""] * len(types))
    names = []
    for number, (piece, declared) in enumerate(zip(pieces, types, strict=True), 1):
        last = re.search(r"[\s*&](\w+)\)?\s*(?:\[.*\]|=.*)?$", piece)
        names.append(f"'{last[1]}'" if last and last[1] not in _words(declared) else str(number))
    return names


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _last_parentheses(text: str) -> str:
    end, depth = text.rfind(")"), 0
    for index in range(end, -1, -1):
        depth += (text[index] == ")") - (text[index] == "(")
        if depth == 0:
            return text[index + 1 : end]
    return ""


def _split(text: str) -> list[str]:
    pieces, depth = [""], 0
    for character in text:
        depth += (character in "(<[") - (character in ")>]")
        if character == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces if piece.strip()]
