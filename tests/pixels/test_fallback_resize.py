import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from support.kernel_frames import (
    PACKED_FORMATS,
    YUV_FORMATS,
    distance,
    in_torch,
    noise,
    opencv_rgb,
    plain_levels,
    random_image,
    resampled,
    stretch,
)

from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.pixels import fallback
from neat_bridge.pixels.specs import Axis, Filter, Geometry, Image, Job, Levels

RGB, GRAY = PixelFormat.RGB, PixelFormat.GRAY8
SIZE_PAIRS = [
    ((1, 1), (1, 1)),
    ((1, 1), (5, 3)),
    ((40, 60), (1, 1)),
    ((48, 64), (24, 32)),
    ((48, 63), (16, 21)),
    ((30, 41), (30, 17)),
    ((2000, 10), (300, 20)),
    ((700, 500), (301, 333)),
    *(tuple(map(tuple, pair)) for pair in np.random.default_rng(1).integers(1, 90, (40, 2, 2))),
]


def cases(rule):
    for shape, size in SIZE_PAIRS:
        size = tuple(map(int, size))
        frame = noise(*shape, 3)
        yield frame, size, resampled(Image(RGB, (frame,)), stretch(frame.shape, size, rule))


@pytest.mark.parametrize(
    ("rule", "flag", "limit"),
    [
        (Filter.CV_NEAREST, cv2.INTER_NEAREST, 0),
        (Filter.CV_LINEAR, cv2.INTER_LINEAR, 1),
        (Filter.CV_CUBIC, cv2.INTER_CUBIC, 1),
        (Filter.CV_AREA, cv2.INTER_AREA, 1),
    ],
)
def test_gives_opencvs_pixels(rule, flag, limit):
    for frame, size, got in cases(rule):
        want = cv2.resize(frame, size[::-1], interpolation=flag)
        assert distance(got, want) <= limit, (frame.shape, size)


@pytest.mark.parametrize("name", ["NEAREST", "BILINEAR", "BICUBIC", "BOX", "HAMMING", "LANCZOS"])
def test_gives_pillows_pixels(name):
    for frame, size, got in cases(Filter[f"PIL_{name}"]):
        want = np.asarray(PIL.Image.fromarray(frame).resize(size[::-1], PIL.Image.Resampling[name]))
        assert distance(got, want) == 0, (frame.shape, size)


def test_picks_the_pixels_that_torch_picks():
    for frame, size, got in cases(Filter.TORCH_NEAREST):
        batch = torch.from_numpy(frame).permute(2, 0, 1)[None]
        want = torch.nn.functional.interpolate(batch, size, mode="nearest")[0].permute(1, 2, 0)
        assert distance(got, want) == 0, (frame.shape, size)


@pytest.mark.parametrize("flip", [False, True])
def test_cuts_crops_flips_pads_and_normalises(flip):
    frame = noise(50, 70, 3)
    geometry = Geometry(
        Axis(5, 40, 30, 3, 20, 2), Axis(7, 50, 64, 10, 33, 4), Filter.CV_LINEAR, flip
    )
    levels = Levels(PixelFormat.BGR, TensorDType.Float32, (0.5, 1, -1), (1, 2, 3), (10, 20, 30))
    kept = cv2.resize(frame[5:45, 7:57], (64, 30))[3:23, 10:43, ::-1]
    want = np.tile(np.float32(levels.pad), (25, 40, 1))
    want[2:22, 4:37] = kept[:, ::-1] if flip else kept
    got = resampled(Image(RGB, (frame,)), geometry, levels, (25, 40))
    assert distance(got, want * levels.gain + levels.bias) <= 1


@pytest.mark.parametrize("fmt", PACKED_FORMATS)
@pytest.mark.parametrize("color", [RGB, PixelFormat.BGR, GRAY])
def test_reads_every_packed_format_as_opencv_does(fmt, color):
    image = random_image(fmt, 9, 11)
    want = image.planes[0]
    if fmt is not color:
        code = f"COLOR_{fmt.name}2{color.name}".replace("GRAY8", "GRAY")
        want = np.atleast_3d(cv2.cvtColor(want, getattr(cv2, code)))
    got = resampled(image, stretch((9, 11), (9, 11), Filter.CV_LINEAR), plain_levels(color))
    assert distance(got, want) <= 0.6


@pytest.mark.parametrize("fmt", [f for f in YUV_FORMATS if f.traits.subsampling == (2, 2)])
def test_yuv_is_opencvs_even_in_a_cut_with_an_odd_origin(fmt):
    geometry = Geometry(Axis(3, 31, 20, 0, 20, 0), Axis(5, 40, 27, 0, 27, 0), Filter.CV_LINEAR)
    rgb = opencv_rgb(random_image(PixelFormat.I420, 40, 50, smooth=True))
    got = resampled(random_image(fmt, 40, 50, smooth=True), geometry)
    assert distance(got, cv2.resize(rgb[3:34, 5:45], (27, 20))) <= 2


