import cv2
import numpy as np
import pytest
from support.bridge import noise, records, write_shows

import neat_bridge as nb


def can_draw(mat):
    """OpenCV refuses to draw on exactly the arrays that it would have to copy."""
    try:
        cv2.rectangle(mat, (0, 0), (1, 1), (7, 7, 7), -1)
    except cv2.error:
        return False
    return True


@pytest.mark.parametrize(
    ("shape", "fmt", "layout"),
    [
        ((4, 6), "GRAY8", "HW"),
        ((4, 6, 1), "GRAY8", "HWC"),
        ((4, 6, 3), "BGR", "HWC"),
        ((4, 6, 4), "BGRA", "HWC"),
        ((4, 6, 2), None, "HWC"),
    ],
)
def test_a_mat_is_labelled_by_its_channel_count(shape, fmt, layout):
    tensor = nb.Tensor.from_cv_mat(noise(*shape))
    assert (tensor.image_format() and tensor.image_format().name, tensor.layout.name) == (
        fmt,
        layout,
    )
    assert (tensor.height(), tensor.width(), tensor.channels()) == (*shape, 1)[:3]


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        (lambda a: a, "View"),
        (lambda a: a[1:5, 2:7], "View"),
        (lambda a: a[::2], "View"),
        (lambda a: a[:1, ::1], "View"),
        (lambda a: a[:, 2:3], "View"),
        (lambda a: a[::-1], "Pack"),
        (lambda a: a[:, ::-1], "Pack"),
        (lambda a: a[..., ::-1], "Pack"),
        (lambda a: a[:, ::2], "Pack"),
        (lambda a: a[..., 1], "Pack"),
        (lambda a: a.transpose(1, 0, 2), "Pack"),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_mat_is_a_view_exactly_where_opencv_takes_one(form, kind, dtype):
    frame = form(noise(6, 8, 3, dtype=dtype))
    tensor = nb.Tensor.from_cv_mat(frame)
    with records(kind):
        mat = tensor.to_cv_mat()
    assert type(mat) is np.ndarray
    assert np.array_equal(mat, frame)
    assert write_shows(mat, frame) == (kind == "View") == can_draw(frame)
    assert (tensor.map_cv_mat_view() is not None) == (kind == "View")
    assert can_draw(mat)


def test_one_column_with_a_stray_stride_is_still_a_view_that_can_be_drawn_on():
    frame = noise(6, 8, 3)
    column = nb.Tensor.from_cv_mat(frame[:, ::8])
    with records("View"):
        mat = column.to_cv_mat()
    assert can_draw(mat)
    assert frame[0, 0].tolist() == [7, 7, 7]


def test_a_row_stride_that_is_no_multiple_of_the_item_size_needs_a_pack():
    rows = np.ndarray((3, 2), np.uint16, bytearray(range(15)), strides=(5, 2))
    with records("View", "Pack"):
        assert np.array_equal(nb.Tensor.from_cv_mat(rows).to_cv_mat(), rows)


def test_planar_data_viewed_as_hwc_can_be_drawn_on_after_one_pack():
    planar = nb.Tensor.from_numpy(noise(3, 4, 4), layout="chw", fmt="bgr").to_layout("hwc")
    assert planar.map_cv_mat_view("bgr") is None
    with records("Pack"):
        assert can_draw(planar.to_cv_mat())


def test_a_chw_view_of_a_mat_goes_back_as_the_same_memory():
    frame = noise(4, 6, 3)
    with nb.policy("strict"):
        assert write_shows(nb.Tensor.from_cv_mat(frame).to_layout("nchw").to_cv_mat(), frame)


def test_rgb_becomes_bgr_in_one_pass_unless_rgb_is_asked_for():
    rgb = noise(3, 4, 6)
    tensor = nb.Tensor.from_numpy(rgb, layout="chw", fmt="rgb")
    with records("Convert"):
        assert np.array_equal(tensor.to_cv_mat(), rgb.transpose(1, 2, 0)[..., ::-1])
    assert np.array_equal(tensor.to_cv_mat("rgb"), rgb.transpose(1, 2, 0))
    with pytest.raises(nb.CopyRequiredError):
        tensor.to_cv_mat(copy=False)


