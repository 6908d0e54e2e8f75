import ctypes
import gc
import pickle

import av
import numpy as np
import pytest
from support.bridge import needs_torch
from support.clips import number_in, reformat, write_clip
from support.yuv_equations import rgb_of, worst

import neat_bridge as nb
from neat_bridge.interop.pyav import FORMATS

SIZES = [(242, 322), (241, 321), (1, 1)]
PLANAR = {
    "yuv420p": "i420",
    "yuv422p": "i422",
    "yuv444p": "i444",
    "yuv420p10le": "i420p10",
    "yuv422p10le": "i422p10",
    "yuv444p10le": "i444p10",
}


def noise(size, channels=3):
    return np.random.default_rng(0).integers(0, 256, (*size, channels), np.uint8)


def frame_in(name, size):
    return reformat(av.VideoFrame.from_ndarray(noise(size), format="rgb24"), name)


def samples(frame):
    """Copy each plane out through PyAV's buffer protocol."""
    dtype = np.uint16 if "10" in frame.format.name else np.uint8
    return [
        np.frombuffer(bytes(plane), dtype).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


def decoded(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def flipped(frame):
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
    )
    graph.link_nodes(source, graph.add("vflip"), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull()


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("av") / "clip.mp4", size=(242, 322))


def test_every_pixel_format_has_a_pyav_source():
    assert {raw.fmt for raw in FORMATS.values()} == set(nb.PixelFormat) - {nb.PixelFormat.UNKNOWN}


def test_padded_planes_are_wrapped_where_they_lie(clip):
    frame = decoded(clip)[3]
    with nb.trace() as log, nb.policy("strict"):
        tensor = nb.Tensor.from_av(frame)
    assert [(row.stage, row.kind) for row in log.traces] == [("from_av", nb.ConversionKind.View)]
    assert (tensor.shape, tensor.timestamp) == ((242, 322), frame.time)
    for role, plane in zip("yuv", frame.planes, strict=True):
        view = tensor.plane_tensor(role).to_numpy()
        assert view.strides == (plane.line_size, 1)
        assert plane.line_size > plane.width
        ctypes.memset(plane.buffer_ptr + plane.line_size + 2, 7, 1)
        assert view[1, 2] == 7


@needs_torch
def test_nothing_can_paint_the_decoders_reference_frames(clip):
    with av.open(str(clip)) as container:
        for frame, clean in zip(container.decode(video=0), decoded(clip), strict=True):
            assert np.array_equal(frame.to_ndarray(), clean.to_ndarray())
            luma = nb.Tensor.from_av(frame).plane_tensor("y")
            with pytest.raises(ValueError, match="read-only"):
                luma.to_numpy()[:] = 0
            with pytest.raises(nb.ReadOnlyError):
                luma.map("write")
            luma.to_torch().zero_()


def test_a_view_outlives_the_frame_and_the_decoder(clip):
    with av.open(str(clip)) as container:
        frames = container.decode(video=0)
        first = next(frames)
        view, expected = nb.Tensor.from_av(first).plane_tensor("y").to_numpy(), samples(first)[0]
        # This moves the frame to new buffers, and hands the old ones back to the decoder.
        first.make_writable()
        del first
        assert sum(1 for _ in frames) == 19
    gc.collect()
    assert np.array_equal(view, expected)


def test_chroma_is_found_after_the_padding_rows_of_1080p(tmp_path):
    (frame,) = decoded(write_clip(tmp_path / "hd.mp4", [77], (1080, 1920)))
    tensor = nb.Tensor.from_av(frame)
    for role, plane in zip("yuv", samples(frame), strict=True):
        assert np.array_equal(tensor.plane_tensor(role).to_numpy(), plane)
    assert number_in(tensor.to_cv_mat()) == 77


@pytest.mark.parametrize("size", SIZES[:2])
@pytest.mark.parametrize("name", PLANAR)
def test_decoded_planar_formats_follow_the_equations(tmp_path, name, size):
    path = tmp_path / "clip.mkv"
    write_clip(path, [0], size, codec="ffv1", pix_fmt=name, draw=lambda _, size: noise(size))
    (frame,) = decoded(path)
    tensor = nb.Tensor.from_av(frame, "bt709")
    assert (tensor.fmt.label, tensor.shape) == (PLANAR[name], size)
    assert worst(tensor, rgb_of(*samples(frame), "bt709", 10 if "10" in name else 8)) <= 1


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("name", "planar"),
    [
        ("nv12", "yuv420p"),
        ("nv21", "yuv420p"),
        ("yuyv422", "yuv422p"),
        ("uyvy422", "yuv422p"),
        ("p010le", "yuv420p10le"),
    ],
)
def test_interleaved_formats_equal_their_planar_form(name, planar, size):
    # FFmpeg repacks without touching a value only at even sizes, so the frame is cropped after.
    even = tuple(side + side % 2 for side in size)
    source = frame_in(planar, even)
    packed, frame = reformat(source, name), av.VideoFrame(size[1], size[0], name)
    for given, plane in zip(packed.planes, frame.planes, strict=True):
        rows = np.frombuffer(given, np.uint8).reshape(given.height, -1)
        used = min(given.line_size, plane.line_size)
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, :used] = rows[
            : plane.height, :used
        ]
    tensor = nb.Tensor.from_av(frame, "bt601")
    expected = rgb_of(*samples(source), bits=10 if "10" in planar else 8)
    assert worst(tensor, expected[: size[0], : size[1]]) <= 1
    odd_pairs = "422" in name and size[1] % 2
    assert tensor.fmt is nb.PixelFormat.parse("i422" if odd_pairs else name.removesuffix("422"))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", ["rgb24", "bgr24", "rgb0", "bgr0", "0rgb", "0bgr"])
