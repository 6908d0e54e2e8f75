import cv2
import numpy as np
import pytest
from support.bridge import bound, noise, records, yuv_planes

import neat_bridge as nb

torch = pytest.importorskip("torch")

PACKED = {"rgb": "RGB", "bgr": "BGR", "rgba": "RGBA", "bgra": "BGRA", "gray8": "GRAY"}
PLANAR = ["nv12", "nv21", "i420", "i422", "i444", "p010", "i420p10", "i422p10", "i444p10"]
WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
SPACES = [name + suffix for name in WEIGHTS for suffix in ("", "-full")]


def farthest(tensor, expected):
    return np.abs(np.asarray(tensor).astype(float) - expected).max()


def by_the_equations(y, u, v, space):
    kr, kb = WEIGHTS[space.removesuffix("-full")]
    unit = 4 if y.dtype == np.uint16 else 1
    rows, columns = (np.arange(n) // -(-n // m) for n, m in zip(y.shape, u.shape, strict=True))
    u, v = (plane[rows][:, columns] - 128.0 * unit for plane in (u, v))
    if space.endswith("-full"):
        y, u, v = (plane / (256 * unit - 1) for plane in (y, u, v))
    else:
        y, u, v = (y - 16.0 * unit) / (219 * unit), u / (224 * unit), v / (224 * unit)
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    return np.clip(np.dstack([red, green, blue]) * 255, 0, 255)


@pytest.mark.parametrize("target", list(nb.TensorDType), ids=lambda dtype: dtype.label)
@pytest.mark.parametrize("flipped", [False, True])
def test_a_cast_has_torchs_values(target, flipped):
    values = np.random.default_rng(0).uniform(0, 120, (300, 301))[:: -1 if flipped else 1]
    with records("View", "Convert" if target.label != "float64" else "Pack"):
        result = nb.Tensor.from_numpy(values).to(target, copy=True)
    expected = torch.from_numpy(values.copy()).to(getattr(torch, target.label))
    assert torch.equal(result.to_torch().view(torch.uint8), expected.view(torch.uint8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", ["hwc", "chw", "nchw"])
def test_a_frame_is_cast_exactly(dtype, layout):
    view = nb.Tensor.from_cv_mat(noise(9, 37, 3)).to_layout(layout)
    assert torch.equal(view.to(dtype).to_torch(), view.to_torch().to(dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(("source", "target"), [(s, t) for s in PACKED for t in PACKED if s != t])
def test_packed_formats_convert_as_in_opencv(source, target, dtype):
    channels = () if source == "gray8" else (len(source),)
    frame = noise(9, 70, *channels, dtype=dtype)[1:, 3:]
    with records("View", "Convert"):
        result = nb.Tensor.from_cv_mat(frame, source).to_format(target)
    expected = cv2.cvtColor(frame, getattr(cv2, f"COLOR_{PACKED[source]}2{PACKED[target]}"))
    assert (result.shape, result.dtype.label) == (expected.shape, expected.dtype.name)
    assert farthest(result, expected) <= (1 if target == "gray8" else 0)


def test_a_batch_converts_frame_by_frame_in_its_own_layout():
    batch = noise(2, 3, 5, 7)
    tensor = nb.Tensor.from_numpy(batch, layout="nchw", fmt="bgr")
    assert np.array_equal(tensor.to_format("rgb"), batch[:, ::-1])
    assert tensor.to_format("gray").shape == (2, 1, 5, 7)
    assert tensor[:0].to_format("rgba").shape == (0, 4, 5, 7)


@pytest.mark.parametrize("fmt", ["nv12", "nv21", "i420", "yuyv", "uyvy"])
@pytest.mark.parametrize("target", ["rgb", "bgr", "rgba", "bgra"])
def test_limited_bt601_is_within_one_level_of_opencv(fmt, target):
    mat = noise(24, 70, 2) if fmt in ("yuyv", "uyvy") else noise(36, 70)
    code = getattr(cv2, f"COLOR_YUV2{target.upper()}_{fmt.upper()}")
    with records("View", "Convert") as log:
        result = nb.Tensor.from_cv_mat(mat, fmt).to_format(target)
    assert farthest(result, cv2.cvtColor(mat, code)) <= 1
    assert "bt601 (assumed)" in log.traces[1].src_desc


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("fmt", PLANAR)
@pytest.mark.parametrize("size", [(1, 1), (5, 67), (6, 40)])
def test_yuv_is_within_one_level_of_the_defining_equations(fmt, space, size):
    (y, u, v), planes = yuv_planes(fmt, *size)
    if space == "bt601" and y.dtype == np.uint8:
        y = np.maximum(y, 16)  # As OpenCV does, which is the reference for this one.
    tensor = nb.Tensor.from_planes(fmt, *planes, color_space=space)
    expected = by_the_equations(y, u, v, space)
    assert farthest(tensor.to_format("rgb"), expected) <= 1
    assert farthest(tensor.to_cv_mat(), expected[..., ::-1]) <= 1


def test_the_bt709_full_range_example():
    y, u, v = (np.full(s, n, np.uint8) for s, n in (((2, 2), 150), ((1, 1), 69), ((1, 1), 45)))
    tensor = nb.Tensor.from_planes("i420", y, u, v, color_space="bt709-full")
    assert farthest(tensor.to_format("rgb"), np.array([19, 200, 41])) <= 1


def test_bgr_becomes_i420_as_in_opencv():
    frame = noise(12, 70, 3)
    mat = nb.Tensor.from_cv_mat(frame).to_cv_mat("i420")
    assert farthest(mat, cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420)) <= 1


@pytest.mark.parametrize("space", SPACES)
def test_a_flat_colour_survives_the_way_to_yuv_and_back(space):
    frame = np.full((5, 7, 3), (20, 200, 40), np.uint8)
    yuv = nb.Tensor.from_cv_mat(frame, "rgb").to_format("nv12", color_space=space)
    assert yuv.color_space == space
    assert farthest(yuv.to_format("rgb"), frame) <= 2


@pytest.mark.parametrize("source", ["nv12", "nv21", "i420"])
@pytest.mark.parametrize("target", ["nv12", "i420"])
def test_one_4_2_0_format_becomes_another_without_loss(source, target):
    planes = yuv_planes(source, 5, 7)[1]
    result = nb.Tensor.from_planes(source, *planes, color_space="bt709").to_format(target)
    assert result.copy_payload_bytes() == b"".join(p.tobytes() for p in yuv_planes(target, 5, 7)[1])
    assert result.color_space == "bt709"


@pytest.mark.parametrize("target", [None, "cpu"], ids=["emulated", "through torch"])
@pytest.mark.parametrize("fmt", ["nv12", "i420p10"])
def test_a_device_converts_as_the_host_does(target, fmt):
    tensor = nb.Tensor.from_planes(fmt, *yuv_planes(fmt, 5, 7)[1])
    with bound("sima_cvu", target):
        result = tensor.cvu().to_format("bgr")
    assert result.device.type is nb.DeviceType.SIMA_CVU
    assert farthest(result, tensor.to_cv_mat()) <= 1


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda t: t.relabel(fmt="unknown").to_format("rgb"), "relabel"),
        (lambda t: t.to_format("yuyv"), "Convert to one of"),
        (lambda t: t.to("float32").to_format("nv12"), "uint8"),
        (lambda t: t.to("bool").to_format("rgb"), "float32"),
        (lambda t: t.to("float32").quantize(1.0).to_format("gray"), "dequantize"),
        (lambda t: t.tessellate((2, 2, 3)).to_format("rgb"), "detessellate"),
        (lambda t: t.to_format("nv12").to_format("rgb", color_space="bt709"), "relabel"),
    ],
)
def test_a_conversion_that_cannot_be_right_names_the_remedy(operation, message):
    with pytest.raises(nb.BridgeValueError, match=message):
        operation(nb.Tensor.from_cv_mat(noise(4, 6, 3)))


@pytest.mark.parametrize("pixels", [*range(155, 166), *range(286, 292), 1000])
def test_channels_swap_exactly_at_every_length_of_run(pixels):
    for frame in (noise(1, pixels, 3), noise(pixels, 3, 3), noise(3, pixels + 1, 3)[:, 1:]):
        assert np.array_equal(nb.Tensor.from_cv_mat(frame).to_format("rgb"), frame[..., ::-1])