@pytest.mark.parametrize("dtype", [TensorDType.UInt8, TensorDType.Int8])
def test_integer_outputs_round_half_to_even_and_saturate(dtype):
    frame = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    levels = Levels(GRAY, dtype, (2.5,), (-200.0,), (0.0,))
    got = resampled(Image(GRAY, (frame,)), stretch((16, 16), (16, 16), Filter.CV_LINEAR), levels)
    span = np.iinfo(dtype.carrier)
    assert np.array_equal(got, np.clip(np.rint(frame * 2.5 - 200), span.min, span.max))


def test_bfloat16_reaches_numpy_in_its_carrier():
    image, geometry = random_image(RGB, 8, 8), stretch((8, 8), (5, 5), Filter.CV_CUBIC)
    got = resampled(image, geometry, plain_levels(dtype=TensorDType.BFloat16))
    want = torch.from_numpy(resampled(image, geometry)).bfloat16()
    assert torch.equal(torch.from_numpy(got).view(torch.bfloat16), want)


@pytest.mark.parametrize(("dtype", "top"), [(np.uint16, 65535), (np.float32, 1), (np.float64, -9)])
def test_wide_sources_are_resized_in_their_own_range(dtype, top):
    frame = (noise(31, 45, 3) / 255 * top).astype(dtype)
    got = resampled(in_torch(Image(RGB, (frame,))), stretch((31, 45), (50, 20), Filter.CV_CUBIC))
    want = cv2.resize(frame, (20, 50), interpolation=cv2.INTER_CUBIC)
    assert distance(got, want) <= abs(top) * 2e-5


def test_a_nan_reaches_only_the_pixels_that_it_is_part_of():
    frame = np.ones((8, 8, 1), np.float32)
    frame[3, 3] = np.nan
    geometry = stretch((8, 8), (4, 4), Filter.CV_AREA)
    got = resampled(Image(GRAY, (frame,)), geometry, plain_levels(GRAY))
    assert np.argwhere(np.isnan(got)).tolist() == [[1, 1, 0]]


def test_reads_reversed_read_only_arrays():
    frame = noise(20, 30, 3)[::-1, ::-1]
    frame.flags.writeable = False
    got = resampled(Image(RGB, (frame,)), stretch((20, 30), (9, 9), Filter.CV_LINEAR))
    assert distance(got, cv2.resize(frame, (9, 9))) <= 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("fmt", [*PACKED_FORMATS, *YUV_FORMATS])
def test_torch_planes_give_what_numpy_planes_give(fmt, device):
    image, geometry = random_image(fmt, 33, 46), stretch((33, 46), (20, 50), Filter.CV_CUBIC, True)
    out = torch.empty(3, 20, 50, device=device)
    with torch.autocast(device, torch.bfloat16):
        fallback.resample([Job(in_torch(image, device), geometry, out)], plain_levels())
    assert distance(out.cpu().permute(1, 2, 0), resampled(image, geometry)) < 1e-3


class LargestResult(torch.overrides.TorchFunctionMode):
    nbytes = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.nbytes = max(self.nbytes, result.nbytes)
        return result


@pytest.mark.parametrize("size", [(1, 1500), (1000, 1), (1000, 1500)])
def test_no_intermediate_is_near_the_frames_size(size):
    frame = np.zeros((1000, 1500, 3), np.uint8)
    with LargestResult() as largest:
        resampled(Image(RGB, (frame,)), stretch(frame.shape, size, Filter.CV_AREA))
    assert 0 < largest.nbytes < frame.nbytes / 4


class ResultTypes(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.seen.add(getattr(result, "dtype", None))
        return result


@pytest.mark.parametrize("name", ["BILINEAR", "BICUBIC", "BOX", "HAMMING", "LANCZOS"])
def test_on_a_device_pillows_pixels_need_no_float64(name, monkeypatch):
    monkeypatch.setattr(fallback.samples, "on_host", lambda plane: False)
    monkeypatch.setattr(fallback.samples, "_DEVICE_BAND", 1 << 14)
    for shape, size in [*SIZE_PAIRS[:8], ((3000, 40), (3, 50))]:
        frame, geometry = noise(*shape, 3), stretch(shape, size, Filter[f"PIL_{name}"])
        with ResultTypes() as types:
            got = resampled(in_torch(Image(RGB, (frame,))), geometry)
        want = PIL.Image.fromarray(frame).resize(size[::-1], PIL.Image.Resampling[name])
        assert distance(got, np.asarray(want)) == 0, (shape, size)
        assert torch.float32 in types.seen
        assert torch.float64 not in types.seen
