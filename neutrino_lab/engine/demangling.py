"""Turn C++ symbols into the names that their authors wrote."""

import ctypes
from functools import cache, lru_cache
from typing import Any


@lru_cache(4096)
def demangle(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    library = _library()
    text = library["__cxa_demangle"]
    text.restype = ctypes.c_void_p
    address = text(symbol.encode(), None, None, ctypes.byref(ctypes.c_int()))
    if not address:
        return symbol
    name = ctypes.string_at(address).decode()
    library.free(ctypes.c_void_p(address))
    return name


@cache
def _library() -> Any:
    return ctypes.CDLL("libstdc++.so.6")