def test_rgb_formats_keep_their_values(name, size):
    assert worst(nb.Tensor.from_av(frame_in(name, size)), noise(size)) == 0


@pytest.mark.parametrize("name", ["rgba", "bgra", "argb", "abgr"])
def test_alpha_is_kept_wherever_it_lies(name):
    pixels = noise((241, 321), 4)
    frame = reformat(av.VideoFrame.from_ndarray(pixels, format="rgba"), name)
    assert np.array_equal(nb.Tensor.from_av(frame).to_format("rgba").to_numpy(), pixels)


@pytest.mark.parametrize(
    ("name", "fmt"),
    [
        ("gray", "gray8"),
        ("gray16le", "gray8"),
        ("rgb48le", "rgb"),
        ("bgr48le", "bgr"),
        ("rgba64le", "rgba"),
        ("bgra64le", "bgra"),
    ],
)
def test_grey_and_16_bit_formats_keep_their_samples(name, fmt):
    frame = frame_in(name, (241, 321))
    tensor, expected = nb.Tensor.from_av(frame), frame.to_ndarray()
    assert (tensor.fmt.label, tensor.to_numpy().dtype) == (fmt, expected.dtype)
    assert np.array_equal(tensor.to_numpy(), expected)


@pytest.mark.parametrize("name", ["yuv420p", "nv12", "yuyv422", "bgr24"])
def test_a_negative_pitch_gives_the_flipped_frame(clip, name):
    frame = reformat(decoded(clip)[5], name)
    upside_down = flipped(frame)
    assert upside_down.planes[0].line_size < 0
    tensor, expected = nb.Tensor.from_av(upside_down), nb.Tensor.from_av(frame).to_cv_mat()[::-1]
    assert np.array_equal(tensor.to_cv_mat(), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(tensor)).to_cv_mat(), expected)


@pytest.mark.parametrize(
    ("matrix", "full", "expected"),
    [
        (2, False, ""),
        (2, True, "bt601-full"),
        (5, False, "bt601"),
        (6, True, "bt601-full"),
        (1, False, "bt709"),
        (1, True, "bt709-full"),
        (9, False, "bt2020"),
        (9, True, "bt2020-full"),
    ],
)
def test_a_clips_colour_tags_give_back_the_colours_that_went_in(tmp_path, matrix, full, expected):
    tags = {"colorspace": matrix, "color_range": 2 if full else 1}
    (frame,) = decoded(write_clip(tmp_path / "tagged.mp4", [0], tags=tags))
    tensor = nb.Tensor.from_av(frame)
    assert tensor.color_space == expected
    assert ("assumed" in repr(tensor)) == (not expected)
    assert worst(tensor, rgb_of(*samples(frame), expected or "bt601")) <= 1
    ours, theirs = tensor.to_format("rgb").to_numpy(), reformat(frame, "rgb24").to_ndarray()
    assert np.abs(ours[36, [16, 48]].astype(int) - theirs[36, [16, 48]]).max() <= 3


@pytest.mark.parametrize("name", ["yuvj420p", "yuvj422p", "yuvj444p"])
def test_motion_jpeg_is_full_range(tmp_path, name):
    (frame,) = decoded(write_clip(tmp_path / "camera.avi", [5], codec="mjpeg", pix_fmt=name))
    tensor = nb.Tensor.from_av(frame)
    assert tensor.color_space == "bt601-full"
    assert worst(tensor, rgb_of(*samples(frame), "bt601-full")) <= 1


def test_the_full_range_bt709_example():
    frame = av.VideoFrame.from_ndarray(np.uint8([[150, 150], [150, 150], [69, 45]]), "yuv420p")
    frame.colorspace, frame.color_range = 1, 2
    assert worst(nb.Tensor.from_av(frame), (19, 200, 41)) <= 1


def test_an_unsupported_matrix_is_refused_unless_overridden():
    frame = frame_in("yuv420p", (4, 4))
    frame.colorspace = 8
    with pytest.raises(nb.ExchangeError, match=r"YCgCo.*color_space="):
        nb.Tensor.from_av(frame)
    assert nb.Tensor.from_av(frame, color_space="bt709").color_space == "bt709"


@pytest.mark.parametrize("name", ["gbrp", "yuv411p", "yuva420p", "yuv420p12le", "gray16be"])
def test_an_unsupported_format_is_refused_by_name_with_a_remedy_that_works(name):
    frame = frame_in(name, (8, 8))
    with pytest.raises(nb.ExchangeError, match=rf"'{name}'.*reformat\(format='rgb24'\)"):
        nb.Tensor.from_av(frame)
    assert nb.Tensor.from_av(frame.reformat(format="rgb24")).shape == (8, 8, 3)


def test_what_is_no_picture_is_refused():
    for value in (None, np.zeros((2, 2)), av.AudioFrame(samples=4)):
        with pytest.raises(nb.BridgeTypeError, match=type(value).__name__):
            nb.Tensor.from_av(value)
    with pytest.raises(nb.BridgeValueError, match="no pixels"):
        nb.Tensor.from_av(av.VideoFrame(0, 0))
    with pytest.raises(nb.BridgeValueError, match="'rec709'"):
        nb.Tensor.from_av(av.VideoFrame(2, 2), "rec709")
