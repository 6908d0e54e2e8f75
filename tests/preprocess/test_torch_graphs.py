"""Preprocessing inside a function that torch traces or compiles."""

import warnings

import pytest
import torch
from support.preprocessing import photo

import neat_bridge as nb

PRE, YOLO = nb.Preprocess(nb.Letterbox(8), fmt="bgr"), nb.transforms.yolo(8)
FRAMES = [torch.from_numpy(photo(12, 16).copy()), torch.full((12, 16, 3), 9, dtype=torch.uint8)]
CALLS = {
    "call": lambda x: PRE(x // 2).to_torch() * 2,
    "batch": lambda x: PRE.batch([x // 2]).to_torch() * 2,
    "crops": lambda x: PRE.crops(x // 2, [[1, 1, 9, 9]]).to_torch() * 2,
    "drop-in": lambda x: YOLO(nb.Tensor.from_torch(x // 2, fmt="bgr")) * 2,
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
can_trace = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no tracer")


@can_trace
@pytest.mark.filterwarnings("ignore")
@each_call
def test_jit_trace_is_refused_instead_of_freezing_the_frame(call):
    with pytest.raises(nb.ExchangeError, match=r"jit\.trace"):
        torch.jit.trace(call, FRAMES[0])


@can_trace
@pytest.mark.filterwarnings("ignore")
def test_a_traced_torchvision_drop_in_follows_its_input():
    from torchvision import transforms

    original = transforms.Compose([transforms.Resize(6), transforms.ConvertImageDtype(torch.float)])
    fast = nb.transforms.from_torchvision(original)
    first, second = (frame.permute(2, 0, 1) for frame in FRAMES)
    assert torch.equal(torch.jit.trace(lambda x: fast(x), first)(second), original(second))


@each_call
def test_compile_breaks_the_graph_once_and_says_nothing(call):
    torch.compiler.reset()
    breaks = torch._dynamo.utils.counters["graph_break"]
    breaks.clear()
    compiled = torch.compile(call, backend="eager")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for frame in FRAMES:
            assert torch.equal(compiled(frame), call(frame))
    assert sum(breaks.values()) == 1


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.activation = torch.nn.ReLU()

    def forward(self, x):
        return self.activation(PRE(x // 2).to_torch())


@torch.compiler.disable
def prepare(x):
    return PRE(x).to_torch()


@pytest.mark.parametrize(
    "model", [Model(), lambda x: prepare(x // 2).relu()], ids=["module", "helper"]
)
def test_the_work_on_either_side_of_a_call_is_compiled(model):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph.forward

    torch.compiler.reset()
    assert torch.equal(torch.compile(model, backend=backend)(FRAMES[0]), model(FRAMES[0]))
    assert [("//" in code, "relu" in code) for code in graphs] == [(True, False), (False, True)]
