"""The driver calls that the hook sees, and their arguments as CUPTI lays them out."""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import addressof, c_char
from typing import Any, cast

from neutrino_lab.engine.cuda.driver import LEGACY_STREAM, PER_THREAD_STREAM, Driver
from neutrino_lab.errors import InstrumentError
from neutrino_lab.trace.metadata import Dim3

# CUPTI's numbers for the calls. Each pair is the plain form and the per-thread-stream form.
LAUNCH, LAUNCH_EX, COOPERATIVE_LAUNCH, GRAPH_LAUNCH = (307, 442), (652, 653), (477, 478), (514, 515)
KERNEL_LAUNCHES = (*LAUNCH, *LAUNCH_EX, *COOPERATIVE_LAUNCH)
#: cuLaunch, cuLaunchGrid, cuLaunchGridAsync and cuLaunchCooperativeKernelMultiDevice.
DEPRECATED_LAUNCHES = (115, 116, 117, 480)
#: cuModuleLoad and cuLibraryLoadFromFile.
FILE_LOADS = (18, 679)
#: cuModuleLoadData, cuModuleLoadDataEx, cuModuleLoadFatBinary and cuLibraryLoadData.
DATA_LOADS = (19, 20, 21, 678)
UNLOADS = (22, 680)
CAPTURE_STARTS, CAPTURE_ENDS = (495, 496, 539, 540, 720, 721), (497, 498)
CONTEXT_SYNCHRONIZES, CONTEXT_DESTROYS = (17, 800), (11, 322)
#: cuDevicePrimaryCtxReset, in both versions.
DEVICE_RESETS = (389, 545)
#: The forms of cuGraphInstantiate.
INSTANTIATES, EXECUTABLE_DESTROY = (513, 578, 643, 656, 657), 516
SET_FUNCTION_ATTRIBUTE, SET_KERNEL_ATTRIBUTE = 481, 687

#: The forms of cuMemcpy and cuMemset, by the word of their arguments that is the stream, if any.
_TRANSFERS_BY_STREAM_WORD = {
    None: (*range(249, 255), 276, 278, 280, 282, *range(284, 289), 290, 292, 305, 318, 320),
    1: (289, 291, 321, 424, 425, 427),
    2: (839, 840),
    3: (216, 218, 220, 277, 279, 281, 306, 418, 421, 422, 423, 428, 429, 430, 798, 799),
    4: (283, 293, 419, 420, 778, 779, 837, 838),
    5: (222, 224, 226, 319, 426, 431, 432, 433),
    7: (796, 797),
    8: (776, 777),
}
TRANSFERS = dict.fromkeys(range(397, 417)) | {
    call: word for word, group in _TRANSFERS_BY_STREAM_WORD.items() for call in group
}
_PER_THREAD = {*range(397, 434), 442, 478, 515, 653, 777, 779, 797, 799, 838, 840}

_COOPERATIVE_ATTRIBUTE, _CLUSTER_ATTRIBUTE = 2, 4
#: Attributes that let other launches start early, or signal events.
_OVERLAP_ATTRIBUTES = (6, 7, 12)
_BUFFER_POINTER = 1
_WORD = struct.Struct("<Q")
#: The function, grid, block, shared bytes, stream and list of arguments. `extra` may follow.
_PLAIN = struct.Struct("<Q7I4xQQ")
#: The configuration, function and list of arguments, which `extra` follows.
_EX = struct.Struct("<3Q")
#: The grid, block, shared bytes, stream, attributes and their count.
_CONFIG = struct.Struct("<7I4xQQI4x")
#: An attribute's kind, and the first word of its value.
_ATTRIBUTE = struct.Struct("<i4xi60x")
#: All of this process's memory, for `struct` to read and write with addresses as offsets.
MEMORY: Any = (c_char * (1 << 60)).from_address(0)


def read(layout: struct.Struct, address: int) -> tuple[Any, ...]:
    return layout.unpack_from(MEMORY, address)


