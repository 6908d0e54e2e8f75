import cv2
import numpy as np
import pytest
import torch
from support.kernel_frames import (
    PACKED_FORMATS,
    YUV_FORMATS,
    blank_image,
    distance,
    in_torch,
    opencv_rgb,
    random_image,
)

from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.pixels import fallback
from neat_bridge.pixels.specs import Image

RGB, I420 = PixelFormat.RGB, PixelFormat.I420


def converted(source, fmt):
    target = blank_image(fmt, *source.planes[0].shape[:2], source.color_space)
    fallback.convert(source, target)
    return target


@pytest.mark.parametrize("have", PACKED_FORMATS)
@pytest.mark.parametrize("want", PACKED_FORMATS)
def test_packed_formats_change_as_in_opencv(have, want):
    source = random_image(have, 7, 9)
    expected = source.planes[0]
    if have is not want:
        code = getattr(cv2, f"COLOR_{have.name}2{want.name}".replace("GRAY8", "GRAY"))
        expected = np.atleast_3d(cv2.cvtColor(expected, code))
    assert distance(converted(source, want).planes[0], expected) <= (want is PixelFormat.GRAY8)


def test_yuv_becomes_opencvs_rgb_across_several_bands():
    source = random_image(I420, 400, 602)
    rgba = converted(source, PixelFormat.BGRA).planes[0]
    assert distance(rgba[..., 2::-1], opencv_rgb(source)) <= 1
    assert (rgba[..., 3] == 255).all()


def test_rgb_becomes_opencvs_yuv_across_several_bands():
    source = random_image(RGB, 400, 602)
    got = np.concatenate([plane.ravel() for plane in converted(source, I420).planes])
    assert distance(got, cv2.cvtColor(source.planes[0], cv2.COLOR_RGB2YUV_I420).ravel()) <= 1


def test_full_range_bt709_is_not_read_as_bt601():
    planes = tuple(np.full((n, n), v, np.uint8) for n, v in ((2, 150), (1, 69), (1, 45)))
    rgb = converted(Image(I420, planes, "bt709-full"), RGB).planes[0]
    assert distance(rgb, np.broadcast_to((19, 200, 41), (2, 2, 3))) <= 1


def test_grey_from_yuv_is_luma_over_the_whole_range():
    planes = (np.uint8([[0, 16], [126, 235]]), np.uint8([[3]]), np.uint8([[250]]))
    grey = converted(Image(I420, planes), PixelFormat.GRAY8).planes[0]
    assert grey.ravel().tolist() == [0, 0, 128, 255]


@pytest.mark.parametrize("fmt", YUV_FORMATS)
def test_yuv_to_yuv_keeps_the_codes_at_odd_sizes(fmt):
    source, (down, across) = random_image(fmt, 7, 9), fmt.traits.subsampling
    y, u, v = (plane >> (fmt.traits.bits - 8 + fmt.traits.shift) for plane in source.planes)
    kept = np.s_[:: 2 // down, :: 2 // across]
    for got, want in zip(converted(source, I420).planes, (y, u[kept], v[kept]), strict=True):
        assert np.array_equal(got, want)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("dtype", "opaque"),
    [(torch.uint16, 65535), (torch.int64, 2**63 - 1), (torch.bfloat16, 1), (torch.float64, 1)],
)
def test_other_dtypes_keep_their_values_and_get_an_opaque_alpha(dtype, opaque, device):
    pixels = in_torch(random_image(RGB, 5, 6), device).planes[0].to(dtype)
    bgra, grey = (torch.zeros(5, 6, n, dtype=dtype, device=device) for n in (4, 1))
    fallback.convert(Image(RGB, (pixels,)), Image(PixelFormat.BGRA, (bgra,)))
    fallback.convert(Image(RGB, (pixels,)), Image(PixelFormat.GRAY8, (grey,)))
    assert torch.equal(bgra[..., :3].double().flip(-1), pixels.double())
    assert set(bgra[..., 3].flatten().tolist()) == {opaque}
    want = pixels.double().cpu().numpy() @ (0.299, 0.587, 0.114)
    assert distance(grey[..., 0].double().cpu(), want) <= 0.5001
