"""Needs PyTorch but no device: an operator of our own stands in for one that launches."""

import ctypes
import gc
import sys
import weakref

import pytest

from neutrino_lab.engine.origins import annotate, uncompiled
from tests.origins.support import Run, library

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")

OPERATOR = """
runs = []
@torch.library.custom_op("origins::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float, weight: torch.Tensor) -> torch.Tensor:
    y = x * factor
    for run in runs:
        run.launch(x.data_ptr(), weight.data_ptr(), y.data_ptr())
    return y
scale.register_autograd(lambda _, grad: (scale(grad, 1.0, grad[0]), None, None))
scale.register_fake(lambda x, factor, weight: torch.empty_like(x))

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))
    def forward(self, x):
        return scale(x, 2.0, self.weight)
"""
ours = library(OPERATOR, torch=torch)
scale, Scale = ours["scale"], ours["Scale"]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.Sequential(Scale(), Scale())
        self.head = Scale()

    def forward(self, x):
        hidden = self.blocks(x)
        return self.head(hidden)


@pytest.fixture
def run():
    with Run() as run:
        ours["runs"].append(run)
        yield run
        ours["runs"].clear()


@pytest.mark.parametrize("shape", [(), (4,), (1, 2, 3, 4, 5), (1, 2, 1, 2, 1, 2, 3)])
def test_the_operator_and_its_shapes_are_the_profilers(run, shape):
    x, weight = torch.ones(shape), torch.ones(2, 0)
    cpu = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=cpu, record_shapes=True) as profiler:
        scale(x, 2.0, weight)
    event, origin = profiler.events()[0], run.seen[0].origin
    assert origin.operator == event.name == "origins::scale"
    assert list(map(list, origin.input_shapes)) == event.input_shapes[::2]
    assert (run.launch().origin.operator, run.seen[-1].origin.input_shapes) == ("", ())


def test_an_operator_that_raises_has_ended(run):
    with pytest.raises(RuntimeError):
        torch.ones(2, 3) @ torch.ones(2, 3)
    assert run.launch().origin.operator == ""


def test_modules_and_their_tensors_are_named_from_the_users_variable(run):
    model, batch = Net(), torch.ones(2, 3)
    model(batch)
    assert [(seen.origin.module, seen.names) for seen in run.seen] == [
        ("model.blocks.0", ["model.blocks.0.weight", "x"]),
        ("model.blocks.1", ["model.blocks.1.weight", "input of model.blocks.1", "hidden"]),
        ("model.head", ["model.head.weight", "hidden"]),
    ]


def test_a_module_in_a_list_and_one_with_no_name(run):
    layers, x = [Scale(), Scale()], torch.ones(3)
    for layer in layers:
        layer(x)
    Scale()(x)
    assert [seen.origin.module for seen in run.seen] == ["layers[0]", "layers[1]", "Scale"]


def test_a_backward_launch_has_the_line_and_module_of_its_forward_one(run):
    model = Net()
    loss = model(torch.ones(2, 3, requires_grad=True)).sum()
    with annotate("backward"):
        loss.backward()
    forward, backward = ([seen.origin for seen in part] for part in (run.seen[:3], run.seen[:2:-1]))
    assert [(o.module, o.code) for o in backward] == [(o.module, o.code) for o in forward]
    for origin in backward:
        assert origin.operator.endswith("Backward: origins::scale")
        assert (origin.input_shapes, origin.ranges) == (((2, 3), (3,)), ("backward",))


def test_a_backward_function_of_the_users_has_its_own_line(run):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            run.launch()
            return 2 * x

        @staticmethod
        def backward(_, grad):
            run.launch(grad.data_ptr())
            return 2 * grad

    Double.apply(torch.ones(5, requires_grad=True)).sum().backward()
    forward, backward = run.seen
    assert (forward.origin.operator, backward.origin.operator) == ("Double", "DoubleBackward")
    assert (backward.origin.code, backward.names) == ("run.launch(grad.data_ptr())", ["grad"])


def test_gradients_and_the_optimisers_state_are_named(run):
    model = torch.nn.Linear(3, 3)
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimiser.step()
    seen = run.launch(model.bias.grad.data_ptr(), optimiser.state[model.bias]["exp_avg"].data_ptr())
    assert seen.names == ["model.bias.grad", "optimiser.state[1]['exp_avg']"]


def test_unusual_tensors_are_left_alone(run):
    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_, **__):
            raise AssertionError

    shared, weight = torch.ones(4), torch.ones(4, requires_grad=True)
    with torch.no_grad():
        stale_view = weight[:2].mul_(2)
    pointer = (spy := torch.ones(2, 3).T).data_ptr()
    spy = spy.as_subclass(Spy)
    others = [
        shared._lazy_clone(),
        stale_view,
        torch.eye(3).to_sparse(),
        torch.ones(2, device="meta"),
        torch.nn.LazyLinear(2),
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
    ]
    (found,) = run.launch(pointer).tensors
    assert (found.name, found.shape, found.strides) == ("spy", (3, 2), (4, 12))
    assert torch._C._is_cow_tensor(others[0])


def test_no_tensor_is_kept_alive(run):
    gc.disable()
    try:
        model, x = Net(), torch.ones(2, 3, requires_grad=True)
        model(x).sum().backward()
        references = [weakref.ref(each) for each in (x, model, model.head.weight)]
        del model, x
        assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()


def test_nothing_is_compiled_again():
    graphs, x = [], torch.ones(2, 3)

    def step(x):
        x = x + 1
        with annotate("compiled"):
            return scale(x, 2.0, x) + 1

    compiled = torch.compile(step, backend=lambda graph, _: graphs.append(graph) or graph)
    expected, count = compiled(x), len(graphs)
    with torch._dynamo.config.patch(error_on_recompile=True):
        with Run() as run:
            ours["runs"].append(run)
            try:
                assert torch.equal(compiled(x), expected)
            finally:
                ours["runs"].clear()
        sys.modules["imported_later"] = sys
        compiled(x)
        del sys.modules["imported_later"]
    assert len(graphs) == count == 1
    assert [seen.origin.operator for seen in run.seen] == ["origins::scale"]


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_launch_after_a_graph_break_is_not_compiled():
    hook = library("def call():\n    for run in runs: run.launch(1 << 40)", runs=[])
    launch = ctypes.CFUNCTYPE(None)(uncompiled(hook["call"]))

    @torch.compile(backend="eager")
    def step(x):
        x = x + 1
        launch()
        return x * 2

    x, frames = torch.ones(3), torch._dynamo.utils.counters["frames"]
    step(x)
    before = frames["total"]
    with Run() as run:
        hook["runs"].append(run)
        step(x)
    assert (frames["total"], run.seen[0].origin.code) == (before, "launch()")
