"""Floating-point arithmetic."""

import numpy as np

from neutrino_lab.engine.cpu.arithmetic import operation
from neutrino_lab.engine.cpu.code import Action
from neutrino_lab.engine.cpu.rounding import (
    FLOAT_TYPES,
    MODES,
    encode,
    flush_subnormals,
    numbers_of,
    rectify,
    saturate,
)
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.values import Array, Elementwise, per_element


def number_reader(ptx_type: str, flushes: bool) -> Elementwise:
    """The function from register values to numbers, with or without `.ftz`."""
    if flushes:
        return lambda value: flush_subnormals(numbers_of(value, ptx_type), ptx_type)
    return lambda value: numbers_of(value, ptx_type)


def clamping(site: Site) -> Elementwise:
    """What `.sat` or `.relu` does to a result."""
    return saturate if site.flag("sat") else rectify if site.flag("relu") else np.asarray


def _element_type(site: Site) -> str:
    return site.type_among(FLOAT_TYPES).removesuffix("x2")


def _on_numbers(site: Site, function: Elementwise, arity: int, mode: str = "rn") -> Action:
    element, flushes, clamp = _element_type(site), site.flag("ftz"), clamping(site)
    read = number_reader(element, flushes)

    def compute(*values: Array) -> Array:
        result = encode(clamp(function(*map(read, values))), element, mode)
        return encode(read(result), element) if flushes else result

    return site.compute(per_element(compute, site.type), site.type, *[site.type] * arity)


def _rounded(name: str, arity: int) -> Decoder:
    def decode(site: Site) -> Action:
        site.ignore("approx", "full")
        mode = site.option(MODES, "rn")
        return _on_numbers(site, operation(name, _element_type(site), mode), arity, mode)

    return decode


def _approximate(function: Elementwise) -> Decoder:
    def decode(site: Site) -> Action:
        site.ignore("approx")
        return _on_numbers(site, lambda x: function(x.astype(np.float64)), 1)

    return decode


def _exact(function: Elementwise, arity: int) -> Decoder:
    return lambda site: _on_numbers(site, function, arity)


def _extremum(site: Site) -> Action:
    is_min = site.opcode == "min"
    choices = (np.maximum, np.minimum) if site.flag("NaN") else (np.fmax, np.fmin)

    def extremum(a: Array, b: Array) -> Array:
        # -0 is less than +0 here, which NumPy leaves open.
        of_equals = np.where(np.signbit(a) == is_min, a, b)
        return np.where(a == b, of_equals, choices[is_min](a + 0, b + 0))

    return _on_numbers(site, extremum, 2)


def _test(site: Site) -> Action:
    ptx_type = site.type_among(("f32", "f64"))

    def is_subnormal(x: Array) -> Array:
        is_tiny: Array = np.abs(x) < np.finfo(x.dtype).smallest_normal
        return is_tiny & x.astype(np.bool_)

    tests: dict[str, Elementwise] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda x: ~np.isnan(x),
        "notanumber": np.isnan,
        "normal": lambda x: np.isfinite(x) & ~is_subnormal(x),
        "subnormal": is_subnormal,
    }
    return site.compute(tests[site.choice(tests)], "pred", ptx_type)


DECODERS: dict[str, Decoder] = {
    **{name: _rounded(name, 2) for name in ("add", "sub", "mul", "div")},
    **{name: _rounded(name, 1) for name in ("rcp", "sqrt")},
    **dict.fromkeys(("fma", "mad"), _rounded("fma", 3)),
    **dict.fromkeys(("min", "max"), _extremum),
    "abs": _exact(np.abs, 1),
    "neg": _exact(np.negative, 1),
    "copysign": _exact(lambda sign, magnitude: np.copysign(magnitude, sign), 2),
    "rsqrt": _approximate(lambda x: 1 / np.sqrt(x)),
    "sin": _approximate(np.sin),
    "cos": _approximate(np.cos),
    "lg2": _approximate(np.log2),
    "ex2": _approximate(np.exp2),
    "tanh": _approximate(np.tanh),
    "testp": _test,
}
