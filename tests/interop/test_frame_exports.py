import gc
import weakref

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.bridge import noise, records, yuv_planes
from support.clips import number_in, reformat, write_clip

import neat_bridge as nb
from neat_bridge import Tensor
from neat_bridge.interop.pyav import FORMATS

PLANAR = ["nv12", "nv21", "i420", "i422", "i444", "p010", "i420p10", "i422p10", "i444p10"]
CUTS = {
    "whole": np.s_[:],
    "corner": np.s_[3:, 5:],
    "upside down": np.s_[::-1, 2:],
    "one row": np.s_[4:5],
}


def picture(pixels, fmt):
    return Tensor.from_numpy(pixels, layout="hwc" if pixels.ndim == 3 else "hw", fmt=fmt)


def samples(tensor):
    planes = [tensor.plane_tensor(plane.role) for plane in tensor.planes] or [tensor]
    return [plane.to_numpy().tolist() for plane in planes]


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize(
    ("mode", "fmt", "shape", "dtype"),
    [("L", "gray8", (), "u1"), ("I;16", "gray8", (), "u2"), ("RGBA", "rgba", (4,), "u1")],
)
def test_a_pil_view_shows_writes_to_the_tensor(mode, fmt, shape, dtype, cut):
    pixels = noise(9, 13, *shape, dtype=dtype)[CUTS[cut]]
    tensor = picture(pixels, fmt)
    with records("View"):
        image = tensor.to_pil(copy=False)
    pixels += 1
    assert image.mode == mode
    assert np.array_equal(np.asarray(image), pixels)


def test_drawing_on_a_pil_view_leaves_the_tensor_alone():
    pixels = np.zeros((4, 4), np.uint8)
    image = Tensor.from_cv_mat(pixels).to_pil(copy=False)
    with pytest.raises(ValueError, match="readonly"):
        image.load()[0, 0] = 9
    ImageDraw.Draw(image).line((0, 0, 3, 3), 255)
    assert (image.getpixel((1, 1)), pixels.max()) == (255, 0)


@pytest.mark.parametrize("size", [(1, 1), (9, 13), (601, 455)])
@pytest.mark.parametrize(
    ("fmt", "mode", "order", "kind"),
    [
        ("rgb", "RGB", [0, 1, 2], "Pack"),
        ("bgr", "RGB", [2, 1, 0], "Convert"),
        ("rgba", "RGBA", [0, 1, 2, 3], "Pack"),
        ("bgra", "RGBA", [2, 1, 0, 3], "Convert"),
    ],
)
def test_colour_goes_to_pillow_in_one_pass_from_any_layout(fmt, mode, order, kind, size):
    pixels = noise(*size, len(order))
    planar = Tensor.from_numpy(pixels.transpose(2, 0, 1).copy()[None], layout="nchw", fmt=fmt)
    for tensor in (picture(pixels, fmt), planar):
        with records(kind):
            image = tensor.to_pil(copy=True)
        assert (image.mode, bool(image.readonly)) == (mode, False)
        assert np.array_equal(np.asarray(image), pixels[..., order])


@pytest.mark.parametrize("cut", CUTS)
def test_padded_and_flipped_rows_of_bgr_go_to_pillow(cut):
    pixels = noise(9, 13, 3)[CUTS[cut]]
    assert np.array_equal(np.asarray(picture(pixels, "bgr").to_pil()), pixels[..., ::-1])


@pytest.mark.parametrize("fmt", PLANAR)
def test_yuv_goes_to_pillow_in_its_own_colour_space(fmt):
    tensor = Tensor.from_planes(fmt, *yuv_planes(fmt, 601, 455)[1], color_space="bt709-full")
    with records("Convert"):
        image = tensor.to_pil()
    assert np.array_equal(np.asarray(image), tensor.to_format("rgb").to_numpy())


@pytest.mark.parametrize("mode", ["L", "I;16", "I", "F", "RGB", "RGBA"])
def test_an_image_comes_back_as_it_went(mode):
    image = Image.fromarray(noise(9, 13)).convert(mode)
    tensor = Tensor.from_pil(image)
    assert tensor.to_pil() == tensor.to_pil(copy=True) == image
    assert np.array_equal(np.asarray(tensor[:, ::-2].to_pil()), np.asarray(image)[:, ::-2])
    assert tensor[:0].to_pil().size == (13, 0)


@pytest.mark.parametrize(
    ("fmt", "export", "kinds"),
    [
        ("gray8", Tensor.to_pil, ["Transfer"]),
        ("bgr", Tensor.to_pil, ["Transfer", "Convert"]),
        ("nv12", Tensor.to_av, ["Transfer"]),
    ],
)
def test_a_frame_on_a_device_is_brought_to_the_host(fmt, export, kinds):
    tensor = picture(noise(6, 8, 3), "bgr").to_format(fmt)
    away = tensor.cvu()
    with records(*kinds):
        result = export(away)
    if export is Tensor.to_av:
        assert samples(Tensor.from_av(result)) == samples(tensor)
    else:
        assert result == tensor.to_pil()


def test_a_refusal_comes_before_the_transfer():
    away = picture(noise(6, 8, 3), "bgr").cvu()
    with records(), nb.policy("strict", allow=["transfer"]), pytest.raises(nb.ConversionError):
        away.to_pil()


