"""Saving to a hash map: find the key's entry, and add to it with atomics (see `Table`)."""

from collections.abc import Sequence
from dataclasses import replace

from neutrino_lab.probes import ir
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import FALSE, Const, Reg, Save, Value, wrap
from neutrino_lab.probes.layout import CELL_BYTES, MapLayout, Table
from neutrino_lab.probes.passes.binding import BoundSave
from neutrino_lab.probes.passes.buffer import Buffer
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.schema import HISTOGRAM_BUCKETS, Field, MapSchema, Type

_CONSTANT_INPUTS = (ir.SITE, ir.KIND, ir.REGION, ir.FLOPS, ir.INSTRUCTIONS)
_SCRAMBLER = 0x9E3779B97F4A7C15
_LONGEST_SEARCH = 256
# Atomics on one address take turns, so SMs get copies of their own as far as memory allows.
_MOST_SHARDS, _SHARDED_BYTES, _USUAL_FIXED_KEYS = 128, 16 << 20, 256
_SIGN = 1 << 63


class TableWriter:
    def __init__(
        self, schema: MapSchema, buffer: Buffer, index: int, saves: Sequence[Save]
    ) -> None:
        self.schema, self._buffer, self._index = schema, buffer, index
        self.state: list[Reg] = []
        self._fixed: dict[int, int] = {}
        keys = [value for save in saves for _, value in _by_role(schema, save, is_key=True)]
        is_fixed = all(isinstance(key, Const) or key in _CONSTANT_INPUTS for key in keys)
        # At most half of the slots fill, which keeps searches short.
        slots = 0 if is_fixed else 1 << (2 * (schema.cap or 1) - 1).bit_length()
        words = 1 + sum(_words(field) for field in schema.fields if field.role != "key")
        shards = _SHARDED_BYTES // (8 * words * (slots or _USUAL_FIXED_KEYS))
        self._table = Table(words, 1 << max(1, min(shards, _MOST_SHARDS)).bit_length() - 1, slots)

    def layout(self, warp_size: int) -> MapLayout:
        table = replace(self._table, fixed_keys=tuple(self._fixed))
        return MapLayout(self.schema, warp_size, (), 0, False, False, table)

    def open(self, lanes: Lanes) -> None:
        """A table needs no cursor."""

    def save(self, lanes: Lanes, saves: Sequence[BoundSave]) -> None:
        emit, bound = lanes.emit, saves[0]
        if (guard := bound.save.guard) == FALSE:
            return
        packed: Value = wrap(0, Type.U64)
        shift = 0
        for field, value in _by_role(self.schema, bound.save, is_key=True):
            bits = emit.cast(emit.cast(value, Type(f"u{field.type.bits}")), Type.U64)
            packed, shift = (
                emit.binary("or", packed, emit.binary("shl", bits, shift)),
                shift + field.type.bits,
            )

        mask, present = bound.active(lanes)
        is_first = emit.both(present, emit.binary("eq", lanes.lane, lanes.lowest(mask)))
        writes = guard if self.schema.level == "thread" else is_first
        if self._table.slots:
            entry, writes = self._search(lanes, packed, writes)
        else:
            assert isinstance(packed, Const)
            entry = self._entry(
                emit,
                emit.site_constant(self._fixed.setdefault(int(packed.value), len(self._fixed))),
            )
            emit.effect("store", entry, u32(1), guard=is_first)

        word = 1
        for field, value in _by_role(self.schema, bound.save, is_key=False):
            address, word = emit.add(entry, 8 * word), word + _words(field)
            if field.role == "histogram":
                bucket = emit.add(emit.op("top_bit", Type.U32, value), 1)
                emit.effect(
                    "atomic_add", emit.offset(address, bucket, 8), wrap(1, Type.U64), guard=writes
                )
                continue
            name = "add" if field.role == "sum" else "max"
            amount = _summand(emit, value) if name == "add" else _rank(emit, value, field.role)
            if self.schema.level == "thread" and not self._table.slots:
                emit.effect(
                    f"atomic_{name}", address, lanes.reduce(name, amount, guard), guard=is_first
                )
            else:
                emit.effect(f"atomic_{name}", address, amount, guard=writes)

    def _entry(self, emit: Builder, index: Value) -> Value:
        shards = self._table.shards
        shard = emit.binary("and", emit.op("sm", Type.U32), shards - 1)
        copy = emit.add(emit.binary("mul", index, shards), shard)
        entries = emit.add(self._buffer.table(self._index), CELL_BYTES)
        return emit.offset(entries, copy, 8 * self._table.entry_words)

    def _search(self, lanes: Lanes, key: Value, wanted: Value) -> tuple[Value, Value]:
        """Claim or find the key's entry. Returns it, and the lanes that have one."""
        emit, slots = lanes.emit, self._table.slots
        index, left = (
            Reg(f"map{self._index}_{name}", Type.U32, "state") for name in ("slot", "left")
        )
        stored = emit.add(key, 1)
        is_last_key = emit.binary("eq", stored, 0)
        stored = emit.select(is_last_key, 1, stored)
        start = emit.binary("shr", emit.binary("mul", key, _SCRAMBLER), 65 - slots.bit_length())
        emit.assign(index, emit.select(is_last_key, slots, emit.cast(start, Type.U32)))
        # `left` counts the tries that remain, plus 1, and is 0 once the entry is found.
        emit.assign(left, emit.select(wanted, min(slots, _LONGEST_SEARCH) + 1, 0))

        with emit.repeated() as repeat_if:
            searches = emit.binary("gt", left, 1)
            free = wrap(0, Type.U64)
            seen = emit.op(
                "atomic_cas", Type.U64, self._entry(emit, index), free, stored, guard=searches
            )
            is_found = emit.either(emit.binary("eq", seen, 0), emit.binary("eq", seen, stored))
            following = emit.binary("and", emit.add(index, 1), slots - 1)
            emit.assign(index, following, emit.both(searches, emit.negate(is_found)))
            emit.assign(left, emit.select(is_found, 0, emit.add(left, -1)), searches)
            repeat_if(lanes.any(emit.binary("gt", left, 1)))

        is_lost = emit.binary("ne", left, 0)
        emit.effect("atomic_add", self._buffer.table(self._index), wrap(1, Type.U64), guard=is_lost)
        return self._entry(emit, index), emit.both(wanted, emit.negate(is_lost))


def _by_role(schema: MapSchema, save: Save, *, is_key: bool) -> list[tuple[Field, Value]]:
    pairs = zip(schema.fields, save.args, strict=True)
    return [(field, value) for field, value in pairs if (field.role == "key") == is_key]


def _words(field: Field) -> int:
    return HISTOGRAM_BUCKETS if field.role == "histogram" else 1


def _summand(emit: Builder, value: Value) -> Value:
    return emit.cast(value, Type.F64 if value.type.is_float else Type.U64)


def _rank(emit: Builder, value: Value, role: str) -> Value:
    """An unsigned number whose maximum, in zeroed memory, gives the value's least or greatest."""
    rank = _summand(emit, value)
    if value.type.is_float:
        rank = emit.op("bitcast", Type.U64, rank)
        rank = emit.binary(
            "xor", rank, emit.select(emit.binary("ge", rank, _SIGN), wrap(-1, Type.U64), _SIGN)
        )
    elif value.type.is_signed:
        rank = emit.binary("xor", rank, _SIGN)
    return emit.binary("xor", rank, -1) if role == "min" else rank
