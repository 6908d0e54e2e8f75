import cv2
import numpy as np
import pytest
from support.bridge import needs_torch, noise, records, write_shows, yuv_planes

import neat_bridge as nb
from neat_bridge._lazy import torch


def tight(planes):
    return b"".join(plane.tobytes() for plane in planes)


@needs_torch
def test_an_nv12_mat_with_padded_rows_has_real_offsets_and_strides():
    mat = noise(9, 16)[:, :10]
    tensor = nb.Tensor.from_cv_mat(mat, "nv12")
    assert (tensor.shape, tensor.byte_offset, tensor.is_nv12()) == ((6, 10), 0, True)
    assert tensor.planes == (
        nb.Plane("y", (6, 10), (16, 1), 0),
        nb.Plane("uv", (3, 5, 2), (16, 2, 1), 96),
    )
    assert (tensor.is_composite(), tensor.is_dense(), tensor.is_contiguous()) == (
        True,
        False,
        False,
    )
    assert (tensor.has_plane("uv"), tensor.try_plane("u")) == (True, None)
    with records("View", "View"):
        assert write_shows(tensor.plane_tensor("uv").to_torch(), mat[6:])
    with records("View"):
        assert write_shows(tensor.to_cv_mat("nv12"), mat)


@pytest.mark.parametrize("height", [2, 4, 6])
def test_an_i420_mat_is_a_view_unless_its_rows_are_padded(height):
    padded = noise(height * 3 // 2, 12)[:, :8]
    for mat, kind in ((padded.copy(), "View"), (padded, "Pack")):
        with records(kind, "View"):
            again = nb.Tensor.from_cv_mat(mat, "i420").to_cv_mat("i420")
        assert np.array_equal(again, mat)
        assert write_shows(again, mat) == (kind == "View")
    with pytest.raises(nb.BridgeValueError, match="no view"):
        nb.Tensor.from_cv_mat_view(padded, "i420")


def test_planes_of_one_block_share_a_storage_and_rows_of_padding_are_respected():
    block = noise(12, 8)
    adjacent = nb.Tensor.from_planes("nv12", block[:6], block[6:9])
    with records("View"):
        assert write_shows(adjacent.to_cv_mat("nv12"), block)
    padded = nb.Tensor.from_planes("nv12", block[:6], block[8:11])
    assert padded.plane("uv").byte_offset == 64
    with records("Pack"):
        assert np.array_equal(padded.to_cv_mat("nv12"), np.vstack([block[:6], block[8:11]]))


@pytest.mark.parametrize("wrap", [np.asarray, lambda a: torch.from_numpy(a), nb.Tensor.from_numpy])
@needs_torch
def test_planes_that_lie_apart_are_wrapped_where_they_are(wrap):
    planes = yuv_planes("i420", 5, 7)[1]
    given = [wrap(plane) for plane in planes]
    with records("View"):
        tensor = nb.Tensor.from_planes("i420", *given)
    assert [segment.name for segment in tensor.storage.sima_segments] == ["y", "u", "v"]
    for role, plane in zip("yuv", planes, strict=True):
        assert write_shows(tensor.plane_tensor(role).to_numpy(), plane)
    with pytest.raises(nb.ExchangeError, match="contiguous"):
        tensor.map_read()
    assert tensor.contiguous().view_read().data == tight(planes)
    assert (tensor.is_i420(), tensor.is_nv12()) == (True, False)


def test_one_read_only_plane_makes_the_frame_read_only():
    y, uv = yuv_planes("nv12", 4, 4)[1]
    uv.setflags(write=False)
    tensor = nb.Tensor.from_planes("nv12", y, uv)
    assert not tensor.plane_tensor("y").to_numpy().flags.writeable
    assert write_shows(tensor.assume_writable().plane_tensor("uv").to_numpy(), uv)


@pytest.mark.parametrize("fmt", ["nv12", "nv21", "i420", "i422", "i444", "p010"])
def test_a_crop_is_a_view_with_the_pixels_of_the_whole(fmt):
    planes = yuv_planes(fmt, 9, 13)[1]
    tensor = nb.Tensor.from_planes(fmt, *planes)
    with records("View"):
        part = tensor.crop(4, 2, 11, 9)
    part.validate()
    assert np.array_equal(part.to_cv_mat(), tensor.to_cv_mat()[2:9, 4:11])
    assert write_shows(part.plane_tensor("y").to_numpy(), planes[0])


def test_a_crop_cannot_split_chroma_samples():
    with pytest.raises(nb.BridgeValueError, match="even origin"):
        nb.Tensor.from_cv_mat(noise(9, 8), "nv12").crop(0, 1, 4, 4)
    mat = noise(4, 8, 2)
    pairs = nb.Tensor.from_cv_mat(mat, "yuyv")
    expected = cv2.cvtColor(mat, cv2.COLOR_YUV2BGR_YUYV)[1:, 2:6].astype(int)
    assert np.abs(pairs.crop(2, 1, 6, 4).to_cv_mat() - expected).max() <= 1
    assert pairs[:, 1:5].fmt is None
    with pytest.raises(nb.BridgeValueError, match="even x1 and x2"):
        pairs.crop(2, 0, 5, 4)


@pytest.mark.parametrize("fmt", ["nv12", "i420"])
def test_the_copy_family_gives_tight_bytes(fmt):
    planes = [np.repeat(plane, 2, axis=0)[::-2] for plane in yuv_planes(fmt, 5, 7)[1]]
    tensor = nb.Tensor.from_planes(fmt, *planes)
    assert getattr(tensor, f"{fmt}_required_bytes")() == 35 + 24
    target = bytearray(b"x" * 61)
    with records("Pack", "Pack", "Pack"):
        assert getattr(tensor, f"copy_{fmt}_contiguous")() == tight(planes)
        assert tensor.copy_payload_bytes() == tight(planes)
        getattr(tensor, f"copy_{fmt}_contiguous_to")(target)
    assert target == tight(planes) + b"xx"


def test_dense_bytes_are_tight():
    array = noise(4, 6, dtype=np.int16)[::-1, 1:]
    tensor, target = nb.Tensor.from_numpy(array), np.zeros(20, np.int16)
    tensor.copy_dense_bytes_tight_to(target)
    assert tensor.dense_bytes_tight() == 40
    assert tensor.copy_dense_bytes_tight() == array.tobytes() == target.tobytes()


def test_a_bad_destination_is_left_untouched():
    array = noise(4, 6)
    tensor, small = nb.Tensor.from_numpy(array[::-1]), bytearray(23)
    for target, message in (
        (small, "larger"),
        (bytes(24), "read-only"),
        (array, "overlaps"),
        (7, "buffer"),
    ):
        with pytest.raises(nb.BridgeError, match=message):
            tensor.copy_payload_bytes_to(target)
    assert small == bytes(23)
    assert np.array_equal(array, noise(4, 6))


def test_mapped_planes_are_read_only_views():
    mat = noise(9, 16)[:, :10]
    tensor = nb.Tensor.from_cv_mat(mat, "nv12")
    with records("View"), tensor.map_nv12_read() as mapped:
        view = mapped.view
    assert (view.width, view.height, view.y_stride, view.uv_stride) == (10, 6, 16, 16)
    assert write_shows(mat[6:], view.uv)
    assert not view.y.flags.writeable
    assert tensor.map_i420_read() is None
    planes = yuv_planes("i420", 5, 7)[1]
    view = nb.Tensor.from_planes("i420", *planes).map_i420_read().view
    assert tight([view.y, view.u, view.v]) == tight(planes)
    assert (view.y_stride, view.u_stride, view.v_stride) == (7, 4, 4)


@pytest.mark.parametrize(
    "operation",
    [
        np.asarray,
        lambda t: torch.from_dlpack(t),
        nb.Tensor.to_torch,
        nb.Tensor.data_ptr,
        nb.Tensor.dense_bytes_tight,
        lambda t: t[0],
        lambda t: t.reshape(-1),
        lambda t: t.to("float32"),
        lambda t: t.to_layout("chw"),
    ],
)
@needs_torch
def test_asking_a_composite_for_one_array_names_both_ways(operation):
    with pytest.raises(nb.ExchangeError, match=r"plane_tensor.*to_format"):
        operation(nb.Tensor.from_cv_mat(noise(6, 4), "nv12"))


@pytest.mark.parametrize(
    "call",
    [
        lambda y, uv: nb.Tensor.from_planes("nv12", y),
        lambda y, uv: nb.Tensor.from_planes("nv12"),
        lambda y, uv: nb.Tensor.from_planes("rgb", y),
        lambda y, uv: nb.Tensor.from_planes("nv12", y, uv[:-1]),
        lambda y, uv: nb.Tensor.from_planes("nv12", y, uv.astype(np.uint16)),
        lambda y, uv: nb.Tensor.from_planes("p010", y, uv),
        lambda y, uv: nb.Tensor.from_planes("nv12", y, uv.tolist()),
        lambda y, uv: nb.Tensor.from_planes("nv12", y, uv).i420_required_bytes(),
        lambda y, uv: nb.Tensor.from_planes("nv12", y, uv).plane_tensor("u"),
        lambda y, uv: nb.Tensor.from_planes("nv12", y, uv).to_cv_mat("nv12"),
        lambda y, uv: nb.Tensor.from_planes("nv12", y, uv).relabel(fmt="i420"),
    ],
)
def test_planes_that_do_not_fit_are_refused(call):
    with pytest.raises(nb.BridgeError):
        call(*yuv_planes("nv12", 5, 7)[1])


@needs_torch
def test_adjacent_planes_of_one_torch_tensor_are_a_mat_with_no_copy():
    block = torch.from_numpy(noise(9, 8))
    with records("View", "View"):
        assert write_shows(
            nb.Tensor.from_planes("nv12", block[:6], block[6:]).to_cv_mat("nv12"), block
        )
