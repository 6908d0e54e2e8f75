"""What only a GPU can show of the CUDA back end: its machine code, streams, threads and graphs."""

import contextlib
import sys
import threading

import numpy as np
import pytest
import torch
from support.cuda_cases import (
    BOXES,
    RULES,
    VARIANTS,
    check_variant,
    counted_launches,
    name_of,
    on_cpu,
    values,
)
from support.cuda_on_host import forget_kernels
from support.kernel_frames import distance, noise
from support.preprocessing import in_levels, photo

import neat_bridge as nb
from neat_bridge.pixels import cuda
from neat_bridge.pixels.cuda import backend
from neat_bridge.pixels.cuda.driver import Gpu

# A warning would mean that the fallback ran in the kernel's place.
pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:neat_bridge's CUDA kernel")]

# About a fifth of a second, in clock cycles.
A_WHILE = 400_000_000


def on_gpu(array):
    return torch.from_numpy(array).cuda()


@pytest.fixture
def launches(monkeypatch):
    return counted_launches(monkeypatch)


@contextlib.contextmanager
def no_waiting():
    """Fail if the block synchronises: through torch, or in any way that drains the stream."""
    torch.cuda._sleep(A_WHILE)
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("variant", VARIANTS, ids=name_of)
def test_every_variant_gives_the_cpus_pixels(variant, launches):
    check_variant(variant, "cuda")
    assert launches


@pytest.mark.parametrize("rule", RULES)
def test_a_warm_call_never_waits_even_with_new_geometry(rule):
    pre, frame = nb.Preprocess(rule, fmt="rgb"), photo(200, 300)
    there = on_gpu(frame)

    def work(source, shift):
        boxes = np.add(BOXES, shift)
        return pre(source, roi=boxes[9].tolist()), pre.batch([source] * 3), pre.crops(source, boxes)

    work(there, 0)
    with no_waiting():
        results = work(there, 7)
    for got, want in zip(results, work(frame, 7), strict=True):
        assert distance(values(got), values(want)) < 1e-6


def test_work_follows_what_is_queued_on_the_current_stream():
    pre, frame, stream = nb.Preprocess(RULES[0], fmt="rgb"), photo(90, 140), torch.cuda.Stream()
    there, blank = on_gpu(frame), on_gpu(frame * 0)
    pre(there)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(A_WHILE)
        blank.copy_(there)
        got = values(pre(blank))
    assert distance(got, on_cpu(pre, frame)) == 0


@pytest.mark.parametrize("warm", [True, False])
@pytest.mark.parametrize("rule", RULES)
def test_a_graph_replays_on_new_pixels(rule, warm, monkeypatch):
    forget_kernels(monkeypatch)
    pre, frame, graph = nb.Preprocess(rule, fmt="rgb"), photo(200, 300), torch.cuda.CUDAGraph()
    there = on_gpu(frame * 0)
    if warm:
        pre(there), pre.crops(there, BOXES)
    with torch.cuda.graph(graph):
        one, crops = pre(there).to_torch(), pre.crops(there, BOXES).to_torch()
    # Other calls must leave the graph's arguments as they were.
    pre.crops(there, BOXES[::-1])
    there.copy_(on_gpu(frame))
    graph.replay()
    assert distance(one.cpu(), on_cpu(pre, frame)) == 0
    assert distance(crops.cpu(), on_cpu(pre.crops, frame, BOXES)) == 0


def test_threads_that_have_never_used_cuda_share_the_kernel(monkeypatch):
    forget_kernels(monkeypatch)
    pre, frames = nb.Preprocess(RULES[0], fmt="rgb"), [photo(70 + n, 90) for n in range(4)]
    there, outs = list(map(on_gpu, frames)), torch.zeros(4, 50, 3, 64, 64, device="cuda")

    def work(frame, many):
        for out in many:
            pre(frame, out=out)

    threads = [threading.Thread(target=work, args=pair) for pair in zip(there, outs, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for frame, many in zip(frames, outs.cpu(), strict=True):
        assert distance(many, np.stack([on_cpu(pre, frame)] * 50)) == 0


def test_work_runs_on_the_frames_own_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    pre, frame = nb.Preprocess(RULES[0], fmt="rgb"), photo(90, 140)
    result = pre(torch.from_numpy(frame).to("cuda:1"))
    assert (result.to_torch().get_device(), torch.cuda.current_device()) == (1, 0)
    assert distance(values(result), on_cpu(pre, frame)) == 0


def test_the_gpu_and_its_back_end_are_described():
    assert cuda.describe() == (torch.cuda.get_device_name(), "cuda", None)


@pytest.mark.parametrize("rule", RULES)
def test_without_the_bindings_the_fallback_runs_and_never_waits(rule, monkeypatch, launches):
    forget_kernels(monkeypatch)
    monkeypatch.setattr(backend, "_gpu", Gpu)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    pre, frame = in_levels(rule), noise(300, 400, 3)
    there = on_gpu(frame)
    with pytest.warns(RuntimeWarning, match="pip install 'cuda-bindings"):
        pre(there)
    # The first pass fills torch's cache of pinned memory.
    for block in (contextlib.nullcontext, no_waiting):
        torch.cuda.synchronize()
        torch.cuda._sleep(A_WHILE)
        with block():
            result = pre(there)
    assert distance(values(result), on_cpu(pre, frame)) <= (0 if rule.antialias else 0.05)
    assert (launches, cuda.describe().backend) == ([], "torch")
    with (
        pytest.raises(nb.DeviceError, match="cannot capture"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        pre(there)


@pytest.mark.parametrize(("source", "result"), [("float64", "float64"), ("uint8", "float8_e5m2")])
def test_types_that_the_kernel_lacks_take_the_fallback(source, result, launches):
    pre = in_levels(nb.Letterbox(64, interpolation="nearest"), dtype=result)
    frame = photo(90, 140).astype(source)
    assert distance(values(pre(on_gpu(frame))), values(pre(frame))) == 0
    assert launches == []
