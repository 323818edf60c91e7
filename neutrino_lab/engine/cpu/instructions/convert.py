"""Conversion between types."""

import numpy as np

from neutrino_lab.engine.cpu.code import Action
from neutrino_lab.engine.cpu.faults import UnsupportedError
from neutrino_lab.engine.cpu.instructions.floating import clamping, number_reader
from neutrino_lab.engine.cpu.instructions.integer import clamp
from neutrino_lab.engine.cpu.rounding import (
    FORMATS,
    MODES,
    TO_INTEGER,
    encode,
    flush_subnormals,
    redirect,
    sum_to_odd,
    two_sum,
)
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.values import DTYPES, INTEGERS, Array, Elementwise, pack, unpack

_INTEGER_MODES = {f"{mode}i": TO_INTEGER[mode] for mode in MODES}


def _convert(site: Site) -> Action:
    result, source = site.two_types()
    if "pred" in site.types:
        raise UnsupportedError
    convert = _conversion(site, result.removesuffix("x2"), source.removesuffix("x2"))
    if source.endswith("x2"):
        half = DTYPES[source.removesuffix("x2")]
        return site.compute(lambda pair: pack(*convert(unpack(pair, half)).T), result, source)
    if result.endswith("x2"):
        return site.compute(
            lambda high, low: pack(convert(low), convert(high)), result, source, source
        )
    return site.compute(convert, result, source)


def _conversion(site: Site, result: str, source: str) -> Elementwise:
    if result in INTEGERS and source in INTEGERS:
        # The writer of the result truncates or extends.
        return (lambda value: clamp(value, result)) if site.flag("sat") else np.asarray
    flushes = site.flag("ftz")
    read = number_reader(source, flushes and source == "f32")
    to_whole = _INTEGER_MODES.get(site.option(_INTEGER_MODES), np.asarray)
    if result in INTEGERS:
        site.ignore("sat")
        return lambda value: _to_integer(to_whole(read(value)), result)

    mode, limit = site.option(TO_INTEGER, "rn"), clamping(site)
    largest = FORMATS[result].largest if site.flag("satfinite") else None

    def convert(value: Array) -> Array:
        is_integer = source in INTEGERS
        numbers = limit(_from_integer(value, result, mode) if is_integer else to_whole(read(value)))
        if largest:
            numbers = np.clip(numbers, -largest, largest)
        encoded = encode(numbers, result, mode)
        return flush_subnormals(encoded, result) if flushes and result == "f32" else encoded

    return convert


def _from_integer(value: Array, result: str, mode: str) -> Array:
    """A float64 that rounds to `result` as the integer itself would."""
    if value.itemsize < 8:
        return value.astype(np.float64)
    high, low = (value >> 32) * 2.0**32, (value & 0xFFFFFFFF).astype(np.float64)
    return redirect(*two_sum(high, low), mode) if result == "f64" else sum_to_odd(high, low)


def _to_integer(numbers: Array, result: str) -> Array:
    dtype, limits = DTYPES[result], np.iinfo(DTYPES[result])
    is_nan, too_large = np.isnan(numbers), numbers >= float(limits.max + 1)
    in_range = np.where(is_nan | too_large, 0, np.maximum(numbers, limits.min)).astype(dtype)
    converted = np.where(too_large, dtype.type(limits.max), in_range)
    if 8 not in (numbers.itemsize, dtype.itemsize):
        return converted
    # PTX turns NaN into the top bit alone, and not into zero, where either type has 64 bits.
    return np.where(is_nan, np.ones(1, dtype) << (limits.bits - 1), converted)


DECODERS: dict[str, Decoder] = {"cvt": _convert}
