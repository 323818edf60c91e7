"""Machine code that keeps each thread's stack of running PyTorch operators.

PyTorch calls it around every operator, without the GIL. It only copies the operator's name and
the sizes of its tensors, so it runs no code of the user's and changes no reference count.
"""

import ctypes
import struct
from ctypes import c_int64, c_void_p
from typing import Any, NamedTuple

from neutrino_lab.engine.machine_code import compile_llvm

Shapes = tuple[tuple[int, ...], ...]

#: A tensor with more dimensions keeps its sizes behind a pointer.
INLINE_DIMENSIONS = 5
_NAME_BYTES, _SHAPE_WORDS, _DEEPEST = 128, 48, 32
# An entry has the name, then one more than each tensor's dimensions and its sizes, then zeros.
_ENTRY = struct.Struct(f"{_NAME_BYTES}s{_SHAPE_WORDS}q")
_SOURCE = f"""
%Entry = type {{[{_NAME_BYTES} x i8], [{_SHAPE_WORDS} x i64]}}
%Stack = type {{i64, i64, [{_DEEPEST} x %Entry]}}  ; depth, operators started, entries
%Value = type {{ptr, i32}}  ; c10::IValue
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare ptr @memset(ptr, i32, i64)
declare ptr @strncpy(ptr, ptr, i64)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, ptr)
@key = global i32 0
@name_of = global ptr null
@undefined = global ptr null
@new_bytes = global ptr null
@learner = global ptr null
@inputs_at = global i64 0
@tensor_tag = global i64 0
@sizes_at = global i64 0

define void @prepare() {{
  call i32 @pthread_key_create(ptr @key, ptr @free)
  ret void
}}

define ptr @stack() {{
  %key = load i32, ptr @key
  %known = call ptr @pthread_getspecific(i32 %key)
  %is_new = icmp eq ptr %known, null
  br i1 %is_new, label %make, label %found
make:
  %made = call ptr @calloc(i64 1, i64 {16 + _DEEPEST * _ENTRY.size})
  call i32 @pthread_setspecific(i32 %key, ptr %made)
  ret ptr %made
found:
  ret ptr %known
}}

define ptr @entry(ptr %stack, i64 %depth) {{
  %slot = urem i64 %depth, {_DEEPEST}
  %entry = getelementptr %Stack, ptr %stack, i64 0, i32 2, i64 %slot
  ret ptr %entry
}}

define i64 @append(ptr %words, i64 %used, ptr %tensor) {{
  %offset = load i64, ptr @sizes_at
  %field = getelementptr i8, ptr %tensor, i64 %offset
  %dimensions = load i64, ptr %field
  %count = add i64 %dimensions, 1
  %total = add i64 %used, %count
  %fits = icmp ule i64 %total, {_SHAPE_WORDS}
  br i1 %fits, label %copy, label %full
copy:
  %inline = getelementptr i64, ptr %field, i64 1
  %outside = load ptr, ptr %inline
  %is_inline = icmp ule i64 %dimensions, {INLINE_DIMENSIONS}
  %sizes = select i1 %is_inline, ptr %inline, ptr %outside
  %head = getelementptr i64, ptr %words, i64 %used
  store i64 %count, ptr %head
  %body = getelementptr i64, ptr %head, i64 1
  %nbytes = mul i64 %dimensions, 8
  call ptr @memcpy(ptr %body, ptr %sizes, i64 %nbytes)
  ret i64 %total
full:
  ret i64 {_SHAPE_WORDS}
}}

define ptr @start(ptr %operator) {{
begin:
  %stack = call ptr @stack()
  %outer = load i64, ptr %stack
  %depth = add i64 %outer, 1
  store i64 %depth, ptr %stack
  %counter = getelementptr i64, ptr %stack, i64 1
  %before = load i64, ptr %counter
  %after = add i64 %before, 1
  store i64 %after, ptr %counter
  %entry = call ptr @entry(ptr %stack, i64 %depth)
  call ptr @memset(ptr %entry, i32 0, i64 {_ENTRY.size})
  %name_of = load ptr, ptr @name_of
  %name = call ptr %name_of(ptr %operator)
  call ptr @strncpy(ptr %entry, ptr %name, i64 {_NAME_BYTES})
  %words = getelementptr %Entry, ptr %entry, i64 0, i32 1
  %offset = load i64, ptr @inputs_at
  %span = getelementptr i8, ptr %operator, i64 %offset
  %inputs = load ptr, ptr %span
  %length_field = getelementptr i64, ptr %span, i64 1
  %length = load i64, ptr %length_field
  %wide_tag = load i64, ptr @tensor_tag
  %tensor_tag = trunc i64 %wide_tag to i32
  %undefined = load ptr, ptr @undefined
  br label %loop
loop:
  %index = phi i64 [0, %begin], [%next, %look], [%next, %keep]
  %used = phi i64 [0, %begin], [%used, %look], [%grown, %keep]
  %next = add i64 %index, 1
  %has_more = icmp ult i64 %index, %length
  br i1 %has_more, label %look, label %done
look:
  %input = getelementptr %Value, ptr %inputs, i64 %index
  %tensor = load ptr, ptr %input
  %tag_field = getelementptr %Value, ptr %input, i64 0, i32 1
  %tag = load i32, ptr %tag_field
  %is_tensor = icmp eq i32 %tag, %tensor_tag
  %is_defined = icmp ne ptr %tensor, %undefined
  %is_wanted = and i1 %is_tensor, %is_defined
  br i1 %is_wanted, label %keep, label %loop
keep:
  %grown = call i64 @append(ptr %words, i64 %used, ptr %tensor)
  br label %loop
done:
  ret ptr null
}}

define void @on_start(ptr sret(ptr) %context, ptr %operator) {{
  %none = call ptr @start(ptr %operator)
  store ptr %none, ptr %context
  ret void
}}

define void @on_end(ptr %operator, ptr %context) {{
  %stack = call ptr @stack()
  %depth = load i64, ptr %stack
  %is_open = icmp ne i64 %depth, 0
  %step = zext i1 %is_open to i64
  %outer = sub i64 %depth, %step
  store i64 %outer, ptr %stack
  ret void
}}

define void @on_start_learning(ptr sret(ptr) %context, ptr %operator) {{
  %learner = load ptr, ptr @learner
  call void %learner(ptr %operator)
  store ptr null, ptr %context
  ret void
}}

define ptr @current() {{
  %stack = call ptr @stack()
  %depth = load i64, ptr %stack
  %entry = call ptr @entry(ptr %stack, i64 %depth)
  %is_idle = icmp eq i64 %depth, 0
  %nbytes = select i1 %is_idle, i64 0, i64 {_ENTRY.size}
  %new_bytes = load ptr, ptr @new_bytes
  %bytes = call ptr %new_bytes(ptr %entry, i64 %nbytes)
  ret ptr %bytes
}}
"""


