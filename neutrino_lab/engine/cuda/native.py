"""CUPTI's callbacks, as machine code.

It calls those of its activity API with its locks held. In Python they would need the GIL, whose
holder may be waiting for those locks. `dispatch` only saves time: see `cupti.skip_exit`.
"""

import ctypes
from collections.abc import Iterator
from functools import cache

from neutrino_lab.engine.machine_code import compile_llvm

#: A buffer is handed over only once all its launches have finished, so small ones come sooner.
_BUFFER_BYTES = 1 << 18
# A buffer is preceded by two words: the next finished buffer, and its own length.
_SOURCE = f"""
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @clock_gettime(i32, ptr)
@finished = global i64 0

define void @dispatch(ptr %python, i32 %domain, i32 %call, ptr %data) {{
  %slot_field = getelementptr i64, ptr %data, i64 7
  %slot = load ptr, ptr %slot_field
  %site = load i32, ptr %data
  %is_entry = icmp eq i32 %site, 0
  br i1 %is_entry, label %entering, label %leaving
entering:
  store ptr null, ptr %slot
  br label %report
leaving:
  %flag = load ptr, ptr %slot
  %is_wanted = icmp eq ptr %flag, null
  br i1 %is_wanted, label %report, label %check
check:
  %status_field = getelementptr i64, ptr %data, i64 3
  %status_address = load ptr, ptr %status_field
  %status = load i32, ptr %status_address
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %report, label %quiet
quiet:
  store atomic i64 0, ptr %flag release, align 8
  ret void
report:
  call void %python(i32 %call, ptr %data)
  ret void
}}

define void @request(ptr %buffer, ptr %size, ptr %most_records) {{
  %block = call ptr @calloc(i64 {_BUFFER_BYTES + 16}, i64 1)
  %failed = icmp eq ptr %block, null
  %start = getelementptr i64, ptr %block, i64 2
  %given = select i1 %failed, ptr null, ptr %start
  store ptr %given, ptr %buffer
  store i64 {_BUFFER_BYTES}, ptr %size
  store i64 0, ptr %most_records
  ret void
}}

define void @complete(ptr %context, i32 %stream, ptr %buffer, i64 %size, i64 %length) {{
  %block = getelementptr i64, ptr %buffer, i64 -2
  %length_word = getelementptr i64, ptr %buffer, i64 -1
  store i64 %length, ptr %length_word
  %address = ptrtoint ptr %block to i64
  br label %push
push:
  %next = load atomic i64, ptr @finished acquire, align 8
  store i64 %next, ptr %block
  %exchange = cmpxchg ptr @finished, i64 %next, i64 %address acq_rel acquire
  %pushed = extractvalue {{i64, i1}} %exchange, 1
  br i1 %pushed, label %done, label %push
done:
  ret void
}}

define i64 @take() {{
  %first = atomicrmw xchg ptr @finished, i64 0 acq_rel
  ret i64 %first
}}

define void @release(ptr %block) {{
  call void @free(ptr %block)
  ret void
}}

define i64 @now() {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 0, ptr %time)
  %seconds = load i64, ptr %time
  %second_word = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %second_word
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}}
"""


class Callbacks:
    """The public attributes are function pointers that last as long as the process."""

    def __init__(self) -> None:
        address = compile_llvm(_SOURCE)
        self.dispatch, self.request, self.complete, self.now = map(
            ctypes.c_void_p, map(address, ("dispatch", "request", "complete", "now"))
        )
        self._take = ctypes.CFUNCTYPE(ctypes.c_uint64)(address("take"))
        self._release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address("release"))

    def finished_buffers(self) -> Iterator[tuple[int, int]]:
        """The address and length of each. It is freed when the next is asked for."""
        block = self._take()
        while block:
            following, length = (ctypes.c_uint64 * 2).from_address(block)
            yield block + 16, length
            self._release(block)
            block = following


@cache
def callbacks() -> Callbacks:
    return Callbacks()
