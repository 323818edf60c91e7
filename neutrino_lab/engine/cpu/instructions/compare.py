"""Comparison and selection."""

import numpy as np

from neutrino_lab.engine.cpu.code import Action, Reader
from neutrino_lab.engine.cpu.instructions.floating import number_reader
from neutrino_lab.engine.cpu.rounding import FLOAT_TYPES, encode
from neutrino_lab.engine.cpu.site import Decoder, Site, assign
from neutrino_lab.engine.cpu.values import DTYPES, Array, Elementwise, pack, uniform, unpack
from neutrino_lab.engine.cpu.wave import Lanes

_RELATIONS: dict[str, Elementwise] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_FLOAT_RELATIONS: dict[str, Elementwise] = {
    **_RELATIONS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_CONNECTIVES: dict[str, Elementwise] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}


def _relation(site: Site, ptx_type: str) -> Elementwise:
    """For a pair such as f16x2, the function gives a column for each half."""
    if ptx_type not in FLOAT_TYPES:
        return _RELATIONS[site.choice(_RELATIONS)]
    relation, element = _FLOAT_RELATIONS[site.choice(_FLOAT_RELATIONS)], ptx_type.removesuffix("x2")
    read, half = number_reader(element, site.flag("ftz")), DTYPES[element]
    if element == ptx_type:
        return lambda a, b: relation(read(a), read(b))
    return lambda a, b: relation(read(unpack(a, half)), read(unpack(b, half)))


def _connective(site: Site, ptx_type: str) -> tuple[Elementwise, list[Reader]]:
    """How an outcome is combined with the optional last operand, and the readers of all."""
    if name := site.option(_CONNECTIVES):
        return _CONNECTIVES[name], site.sources(ptx_type, ptx_type, "pred")
    return np.asarray, site.sources(ptx_type, ptx_type)


def _set_predicate(site: Site) -> Action:
    relation, is_pair = _relation(site, site.type), site.type.endswith("x2")
    combine, reads = _connective(site, site.type)
    writes = site.results("pred", "pred")
    if len(writes) == 1 and not is_pair:
        return assign(writes[0], lambda a, b, *c: combine(relation(a, b), *c), reads)

    def action(lanes: Lanes) -> None:
        a, b, *c = (read(lanes) for read in reads)
        outcome = relation(a, b)
        results = [combine(part, *c) for part in (outcome.T if is_pair else (outcome, ~outcome))]
        for write, result in zip(writes, results, strict=False):
            write(lanes, result)

    return action


def _set(site: Site) -> Action:
    result, source = site.two_types()
    relation, is_pair = _relation(site, source), source.endswith("x2")
    combine, reads = _connective(site, source)
    if result in FLOAT_TYPES:
        true = encode(np.ones(1), result.removesuffix("x2"))
    else:
        true = uniform(-1, "u16" if is_pair else result)

    def compute(a: Array, b: Array, *c: Array) -> Array:
        if is_pair:
            return pack(*(true * combine(half, *c) for half in relation(a, b).T))
        return true * combine(relation(a, b), *c)

    return assign(site.writer(0, result), compute, reads)


def _choose(a: Array, b: Array, takes_first: Array) -> Array:
    return np.where(takes_first, a, b)


def _select(site: Site) -> Action:
    own = site.type
    return site.compute(_choose, own, own, own, "pred")


def _select_by_sign(site: Site) -> Action:
    own, tested = site.two_types()
    read = number_reader(tested, tested == "f32" and site.flag("ftz"))
    return site.compute(lambda a, b, c: _choose(a, b, read(c) >= 0), own, own, own, tested)


DECODERS: dict[str, Decoder] = {
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select_by_sign,
}