def words(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack_from(f"<{count}Q", MEMORY, address)


def write_word(address: int, value: int) -> None:
    _WORD.pack_into(MEMORY, address, value)


def stream_of(call: int, handle: int | None) -> int:
    """The null stream is another one in the per-thread form of a call."""
    return handle or (PER_THREAD_STREAM if call in _PER_THREAD else LEGACY_STREAM)


def transfer_stream(call: int, address: int) -> int:
    word = TRANSFERS[call]
    return stream_of(call, None if word is None else read(_WORD, address + 8 * word)[0])


class LaunchCall:
    """The arguments of a launch, in the driver's own memory, where they can still be changed.

    Launches with the same `key` differ only in the kernel's own arguments.
    """

    __slots__ = ("_address", "_call", "_kept", "_params", "key", "stream")

    def __init__(self, call: int, address: int) -> None:
        self._call, self._address = call, address
        if call in LAUNCH_EX:
            config, function, self._params = _EX.unpack_from(MEMORY, address)
            *shape, attributes, count = _CONFIG.unpack_from(MEMORY, config)
            given = (read(_ATTRIBUTE, attributes + _ATTRIBUTE.size * n) for n in range(count))
            self.key: Any = (function, *shape, call, *[kind for kind, value in given if value])
        else:
            fields = _PLAIN.unpack_from(MEMORY, address)
            self.key, self._params = (*fields[:-1], call), fields[-1]
        self.stream: int = self.key[8] or stream_of(call, None)

    @property
    def function(self) -> int:
        return int(self.key[0])

    @property
    def grid(self) -> Dim3:
        return cast(Dim3, self.key[1:4])

    @property
    def block(self) -> Dim3:
        return cast(Dim3, self.key[4:7])

    @property
    def shared_bytes(self) -> int:
        return int(self.key[7])

    @property
    def is_cooperative(self) -> bool:
        return self._call in COOPERATIVE_LAUNCH or _COOPERATIVE_ATTRIBUTE in self.key[10:]

    @property
    def has_clusters(self) -> bool:
        return _CLUSTER_ATTRIBUTE in self.key[10:]

    def addresses(self, offsets: Sequence[int]) -> Sequence[int]:
        """Where each argument lies, be it in a list of pointers or in the buffer of `extra`."""
        params = self._params
        extra = 0 if self._call in COOPERATIVE_LAUNCH else read(_WORD, self._end)[0]
        if params and not extra:
            return words(params, len(offsets))
        while extra and (kind := words(extra, 1)[0]) and not params:
            if kind == _BUFFER_POINTER:
                return [words(extra, 2)[1] + offset for offset in offsets]
            extra += 16
        if offsets or params:
            raise InstrumentError("Its arguments are missing or given twice. Pass them once.")
        return []

    def substitute(self, function: int, addresses: Sequence[int], last_argument: bytes) -> None:
        """Keep this object until the call has returned."""
        self._kept = _argument_list(addresses, last_argument)
        params, end = addressof(self._kept), self._end
        write_word(self._address + 8 * (self._call in LAUNCH_EX), function)
        write_word(end - 8, params)
        if not (self._params or self._call in COOPERATIVE_LAUNCH):
            write_word(end, 0)

    def repeat(
        self, driver: Driver, function: int, addresses: Sequence[int], last_argument: bytes
    ) -> None:
        """Launch a function of our choice in the same way."""
        attributes = _ATTRIBUTE.pack(_COOPERATIVE_ATTRIBUTE, 1) * (self._call in COOPERATIVE_LAUNCH)
        if self._call in LAUNCH_EX:
            *_, first, count = read(_CONFIG, read(_WORD, self._address)[0])
            for at in range(first, first + count * _ATTRIBUTE.size, _ATTRIBUTE.size):
                is_kept = read(_ATTRIBUTE, at)[0] not in _OVERLAP_ATTRIBUTES
                attributes += ctypes.string_at(at, _ATTRIBUTE.size) * is_kept
        params = _argument_list(addresses, last_argument)
        launch(driver, function, self.key[1:8], attributes, addressof(params), 0, self.stream)

    @property
    def _end(self) -> int:
        """The address after that of the list of arguments."""
        return self._address + (_EX.size if self._call in LAUNCH_EX else _PLAIN.size)


def launch(
    driver: Driver,
    function: int,
    shape: Sequence[int],
    attributes: bytes,
    params: int,
    extra: int,
    stream: int,
) -> None:
    """`shape` is the grid, the block and the shared bytes."""
    given, count = ctypes.create_string_buffer(attributes), len(attributes) // _ATTRIBUTE.size
    config = ctypes.create_string_buffer(_CONFIG.pack(*shape, stream, addressof(given), count))
    driver.raw("cuLaunchKernelEx", addressof(config), function, params, extra)


def _argument_list(addresses: Sequence[int], last_argument: bytes) -> Any:
    """Pointers to the arguments, and then the last argument itself."""
    size = 8 * len(addresses) + 8
    kept = (c_char * (size + len(last_argument)))()
    layout = f"<{len(addresses) + 1}Q{len(last_argument)}s"
    struct.pack_into(layout, kept, 0, *addresses, addressof(kept) + size, last_argument)
    return kept


def packed_arguments(addresses: Sequence[int], parameters: Sequence[tuple[int, int]]) -> bytes:
    """`parameters` holds the offset and size of each."""
    packed = b""
    for address, (offset, size) in zip(addresses, parameters, strict=True):
        packed = packed.ljust(offset, b"\0") + ctypes.string_at(address, size)
    return packed
