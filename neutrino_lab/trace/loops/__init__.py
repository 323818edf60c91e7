"""The compiled loops that compact and decode streams of cells. `trace.native` calls them.

Values are int64 throughout, and wrap as the device's do. `cells` is indexed `[cell, word]`. The
code runs without Numba's runtime, so a loop neither allocates on the heap nor raises.
"""
