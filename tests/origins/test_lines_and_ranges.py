import asyncio
import sys
import threading
import types

import pytest

from neutrino_lab import NeutrinoError
from neutrino_lab.engine.origins import annotate
from tests.origins.support import Run, library

NVTX = """
calls = []
def push_range(message=None, color=None): calls.append(message)
def pop_range(): calls.append("pop")
class annotate:
    def __init__(self, message=None): self.init_args = (message,)
    def __enter__(self): return self
    def __exit__(self, *_): return False
    def __call__(self, function): return function
"""


def test_the_line_is_the_innermost_outside_libraries():
    with Run() as run:
        through = library("def call(run): return run.launch()")["call"]
        here, seen = sys._getframe().f_lineno, through(run)
    assert (seen.origin.file, seen.origin.line) == (__file__, here)
    assert seen.origin.code == "here, seen = sys._getframe().f_lineno, through(run)"
    assert seen.tuner == ""


def test_a_notebook_cell_gives_its_text():
    shell = pytest.importorskip("IPython").InteractiveShell()
    with Run() as run:
        shell.user_ns["run"] = run
        shell.run_cell("x = 1\nfor _ in range(2):\n    run.launch()  # here").raise_error()
    first, second = (seen.origin for seen in run.seen)
    assert (first.line, first.code) == (3, "run.launch()  # here")
    assert second is first


def test_annotations_nest_and_end_with_an_exception():
    @annotate("inner")
    def failing():
        run.launch()
        raise KeyError

    with Run() as run:
        with annotate("outer"):
            with pytest.raises(KeyError):
                failing()
            run.launch()
        run.launch()
    assert [seen.origin.ranges for seen in run.seen] == [("outer", "inner"), ("outer",), ()]
    assert failing.__name__ == "failing"


def test_an_annotation_may_open_before_the_block_and_cover_a_coroutine():
    @annotate("served")
    async def serve():
        await asyncio.sleep(0)
        return run.launch()

    with annotate("epoch"), Run() as run:
        assert asyncio.run(serve()).origin.ranges == ("epoch", "served")


@pytest.mark.parametrize("name", ["", None, len])
def test_annotate_needs_a_name(name):
    with pytest.raises(NeutrinoError, match="needs a name"):
        annotate(name)


def test_a_thread_of_the_users_has_its_own_ranges():
    def work():
        run.launch()

    with Run() as run, annotate("main"):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert (run.seen[0].origin.code, run.seen[0].origin.ranges) == ("run.launch()", ())


def test_a_librarys_thread_borrows_from_the_call_that_waits_for_it():
    with Run() as run, annotate("step"):
        jitted = run.launch_on_native_thread()
        jitted()
    assert (run.seen[0].origin.code, run.seen[0].origin.ranges) == ("jitted()", ("step",))


def test_no_line_is_borrowed_from_a_thread_that_has_moved_on():
    with Run() as run:
        go, done = threading.Lock(), threading.Lock()
        go.acquire(), done.acquire()
        work = library("def work(run, go, done): go.acquire(); run.launch(); done.release()")
        threading.Thread(target=work["work"], args=(run, go, done)).start()
        go.release(), done.acquire()
    assert run.seen[0].origin.line is None


def test_xlas_threads_are_tuning_while_another_compiles():
    with Run() as run:
        wait = run.launch_on_native_thread()
        code = wait.__code__.replace(co_name="backend_compile_and_load")
        types.FunctionType(code, {**wait.__globals__, "__name__": "jax._src.compiler"})()
        wait()
    assert [seen.tuner for seen in run.seen] == ["XLA's autotuner", ""]


def test_tritons_autotuner_is_recognised_through_the_users_hooks():
    triton = pytest.importorskip("triton")

    def function(x, BLOCK):
        pass

    class Launcher:
        arg_names = ("x", "BLOCK")
        fn = staticmethod(function)

        def run(self, *_, **__):
            run.launch()

    def bench(call, quantiles):
        run.launch()
        call()
        return [1.0] * 3

    configs = [triton.Config({"BLOCK": size}) for size in (16, 32)]
    with Run() as run:
        triton.autotune(configs, [], do_bench=bench)(Launcher()).run(1)
    assert [seen.tuner for seen in run.seen] == ["Triton's autotuner"] * 4 + [""]


def test_nvtx_imported_within_the_block_is_followed_and_left_as_it_was(tmp_path, monkeypatch):
    (tmp_path / "nvtx.py").write_text(NVTX)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "nvtx", None)
    del sys.modules["nvtx"]
    finders = list(sys.meta_path)
    with Run() as run:
        import nvtx

        @nvtx.annotate()
        def step():
            run.launch()

        nvtx.pop_range()
        with annotate("ours"), nvtx.annotate("block"):
            nvtx.push_range(message="pushed")
            step()
            nvtx.pop_range()
            run.launch()
        nvtx.push_range("left open")
    with Run() as later:
        later.launch()
    ranges = [seen.origin.ranges for seen in run.seen + later.seen]
    assert ranges == [("ours", "block", "pushed", "step"), ("ours", "block"), ()]
    assert nvtx.calls == ["pop", "pushed", "pop", "left open"]
    assert nvtx.push_range.__code__.co_filename == nvtx.__file__
    assert nvtx.annotate.__enter__.__code__.co_filename == nvtx.__file__
    assert type(nvtx.__loader__).__name__ == "SourceFileLoader"
    assert sys.meta_path == finders
