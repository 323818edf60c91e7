"""A stand-in for libcupti that calls back through real C function pointers."""

import ctypes
import itertools
import struct
import threading
import time
from contextlib import contextmanager

RECORD_BYTES = 216


class FakeCupti:
    def __init__(self):
        self.callback, self.enabled, self.is_timing = None, set(), False
        self.held_by_another_tool, self.finalized = False, 0
        self.on_start, self.graph_numbers, self._names = lambda: None, {}, {}
        self._has_started, self._records = False, []
        self._numbers, self._thread = itertools.count(1), threading.local()

    @contextmanager
    def call(self, number, name, arguments, context):
        """Yields the correlation number and the status. A nested call shares the outer's number."""
        outer = getattr(self._thread, "correlation", None)
        status, correlation = ctypes.c_int(0), outer or next(self._numbers)
        is_reported = number in self.enabled
        text = ctypes.create_string_buffer(name.encode())
        addresses = map(ctypes.addressof, (text, arguments, status))
        slot = ctypes.c_uint64(0xBAD)
        data = ctypes.create_string_buffer(
            struct.pack(
                "<i4x3Q8xQ8xQI", 0, *addresses, context, ctypes.addressof(slot), correlation
            )
        )

        def report(is_exit):
            if is_reported and (callback := self.callback):
                data[0], self._thread.correlation = is_exit, correlation
                try:
                    callback(self._data, 1, number, ctypes.addressof(data))
                finally:
                    self._thread.correlation = outer

        report(0)
        try:
            yield correlation, status
        finally:
            report(1)

    def time_kernel(self, correlation, name, shape):
        """A kernel takes a microsecond for each block. Offsets are those of cupti_activity.h."""
        text = self._names.setdefault(name, ctypes.create_string_buffer(name.encode()))
        fields = {52: ("6I", *shape[:6]), 80: ("I", shape[6]), 92: ("I", correlation)}
        self._record(10, 1000 * shape[0], fields | {104: ("Q", ctypes.addressof(text))})

    def time_transfer(self, correlation, direction, nbytes):
        """A memset has no direction."""
        fields = {4: ("B", direction or 0), 8: ("Q", nbytes), 44: ("I", correlation)}
        self._record(1 if direction else 2, 500, fields)

    def _record(self, kind, nanoseconds, fields):
        record, start = bytearray(RECORD_BYTES), time.time_ns()
        fields |= {0: ("I", kind), 16: ("2Q", start, start + nanoseconds)}
        for offset, (layout, *values) in fields.items():
            struct.pack_into(f"<{layout}", record, offset, *values)
        if self.is_timing:
            self._records.append(record)

    def cuptiSubscribe(self, _subscriber, callback, data):
        if self.callback or self.held_by_another_tool:
            return 39
        if not self._has_started:
            self.on_start()
        word, half = ctypes.c_void_p, ctypes.c_uint32
        self._data, self._has_started = data, True
        self.callback = ctypes.CFUNCTYPE(None, word, half, half, word)(callback.value)
        return 0

    def cuptiUnsubscribe(self, _subscriber):
        self.callback, self.enabled = None, set()

    def cuptiFinalize(self):
        self.on_start()
        self.held_by_another_tool, self._has_started = False, False
        self.finalized += 1

    def cuptiEnableCallback(self, on, _subscriber, _domain, number):
        self.enabled = self.enabled | {number} if on else self.enabled - {number}

    def cuptiGetGraphExecId(self, executable, number):
        number._obj.value = self.graph_numbers[executable.value]

    def cuptiActivityRegisterTimestampCallback(self, now):
        assert ctypes.CFUNCTYPE(ctypes.c_uint64)(now.value)() > 10**18

    def cuptiActivityRegisterCallbacks(self, request, complete):
        word = ctypes.c_uint64
        self._request = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(word)] * 3)(request.value)
        self._complete = ctypes.CFUNCTYPE(None, word, ctypes.c_uint32, *[word] * 3)(complete.value)

    def cuptiActivityEnable(self, _kind):
        self.is_timing = True

    def cuptiActivityDisable(self, _kind):
        self.is_timing = False

    def cuptiActivityFlushAll(self, _flags):
        while self._records:
            data = b"".join(self._records.pop(0) for _ in self._records[:3])
            buffer, size, count = (ctypes.c_uint64() for _ in range(3))
            self._request(buffer, size, count)
            ctypes.memmove(buffer.value, data, len(data))
            self._complete(0, 0, buffer, size, len(data))

    def cuptiActivityGetNextRecord(self, buffer, length, record):
        record = record._obj
        record.value = record.value + RECORD_BYTES if record.value else buffer.value
        return 0 if record.value < buffer.value + length.value else 12
