"""Turn an argument that is passed by value into its bytes."""

import ctypes
import numbers
from typing import Any

import numpy as np

from neutrino_lab.engine.kernel.parameters import Parameter
from neutrino_lab.errors import KernelError


def pack(parameter: Parameter, value: Any) -> bytes:
    if value is None and parameter.is_pointer is not False:
        return bytes(8)
    if parameter.is_pointer:
        raise _mismatch(parameter, "an array", value)
    if parameter.is_packed:
        return _record(parameter, value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.bool_):
        value = bool(value)
    if "float" in (parameter.dtype or ""):
        return _real(parameter, value)
    if isinstance(value, numbers.Integral):
        return _integer(parameter, int(value))
    if parameter.dtype:
        raise _mismatch(parameter, "an integer", value)
    if isinstance(value, np.floating) and value.nbytes == parameter.nbytes:
        return value.tobytes()
    raise _mismatch(parameter, f"an integer or a NumPy scalar of {parameter.nbytes} bytes", value)


def _record(parameter: Parameter, value: object) -> bytes:
    if isinstance(value, bytes | ctypes.Structure):
        if len(raw := bytes(value)) == parameter.nbytes:
            return raw
        value = raw
    elif isinstance(value, np.ndarray | np.generic):
        fits = parameter.accepts(str(value.dtype)) and not value.dtype.hasobject
        if fits and value.nbytes == parameter.nbytes:
            return value.tobytes()
    form = f"{parameter.dtype} array" if parameter.dtype else "NumPy record or a ctypes.Structure"
    raise _mismatch(parameter, f"a {form} of {parameter.nbytes} bytes", value)


def _real(parameter: Parameter, value: object) -> bytes:
    if not isinstance(value, numbers.Real):
        raise _mismatch(parameter, "a real number", value)
    is_bfloat = parameter.dtype == "bfloat16"
    try:
        with np.errstate(over="raise"):
            number = np.array(value, "float32" if is_bfloat else parameter.dtype)
    except (FloatingPointError, OverflowError):
        raise KernelError(
            f"The {parameter} is too large for {parameter.dtype}. Pass a smaller number, or inf."
        ) from None
    if not is_bfloat:
        return number.tobytes()
    # The upper half of a float32, rounded to the nearest even.
    bits = int(number.view(np.uint32))
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 & 0xFFFF).to_bytes(2, "little")


def _integer(parameter: Parameter, value: int) -> bytes:
    count = 1 << 8 * parameter.nbytes
    ranges = {"i": range(-count // 2, count // 2), "u": range(count), "b": range(2)}
    allowed = ranges[parameter.dtype[0]] if parameter.dtype else range(-count // 2, count)
    if value not in allowed:
        raise KernelError(
            f"The {parameter} must be from {allowed[0]} to {allowed[-1]}, but is {value}."
        )
    return (value % count).to_bytes(parameter.nbytes, "little")


def _mismatch(parameter: Parameter, needs: str, value: object) -> KernelError:
    given = type(value).__name__
    if isinstance(value, np.ndarray | np.generic):
        given = f"{value.nbytes} bytes of {value.dtype}" if parameter.is_packed else given
    elif isinstance(value, bytes):
        given = f"{len(value)} bytes"
    return KernelError(f"The {parameter} needs {needs}, but got {given}.")
