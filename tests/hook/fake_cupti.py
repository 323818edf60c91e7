"""A stand-in for libcupti that calls back through real C function pointers."""

import ctypes
import itertools
import struct
import threading
from contextlib import contextmanager

RECORD_BYTES = 96


class FakeCupti:
    def __init__(self):
        self.callback, self.enabled, self.is_timing = None, set(), False
        self.held_by_another_tool, self.finalized = False, 0
        self.on_start = lambda: None
        self._has_started, self._records = False, []
        self._numbers, self._thread = itertools.count(1), threading.local()

    @contextmanager
    def call(self, number, name, arguments, context):
        """Yields the correlation number and the status. CUPTI reports no nested calls."""
        status, correlation = ctypes.c_int(0), next(self._numbers)
        is_reported = number in self.enabled and not getattr(self._thread, "is_inside", False)
        text = ctypes.create_string_buffer(name.encode())
        addresses = map(ctypes.addressof, (text, arguments, status))
        data = ctypes.create_string_buffer(
            struct.pack("<i4x3Q8xQ16xI", 0, *addresses, context, correlation)
        )

        def report(is_exit):
            if is_reported and (callback := self.callback):
                data[0], self._thread.is_inside = is_exit, True
                try:
                    callback(None, 1, number, ctypes.addressof(data))
                finally:
                    self._thread.is_inside = False

        report(0)
        try:
            yield correlation, status
        finally:
            report(1)

    def time_kernel(self, correlation, nanoseconds):
        if self.is_timing:
            self._records.append(struct.pack("<I12xQQ60xI", 10, 5, 5 + nanoseconds, correlation))

    def cuptiSubscribe(self, _subscriber, callback, _data):
        if self.callback or self.held_by_another_tool:
            return 39
        if not self._has_started:
            self.on_start()
        self.callback, self._has_started = callback, True
        return 0

    def cuptiUnsubscribe(self, _subscriber):
        self.callback, self.enabled = None, set()

    def cuptiFinalize(self):
        self.on_start()
        self.held_by_another_tool, self._has_started = False, False
        self.finalized += 1

    def cuptiEnableCallback(self, _on, _subscriber, _domain, number):
        self.enabled.add(number)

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
            data, self._records = b"".join(self._records[:3]), self._records[3:]
            buffer, size, count = (ctypes.c_uint64() for _ in range(3))
            self._request(buffer, size, count)
            ctypes.memmove(buffer.value, data, len(data))
            self._complete(0, 0, buffer, size, len(data))

    def cuptiActivityGetNextRecord(self, buffer, length, record):
        record = record._obj
        record.value = record.value + RECORD_BYTES if record.value else buffer.value
        return 0 if record.value < buffer.value + length.value else 12
