"""The CUDA kernel's pixels, through the public API: on a GPU, and with its source as host code."""

from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from support.cuda_cases import BOXES, RULES, counted_launches, on_cpu, values
from support.cuda_on_host import HostGpu
from support.kernel_frames import PACKED_FORMATS, YUV_FORMATS, distance, noise
from support.preprocessing import MEAN, STD, in_levels, photo

import neat_bridge as nb
from neat_bridge.pixels import cuda

# A warning would mean that the fallback ran in the kernel's place.
pytestmark = pytest.mark.filterwarnings("error:neat_bridge's CUDA kernel")


class Place(NamedTuple):
    device: str
    launches: list[int]

    def frame(self, array):
        return nb.Tensor.from_numpy(array, layout="hwc", fmt="rgb").to(self.device)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return HostGpu([], tmp_path_factory.mktemp("host"))


@pytest.fixture(
    params=[
        pytest.param("cuda", marks=pytest.mark.cuda),
        pytest.param("host", marks=pytest.mark.kernel_builds),
    ]
)
def gpu(request, host, monkeypatch):
    if request.param == "cuda":
        yield Place("cuda", counted_launches(monkeypatch))
        return
    monkeypatch.setattr(cuda, "supports", lambda job, _: torch.is_tensor(job.source.planes[0]))
    earlier = nb.bind_device("sima_cvu", "cpu")
    yield Place("sima_cvu", host.stand_in(monkeypatch).launches)
    nb.bind_device("sima_cvu", earlier)


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"])
def test_antialiased_filters_give_pillows_pixels_exactly(name, gpu):
    pairs = [((1080, 1920), (256, 455)), ((375, 500), (224, 224)), ((40, 30), (97, 211))]
    pairs += [((2000, 10), (300, 20)), ((900, 3000), (3, 5)), ((64, 64), (64, 31))]
    for shape, size in pairs:
        frame, pre = (
            noise(*shape, 3),
            in_levels(nb.Stretch(size, interpolation=name, antialias=True)),
        )
        want = PIL.Image.fromarray(frame).resize(size[::-1], PIL.Image.Resampling[name.upper()])
        assert distance(values(pre(gpu.frame(frame))), np.asarray(want)) == 0, (shape, size)
    assert len(gpu.launches) == len(pairs)


@pytest.mark.parametrize("name", ["nearest", "linear", "cubic", "area"])
def test_other_filters_are_within_a_level_of_opencv(name, gpu):
    flag = getattr(cv2, f"INTER_{name.upper()}")
    for shape, size in [
        ((1080, 1920), (360, 640)),
        ((375, 500), (224, 224)),
        ((40, 300), (97, 21)),
    ]:
        frame = noise(*shape, 3)
        got = values(in_levels(nb.Stretch(size, interpolation=name))(gpu.frame(frame)))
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
def test_preprocess_gives_the_cpus_result_from_every_format(fmt, gpu):
    frame = frame_in(fmt)
    for rule in RULES:
        pre, where = nb.Preprocess(rule, mean=MEAN, std=STD), {"roi": (5, 3, 120, 88), "flip": True}
        assert (
            distance(values(pre(frame.to(gpu.device), **where)), on_cpu(pre, frame, **where)) == 0
        )
    assert gpu.launches == [1, 1]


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
def test_preprocess_gives_the_cpus_result_in_every_form(settings, gpu):
    frame, pre = photo(90, 140), nb.Preprocess(RULES[0], fmt="rgb", **settings)
    # The rows are pitched, and begin at an odd address.
    pitched = gpu.frame(np.pad(frame, ((0, 0), (1, 6), (0, 0))))[:, 1:-6]
    assert distance(values(pre(pitched)), on_cpu(pre, frame)) == 0
    assert gpu.launches == [1]


@pytest.mark.parametrize("rule", RULES)
def test_mixed_sizes_and_crops_take_one_launch_for_each_32(rule, gpu):
    pre, frames = nb.Preprocess(rule, fmt="rgb"), [photo(60 + n, 200 - 3 * n) for n in range(34)]
    flips, there = [n % 2 == 0 for n in range(34)], list(map(gpu.frame, frames))
    got = values(pre.batch(there, flips=flips))
    assert distance(got, on_cpu(pre.batch, frames, flips=flips)) == 0
    # The first box is empty, and the last ten lie outside the frame.
    boxes = [[5, 5, 5, 9], *BOXES]
    got = values(pre.crops(there[0], boxes))
    assert distance(got, on_cpu(pre.crops, frames[0], boxes)) == 0
    assert gpu.launches == [32, 2, 32, 9]


def test_drop_ins_give_the_pixels_that_their_originals_take_from_pillow(gpu):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    from neat_bridge.transforms import from_torchvision

    frame = photo(375, 500)
    finish = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    evaluation = [v2.Resize(256, v2.InterpolationMode.BICUBIC), v2.CenterCrop(224)]
    training = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    for seed, steps in enumerate([evaluation, training, training, training]):
        original = v2.Compose(steps + finish)
        torch.manual_seed(seed)
        want = original(PIL.Image.fromarray(frame))
        torch.manual_seed(seed)
        assert distance(from_torchvision(original)(gpu.frame(frame)).cpu(), want) < 1e-5
    assert gpu.launches == [1] * 4