class Layout(NamedTuple):
    """Where a `RecordFunction` has its inputs, what marks a tensor, and where that has sizes."""

    inputs_at: int
    tensor_tag: int
    sizes_at: int


class Observer:
    """`current()` gives this thread's innermost entry, or no bytes outside any operator."""

    def __init__(self, name_of: Any, undefined_tensor: Any) -> None:
        self.address = compile_llvm(_SOURCE)
        ctypes.CFUNCTYPE(None)(self.address("prepare"))()
        self.current = ctypes.PYFUNCTYPE(ctypes.py_object)(self.address("current"))
        self._stack = ctypes.PYFUNCTYPE(c_void_p)(self.address("stack"))
        self.point("name_of", name_of)
        self.point("undefined", undefined_tensor)
        self.point("new_bytes", ctypes.pythonapi.PyBytes_FromStringAndSize)

    def point(self, variable: str, target: Any) -> None:
        c_void_p.from_address(self.address(variable)).value = ctypes.cast(target, c_void_p).value

    def use(self, layout: Layout) -> None:
        for variable, value in layout._asdict().items():
            c_int64.from_address(self.address(variable)).value = value

    def started(self) -> int:
        """How many operators have started on this thread."""
        return c_int64.from_address(self._stack() + 8).value


def decode(entry: bytes) -> tuple[str, Shapes]:
    if not entry:
        return "", ()
    name, *words = _ENTRY.unpack(entry)
    shapes = []
    while words and words[0]:
        shapes.append(tuple(words[1 : words[0]]))
        del words[: words[0]]
    return name.rstrip(b"\0").decode(errors="replace"), tuple(shapes)
