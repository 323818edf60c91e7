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

    `is_pointer` is None for a 64-bit parameter of PTX, which can be either.
    """

    name: str
    nbytes: int
    is_pointer: bool | None
    dtype: str | None = None
    declared: str = ""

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
        parameters.append(
            Parameter(f"'{param.name.text}'", param.nbytes, is_pointer, dtype, declared)
        )
    return parameters


def from_cuda(
    params: Sequence[Variable], signature: str, name: str, source: str
) -> list[Parameter]:
    """`signature` is a demangled one. Only the source has the names of the parameters."""
    types = _split(_last_parentheses(signature))
    declaration = re.search(
        rf"__global__[^;{{}}]*?\b{re.escape(name.partition('<')[0].split('::')[-1])}\s*(\([^;{{}}]*)",
        re.sub(r"//[^\n]*|/\*.*?\*/", "", source, flags=re.DOTALL),
    )
    pieces = _split(_last_parentheses(declaration[1])) if declaration else []
    names = [re.search(r"[\s*&](\w+)\s*(?:\[.*\]|=.*)?$", piece) for piece in pieces]
    parameters = []
    for index, (param, declared) in enumerate(zip(params, types, strict=False)):
        found = names[index] if len(names) == len(params) else None
        element = re.sub(r"\b(const|volatile|restrict)\b", "", declared).strip()
        is_pointer = element.endswith("*")
        element = element.removesuffix("*").strip()
        if is_pointer and (vector := _VECTOR.fullmatch(element)):
            base = {"longlong": "long long"}.get(vector[2], vector[2])
            element = f"unsigned {base}" if vector[1] else base.replace("char", "signed char")
        dtype = _DTYPES.get(element) if is_pointer or not element.endswith("2") else None
        label = f"'{found[1]}'" if found else str(index + 1)
        parameters.append(Parameter(label, param.nbytes, is_pointer, dtype, declared))
    return parameters


def base_name(signature: str) -> str:
    """`ns::f<3>` of `void ns::f<3>(float*)`."""
    if signature.endswith(")"):
        signature = signature[: -len(_last_parentheses(signature)) - 2]
    return signature.removeprefix("void ")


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
