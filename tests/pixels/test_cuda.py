"""The CUDA back end on a GPU."""

import contextlib
import sys
import threading

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from support.cuda_cases import VARIANTS, check_variant, name_of
from support.cuda_on_host import forget_kernels
from support.kernel_frames import PACKED_FORMATS, YUV_FORMATS, distance, noise
from support.preprocessing import MEAN, STD, in_levels, photo

import neat_bridge as nb
from neat_bridge.pixels import cuda, native
from neat_bridge.pixels.cuda import backend
from neat_bridge.pixels.cuda.driver import Gpu

# A warning would mean that the fallback ran in the kernel's place.
pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:neat_bridge's CUDA kernel")]

RULES = [nb.Letterbox(64), nb.CenterCrop(48, 56, interpolation="cubic", antialias=True)]
BOXES = [[3 + n, 2 * n, 40 + 3 * n, 50 + 2 * n] for n in range(40)]
# About a fifth of a second, in clock cycles.
A_WHILE = 400_000_000


def on_gpu(array):
    return torch.from_numpy(array).cuda()


def values(result):
    return result.to_torch().cpu().double().numpy()


def on_cpu(call, *args, **settings):
    with native.forced_isa("scalar"):
        return values(call(*args, **settings))


@pytest.fixture
def launches(monkeypatch):
    """The number of jobs in each launch, other than those of self-checks."""
    counts, launch = [], Gpu.launch

    def counted(self, kernel, tiles, jobs, argument, stream):
        counts.extend([jobs] * isinstance(stream, int))
        launch(self, kernel, tiles, jobs, argument, stream)

    monkeypatch.setattr(Gpu, "launch", counted)
    return counts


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


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"])
def test_antialiased_filters_give_pillows_pixels_exactly(name, launches):
    pairs = [((1080, 1920), (256, 455)), ((375, 500), (224, 224)), ((40, 30), (97, 211))]
    pairs += [((2000, 10), (300, 20)), ((900, 3000), (3, 5)), ((64, 64), (64, 31))]
    for shape, size in pairs:
        frame, pre = (
            noise(*shape, 3),
            in_levels(nb.Stretch(size, interpolation=name, antialias=True)),
        )
        want = PIL.Image.fromarray(frame).resize(size[::-1], PIL.Image.Resampling[name.upper()])
        assert distance(values(pre(on_gpu(frame))), np.asarray(want)) == 0, (shape, size)
    assert len(launches) == len(pairs)


@pytest.mark.parametrize("name", ["nearest", "linear", "cubic", "area"])
def test_other_filters_are_within_a_level_of_opencv(name):
    flag = getattr(cv2, f"INTER_{name.upper()}")
    for shape, size in [
        ((1080, 1920), (360, 640)),
        ((375, 500), (224, 224)),
        ((40, 300), (97, 21)),
    ]:
        frame = noise(*shape, 3)
        got = values(in_levels(nb.Stretch(size, interpolation=name))(on_gpu(frame)))
        assert distance(got, cv2.resize(frame, size[::-1], interpolation=flag)) <= (flag > 0)


def frame_in(fmt):
    traits = fmt.traits
    if not traits.planes:
        return nb.Tensor.from_numpy(noise(90, 140, traits.channels), layout="hwc", fmt=fmt)
    planes = [noise(*traits.plane_shape(role, 91, 141), seed=role.value) for role in traits.planes]
    if traits.bits > 8:
        planes = [codes.astype(np.uint16) << (2 + traits.shift) for codes in planes]
    return nb.Tensor.from_planes(fmt, *planes, color_space="bt709")


@pytest.mark.parametrize("fmt", [*PACKED_FORMATS, *YUV_FORMATS], ids=str)
def test_preprocess_gives_the_cpus_result_from_every_format(fmt, launches):
    frame = frame_in(fmt)
    for rule in RULES:
        pre, where = nb.Preprocess(rule, mean=MEAN, std=STD), {"roi": (5, 3, 120, 88), "flip": True}
        assert distance(values(pre(frame.to("cuda"), **where)), on_cpu(pre, frame, **where)) == 0
    assert launches == [1, 1]


@pytest.mark.parametrize(
    "settings",
    [
        {"layout": "hwc", "color": "bgr", "dtype": "float16"},
        {"dtype": "bfloat16", "mean": MEAN, "std": STD},
        {"color": "gray"},
        {"dtype": "uint8", "layout": "hwc"},
        {"quant": nb.QuantSpec(0.02, -3), "mean": MEAN, "std": STD},
        {"tess": (3, 8, 8)},
    ],
    ids=str,
)
def test_preprocess_gives_the_cpus_result_in_every_form(settings, launches):
    frame, pre = photo(90, 140), nb.Preprocess(RULES[0], fmt="rgb", **settings)
    # The rows are pitched, and begin at an odd address.
    pitched = on_gpu(np.pad(frame, ((0, 0), (1, 6), (0, 0))))[:, 1:-6]
    assert distance(values(pre(pitched)), on_cpu(pre, frame)) == 0
    assert launches == [1]


@pytest.mark.parametrize("rule", RULES)
def test_mixed_sizes_and_crops_take_one_launch_for_each_32(rule, launches):
    pre, frames = nb.Preprocess(rule, fmt="rgb"), [photo(60 + n, 200 - 3 * n) for n in range(34)]
    flips, there = [n % 2 == 0 for n in range(34)], list(map(on_gpu, frames))
    got = values(pre.batch(there, flips=flips))
    assert distance(got, on_cpu(pre.batch, frames, flips=flips)) == 0
    got = values(pre.crops(there[0], BOXES))
    assert distance(got, on_cpu(pre.crops, frames[0], BOXES)) == 0
    assert launches == [32, 2, 32, 8]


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
