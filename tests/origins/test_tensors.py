import gc
import weakref
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from neutrino_lab.engine.origins import arrays
from neutrino_lab.trace.metadata import Tensor
from tests.origins.support import Run, address

Pair = namedtuple("Pair", "key value")


@dataclass
class Cache:
    pages: list


def cell(source, **names):
    namespace = {"__name__": "__main__", "np": np, "address": address, **names}
    with Run() as run:
        exec(source, namespace | {"run": run})
    return run.seen


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_only_the_arrays_that_a_launch_is_given_are_described():
    x, unused = np.zeros((4, 6), np.float32).T, np.zeros(3)
    with Run() as run:
        seen = run.launch(address(x), 24)
    assert seen.tensors == (Tensor("x", address(x), (6, 4), (4, 24), "float32", 4),)
    assert unused.size


def test_views_come_before_the_array_that_holds_them():
    qkv = np.zeros((8, 3, 4))
    q, k = qkv[:, 0], qkv[:, 1]
    with Run() as run:
        assert run.launch(address(q), address(k)).names == ["q", "k", "qkv"]
        assert run.launch(address(qkv[2:])).names == ["qkv", "q", "k"]
        assert run.launch(address(qkv) + qkv.nbytes).names == []


def test_members_are_named_as_the_user_would_write_them():
    state = {"layers": [Pair(np.zeros(2), Cache([None, np.zeros(2)]))], 3: (np.zeros(2),)}
    state["itself"] = state
    with Run() as run:
        seen = run.launch(address(state["layers"][0].value.pages[1]), address(state[3][0]))
    assert seen.names == ["state[3][0]", "state['layers'][0].value.pages[1]"]


def test_the_innermost_name_wins_and_a_callers_is_kept_apart():
    def inner(a, *pointers):
        return run.launch(address(a), *pointers)

    a, b = np.zeros(2), np.zeros(3)
    with Run() as run:
        seen = inner(b, address(a))
    assert [(each.name, each.shape) for each in seen.tensors] == [("a", (3,)), ("a'", (2,))]


def test_reused_memory_has_the_name_that_it_had_at_each_launch():
    source = """
first = allocate(np.float32)[:8]
run.launch(address(first))
del first
run.launch(pointer)
second = allocate(np.int16)[:4].reshape(2, 2)
run.launch(address(second))
"""
    pool = np.zeros(64, np.uint8)
    seen = cell(source, allocate=pool.view, pointer=address(pool))
    described = [[(each.name, each.shape, each.dtype) for each in one.tensors] for one in seen]
    assert described == [[("first", (8,), "float32")], [], [("second", (2, 2), "int16")]]


def test_a_result_is_named_once_it_is_assigned_and_a_temporary_never():
    source = """
def operator():
    run.launch(pointer)
    return memory()
y = operator()
run.launch()
del y
operator()
reused = memory()
run.launch()
del reused
first, last = None, operator()
[y for y in ()]
"""
    pool = np.zeros(8)
    seen = cell(source, memory=pool.view, pointer=address(pool))
    assert [each.names for each in seen] == [["y"], [], [], [], ["last"]]


def test_a_result_within_a_function_is_named():
    def operator():
        unnamed = np.zeros(4).view
        run.launch(address(unnamed()))
        return unnamed()

    with Run() as run:
        hidden = operator()
        run.launch()
    assert run.seen[0].names == ["hidden"]
    assert run.seen[0].tensors[0].address == address(hidden)


def test_a_table_of_pointers_brings_in_the_other_arrays():
    group = [np.zeros(4), np.zeros(4)]
    table = np.array([address(each) for each in group], np.uint64)
    with Run() as run:
        assert run.launch(address(table)).names == ["table", "group[0]", "group[1]"]


def test_no_array_is_kept_alive(no_collector):
    def step():
        local = np.zeros(4)
        reference = weakref.ref(local)
        held = [local] * 2 + [np.zeros(1) for _ in range(100)]
        assert run.launch(address(local)).names == ["local"]
        run.launch_on_native_thread(address(local))()
        del local, held
        return reference()

    with Run() as run:
        assert step() is None
    assert run.seen[1].names == ["local"]


def test_the_users_own_locals_stay():
    def step(x):
        settings = locals()
        run.launch(address(x))
        return settings["x"]

    with Run() as run:
        assert step(np.ones(1)) == 1


def test_no_code_of_the_users_runs():
    ran = []

    def spy(self, *_):
        ran.append(type(self))

    overrides = ("__getattribute__", "__iter__", "__len__", "__getitem__", "__repr__", "__bool__")
    spies = dict.fromkeys(overrides, spy) | {"shape": property(spy), "items": spy}
    plain = np.zeros(4)
    array, pointer = plain.view(type("Array", (np.ndarray,), spies)), address(plain)
    key = type("Key", (), spies)()
    holder = type("Holder", (), spies)()
    holder.member = type("List", (list,), spies)([type("Dict", (dict,), spies)({key: array})])
    masked = type("Masked", (), {"__dict__": property(spy)})()
    unhashable = type("Meta", (type,), {"__eq__": spy})("Odd", (), {})()
    del plain, array
    with Run() as run:
        names = run.launch(pointer).names
    assert (names, ran) == (["holder.member[0][0]"], [])
    assert masked is not unhashable


def test_the_work_for_a_launch_does_not_grow_with_the_namespace(monkeypatch):
    described, bounds = [], arrays.bounds
    monkeypatch.setattr(arrays, "bounds", lambda each: described.append(0) or bounds(each))
    names = {f"array{number}": np.zeros(1) for number in range(2000)}
    source = "for _ in range(1000):\n    run.launch(pointer)"
    seen = cell(source, pointer=address(names["array1234"]), **names)
    assert {tuple(each.names) for each in seen} == {("array1234",)}
    assert len(described) < 12 * len(seen)


def test_a_large_container_that_has_changed_is_never_misread():
    blocks = [np.zeros(4) for _ in range(200)]
    with Run() as run:
        pointer, kept = address(blocks[7]), blocks[7].__len__
        assert run.launch(pointer).names == ["blocks[7]"]
        blocks[7] = np.zeros(4)
        assert run.launch(pointer).names == []
    assert kept() == 4