@pytest.mark.parametrize("export", [Tensor.to_pil, Tensor.to_av])
def test_what_is_no_frame_is_refused_with_a_remedy(export):
    frame = picture(noise(6, 8, 3), "rgb")
    with pytest.raises(nb.CopyRequiredError):
        export(frame[:, ::-1], copy=False)
    with pytest.raises(nb.BridgeValueError, match="relabel"):
        export(Tensor.from_numpy(noise(6, 8, 3)))
    with pytest.raises(nb.BridgeValueError, match="Index the extra axis"):
        export(Tensor.from_numpy(noise(2, 6, 8, 3), layout="nhwc", fmt="rgb"))
    with pytest.raises(nb.ExchangeError, match=r"float32.*to\('uint8'\)"):
        export(nb.Preprocess()(frame))


@pytest.mark.parametrize("export", [Tensor.to_pil, Tensor.to_av])
def test_a_view_keeps_the_memory_alive_and_then_lets_it_go(export):
    pixels = noise(6, 8)
    alive, result = weakref.ref(pixels), export(Tensor.from_numpy(pixels), copy=False)
    del pixels
    gc.collect()
    assert alive() is not None
    del result
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("size", [(1, 1), (10, 14), (9, 13)])
@pytest.mark.parametrize("name", FORMATS)
def test_every_pyav_format_goes_back_with_its_samples(name, size):
    frame = reformat(av.VideoFrame.from_ndarray(noise(*size, 3), format="rgb24"), name)
    tensor = Tensor.from_av(frame)
    for source in (tensor, tensor.clone(), tensor.assume_writable()):
        with nb.trace() as log:
            result = source.to_av()
        back = Tensor.from_av(result)
        assert [row.kind.name for row in log.traces] in (["View"], ["Pack"])
        assert (back.fmt, back.color_space) == (tensor.fmt, tensor.color_space)
        assert samples(back) == samples(tensor)


@pytest.mark.parametrize("fmt", ["rgb", "bgra", "gray8", "nv12", "i420"])
def test_a_pyav_view_shares_memory(fmt):
    tensor = picture(noise(8, 8, 3), "bgr").to_format(fmt)
    with records("View"):
        frame = tensor.to_av(copy=False)
    np.frombuffer(frame.planes[-1], np.uint8)[:] = 77
    assert np.all(np.array(samples(tensor)[-1]) == 77)


def test_a_planes_buffer_never_reaches_past_the_tensors_memory():
    whole = picture(noise(6, 8, 3), "rgb")
    for box, kind in [((1, 1, 5, 5), "View"), ((1, 1, 5, 6), "Pack")]:
        crop = whole.crop(*box)
        with records(kind):
            frame = crop.to_av()
        assert np.array_equal(frame.to_ndarray(), crop.to_numpy())


@pytest.mark.parametrize("fmt", ["rgb", "nv12", "i420", "i444"])
def test_nothing_writes_to_a_read_only_tensor_through_pyav(fmt):
    planes = [noise(6, 8, 3)] if fmt == "rgb" else yuv_planes(fmt, 6, 8)[1]
    for plane in planes:
        plane.flags.writeable = False
    tensor = picture(*planes, fmt) if fmt == "rgb" else Tensor.from_planes(fmt, *planes)
    before = samples(tensor)
    for plane in tensor.to_av().planes:
        if (memory := np.frombuffer(plane, np.uint8)).flags.writeable:
            memory[:] = 0
    assert samples(tensor) == before


@pytest.mark.parametrize("space", ["bt601", "bt601-full", "bt709", "bt709-full", "bt2020"])
def test_ffmpeg_reads_the_colours_that_went_in(space):
    flat = picture(np.full((16, 16, 3), (200, 40, 20), np.uint8), "rgb")
    frame = flat.to_format("i420", color_space=space).to_av()
    assert np.abs(reformat(frame, "rgb24").to_ndarray().astype(int) - (200, 40, 20)).max() <= 3


@pytest.mark.parametrize("backend", ["opencv", "av"])
def test_captured_frames_can_be_encoded_with_their_times(tmp_path, backend):
    clip = write_clip(tmp_path / "in.mp4", range(3), ticks=[0, 1, 5])
    with av.open(str(tmp_path / "out.mkv"), "w") as container:
        stream = container.add_stream("libx264", 25, height=48, width=64)
        for frame in nb.Capture(clip, backend):
            container.mux(stream.encode(frame.to_av()))
        container.mux(stream.encode())
    frames = list(nb.Capture(tmp_path / "out.mkv", "av"))
    assert [number_in(frame.to_cv_mat()) for frame in frames] == [0, 1, 2]
    assert [frame.timestamp for frame in frames] == pytest.approx([0, 0.04, 0.2])


@pytest.mark.parametrize(("shape", "fmt"), [((4, 8), "gray8"), ((8, 1, 4), "rgba")])
def test_pillow_cannot_write_to_read_only_memory(shape, fmt):
    data = bytes(32)
    tensor = nb.Tensor.from_numpy(np.frombuffer(data, np.uint8).reshape(shape), fmt=fmt)
    tensor.to_pil().frombytes(b"\x01" * 32)
    assert not any(data)
    with pytest.raises(nb.CopyRequiredError):
        tensor.to_pil(copy=False)


def test_a_frame_too_large_for_ffmpeg_is_refused_by_name():
    huge = nb.Tensor.from_numpy(np.broadcast_to(np.zeros(1, np.uint8), (17_000, 17_000)))
    with pytest.raises(nb.ExchangeError, match="larger than FFmpeg"):
        huge.to_av()