def test_a_mapped_view_can_be_drawn_on_and_outlives_its_block():
    frame = noise(4, 6, 3)
    with nb.Tensor.from_cv_mat(frame).map_cv_mat_view("bgr") as view:
        assert view.mapping.size_bytes == frame.nbytes
    assert can_draw(view.mat)
    assert frame[0, 0].tolist() == [7, 7, 7]
    assert nb.Tensor.from_cv_mat(frame).map_cv_mat_view("rgb") is None


def test_from_cv_mat_view_is_read_only_unless_told_otherwise():
    frame = noise(4, 6, 3)
    guarded = nb.Tensor.from_cv_mat_view(frame)
    assert write_shows(frame, guarded.to_cv_mat())
    assert not can_draw(guarded.to_cv_mat())
    with records("Pack"):
        assert not write_shows(guarded.to_cv_mat_copy(), frame)
    assert write_shows(nb.Tensor.from_cv_mat_view(frame, read_only=False).to_cv_mat(), frame)
    with pytest.raises(nb.ReadOnlyError):
        nb.Tensor.from_cv_mat_view(guarded.to_cv_mat(), read_only=False)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "uint32", "bool", "complex64", "bfloat16"])
def test_a_dtype_that_opencv_would_change_is_refused(dtype):
    tensor = nb.Tensor.from_cv_mat(noise(4, 6)).to(dtype)
    with pytest.raises(nb.ExchangeError, match=r"Call to\("):
        tensor.to_cv_mat()
    assert tensor.map_cv_mat_view() is None


def test_big_endian_mats_reach_opencv_with_their_values():
    mat = nb.Tensor.from_cv_mat(np.full((2, 2), 258, ">u2")).to_cv_mat()
    assert cv2.sumElems(mat)[0] == 4 * 258


def test_the_channel_limit_is_that_of_the_installed_opencv():
    most = 512 if cv2.__version__.startswith("4") else 128
    widest = nb.Tensor.from_cv_mat(noise(2, 3, most)).to_cv_mat()
    assert np.array_equal(cv2.flip(widest, 1), widest[:, ::-1])
    with pytest.raises(nb.ExchangeError, match=f"takes {most}"):
        nb.Tensor.from_cv_mat(noise(2, 3, most + 1)).to_cv_mat()


def test_three_unlabelled_axes_are_not_guessed():
    with pytest.raises(nb.BridgeValueError, match="relabel"):
        nb.Tensor.from_numpy(noise(3, 4, 3)).to_cv_mat()


@pytest.mark.parametrize("frame", [noise(4, 6, 3), noise(5, 2, dtype=np.float32)])
def test_a_umat_is_a_transfer(frame):
    with records("Transfer") as log:
        tensor = nb.Tensor.from_cv_mat(cv2.UMat(frame))
    assert log.bytes_copied == frame.nbytes
    assert np.array_equal(tensor, frame)
    with nb.policy("strict"), pytest.raises(nb.ConversionError):
        nb.Tensor.from_cv_mat(cv2.UMat(frame))


@pytest.mark.parametrize(
    ("mat", "fmt", "message"),
    [
        (None, None, "read fails"),
        (cv2.UMat(), None, "empty"),
        (noise(5), None, "from_numpy"),
        (noise(4, 6, 3), "rgba", "4 channels"),
        (noise(4, 6, 3), "jpeg", "no PixelFormat"),
        (noise(4, 6), "nv12", "even sides"),
        (noise(6, 6), "i444", "from_planes"),
        (noise(6, 6, dtype=np.float32), "nv12", "uint8"),
        (noise(4, 5, 2), "yuyv", "pairs"),
    ],
)
def test_a_mat_that_is_not_what_it_is_said_to_be_is_refused(mat, fmt, message):
    with pytest.raises(nb.BridgeError, match=message):
        nb.Tensor.from_cv_mat(mat, fmt)
