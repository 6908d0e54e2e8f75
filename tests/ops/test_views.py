import numpy as np
import pytest
from support.bridge import needs_torch, noise, records, write_shows

import neat_bridge as nb
from neat_bridge._lazy import torch


@pytest.fixture
def frame():
    return noise(6, 8, 3)


@needs_torch
def test_roi_view_shares_memory_with_the_parent_frame(frame):
    planar = nb.Tensor.from_cv_mat(frame).to_layout("chw")
    with records("View"):
        roi = planar.crop(2, 1, 7, 4)
    assert np.array_equal(roi, frame[1:4, 2:7].transpose(2, 0, 1))
    assert write_shows(roi.to_torch(), frame)
    assert (roi.fmt.name, roi.layout.name) == ("BGR", "CHW")


@pytest.mark.parametrize(
    ("operation", "fmt", "layout"),
    [
        (lambda t: t[1:, ::-2], "BGR", "HWC"),
        (lambda t: t[..., ::-1], "RGB", "HWC"),
        (lambda t: t.to_format("bgra")[..., :3], "BGR", "HWC"),
        (lambda t: t.to_format("bgra")[..., 2::-1], "RGB", "HWC"),
        (lambda t: t.to_format("bgra")[..., ::-1], None, "HWC"),
        (lambda t: t[..., :2], None, "HWC"),
        (lambda t: t[..., 0], None, "HW"),
        (lambda t: t[0], None, "Unknown"),
        (lambda t: t[None], "BGR", "NHWC"),
        (lambda t: t.to_layout("nchw")[0], "BGR", "CHW"),
        (lambda t: t.permute(2, 0, 1), "BGR", "CHW"),
        (lambda t: t.permute(1, 0, -1), "BGR", "Unknown"),
        (lambda t: t.permute(1, 0, 2).to_layout("hwc"), "BGR", "HWC"),
        (lambda t: t.reshape(8, 6, 3), None, "Unknown"),
        (lambda t: t.view("int8"), None, "HWC"),
        (lambda t: t.to("float32"), "BGR", "HWC"),
        (lambda t: t.to_format("gray").to_layout("chw"), "GRAY8", "CHW"),
        (lambda t: t.relabel(fmt="rgb"), "RGB", "HWC"),
        (lambda t: t.relabel(fmt="unknown"), None, "HWC"),
        (lambda t: t.relabel(layout="unknown"), None, "Unknown"),
    ],
)
def test_a_label_is_kept_only_while_it_is_true(frame, operation, fmt, layout):
    result = operation(nb.Tensor.from_cv_mat(frame))
    result.validate()
    assert (result.fmt and result.fmt.name, result.layout.name) == (fmt, layout)


def test_axis_semantics_label_orders_that_no_layout_names():
    volume = nb.Tensor.from_numpy(noise(2, 4, 6)).relabel(axis_semantics="dhw")
    assert volume.has_axis_semantics()
    assert volume.axis_semantics_match_shape()
    assert volume.layout is nb.TensorLayout.Unknown
    assert volume[1].layout is nb.TensorLayout.HW
    assert volume.crop(0, 0, 3, 2).shape == (2, 2, 3)


@pytest.mark.parametrize("dtype", [np.int32, "int32", nb.TensorDType.Int32])
def test_view_of_a_dtype_reinterprets_the_same_bytes(dtype):
    array = noise(3, 16)[:, 4:12]
    tensor = nb.Tensor.from_numpy(array)
    with records("Reinterpret"):
        words = tensor.view(dtype)
    assert np.array_equal(words, array.view(np.int32))
    assert write_shows(words.to_numpy(), array)
    assert np.array_equal(words.view("uint8"), array)


@needs_torch
def test_view_of_a_shape_never_copies(frame):
    tensor = nb.Tensor.from_cv_mat(frame)
    assert write_shows(tensor.view(-1).to_numpy(), frame)
    assert tensor.view(torch.int8).dtype == "int8"
    assert tensor.view(torch.Size([48, 3])).shape == tensor.view(np.int64(48), 3).shape == (48, 3)
    with pytest.raises(nb.CopyRequiredError, match=r"reshape\(\)"):
        tensor[:, :3].view(-1)


def test_iteration_yields_views_of_the_first_axis(frame):
    assert [row.to_numpy().tolist() for row in nb.Tensor.from_numpy(frame)] == frame.tolist()


@pytest.mark.parametrize(
    ("operation", "error"),
    [
        (lambda t: t[6], IndexError),
        (lambda t: t[0, 0, 0, 0], IndexError),
        (lambda t: t[..., ...], IndexError),
        (lambda t: t[[0, 1]], TypeError),
        (lambda t: t[np.ones(6, bool)], TypeError),
        (lambda t: t[True], TypeError),
        (lambda t: t[1.0:], TypeError),
        (lambda t: t[::0], ValueError),
        (lambda t: t.permute(0, 0, 1), ValueError),
        (lambda t: t.reshape(5, -1), ValueError),
        (lambda t: t.reshape(-1, -1), ValueError),
        (lambda t: t.view("float32"), ValueError),
        (lambda t: t.crop(0, 0, 9, 6), ValueError),
        (lambda t: t.crop(-1, 0, 4, 4), ValueError),
        (lambda t: t.crop(3, 0, 3, 4), ValueError),
        (lambda t: t.crop(0.5, 0, 4, 4), TypeError),
        (lambda t: t.to_layout("hw"), ValueError),
        (lambda t: t.to_layout("unknown"), ValueError),
        (lambda t: t.reshape(-1, 3).to_layout("hwc"), ValueError),
        (lambda t: t.relabel(layout="chw"), ValueError),
        (lambda t: t.relabel(color_space="srgb"), ValueError),
        (lambda t: t.to("rgb"), TypeError),
        (lambda t: t.to("float"), TypeError),
        (lambda t: 3 in t, TypeError),
        (lambda t: bool(t[0, 0, 0]), TypeError),
        (lambda t: t.__setitem__(0, 1), TypeError),
        (lambda t: t.to("int8", "int16"), TypeError),
        (lambda t: t.to_numpy(copy="yes"), ValueError),
    ],
)
def test_a_bad_request_is_a_bridge_error_and_the_builtin_that_fits(frame, operation, error):
    with pytest.raises(error) as caught:
        operation(nb.Tensor.from_cv_mat(frame))
    assert isinstance(caught.value, nb.BridgeError)


@needs_torch
def test_labels_equal_whatever_is_accepted_in_their_place(frame):
    tensor = nb.Tensor.from_cv_mat(frame)
    assert (tensor.fmt, tensor.layout, tensor.device) == ("bgr", "hwc", "cpu")
    assert [tensor.dtype] * 3 == [np.uint8, torch.uint8, "uint8"]
    assert tensor.device == torch.device("cpu")
    for label in (tensor.fmt, tensor.layout, tensor.device, tensor.dtype):
        assert label not in ("rgb", "chw", "cuda", "int8", np.int8, None, 1)


def test_a_set_of_names_finds_a_label(frame):
    tensor = nb.Tensor.from_cv_mat(frame).mla()
    found = {tensor.fmt, tensor.layout, tensor.dtype, tensor.device, tensor.storage.kind}
    assert found == {"bgr", "hwc", "uint8", "sima_mla:0", "device_handle"}
