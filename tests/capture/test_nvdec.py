"""Frames that are decoded on a GPU stay there, and those that cannot be are uploaded openly."""

import gc
import warnings

import av
import numpy as np
import pytest
from support.bridge import kinds, yuv_planes
from support.clips import number_in, write_clip

import neat_bridge as nb
from neat_bridge.capture import nvdec

SIZE = (242, 322)
# About a tenth of a second of an idle kernel.
LONG = 200_000_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def has_nvdec(torch):
    # Once torch has started CUDA, FFmpeg refuses to open the primary context by itself.
    torch.ones(1, device="cuda").item()
    try:
        with nvdec.accelerator(nb.Device.parse("cuda:0")):
            pass
    except nvdec.Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    tags = {"colorspace": 1, "color_range": 2}
    return write_clip(tmp_path_factory.mktemp("nvdec") / "clip.mp4", range(40), SIZE, tags=tags)


def rgb(frame):
    return frame.cpu().to_format("rgb").to_numpy()


def test_a_device_needs_the_av_back_end_and_a_gpu_that_is_there(clip, torch):
    with pytest.raises(nb.BridgeValueError, match="needs backend='av'"):
        nb.Capture(clip, device="cuda")
    with pytest.raises(nb.DeviceError, match=r"cuda:63.*nvidia-smi"):
        nb.Capture(clip, "av", device="cuda:63")
    with pytest.raises(nb.BridgeValueError, match="'cpu' or 'cuda'"):
        nb.Capture(clip, "av", device="mps")


def test_the_cpu_is_a_device_for_either_back_end(clip, backend):
    assert len(list(nb.Capture(clip, backend, device="cpu"))) == 40


def test_without_nvdecs_library_frames_are_uploaded_with_one_warning(clip, monkeypatch):
    """An emulated device stands in for the GPU."""
    device = nb.Tensor.from_numpy(np.zeros(1)).cvu().device
    monkeypatch.setattr(nvdec, "require_gpu", lambda _: device)
    monkeypatch.setattr(nvdec, "_LIBRARY", "libmissing.so")
    with nb.trace() as log, pytest.warns(RuntimeWarning, match="on the CPU.*uploaded") as caught:
        frames = list(nb.Capture(clip, "av", device="cuda"))
    assert (len(caught), kinds(log).count("Transfer")) == (1, 40)
    assert {frame.device for frame in frames} == {device}
    assert [number_in(rgb(frame)) for frame in frames] == [frame.index for frame in frames]


@pytest.mark.cuda
@pytest.mark.usefixtures("has_nvdec")
@pytest.mark.parametrize("prefetch", [0, 2])
def test_nvdec_gives_the_cpus_frames_with_no_copy_and_they_can_be_kept(video, prefetch):
    with nb.policy("strict"), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        frames = list(nb.Capture(video, "av", prefetch, device="cuda"))
    for ours, theirs in zip(frames, nb.Capture(video, "av"), strict=True):
        assert (str(ours.device), ours.fmt.label, ours.read_only) == ("cuda:0", "nv12", True)
        assert (ours.color_space, ours.timestamp) == ("bt709-full", theirs.timestamp)
        assert np.array_equal(rgb(ours), rgb(theirs))


@pytest.mark.cuda
@pytest.mark.usefixtures("has_nvdec")
@pytest.mark.parametrize(
    ("codec", "pix_fmt", "size", "turn", "fmt"),
    [
        ("libx264", "yuv420p", SIZE, None, "nv12"),
        ("libx264", "yuv420p", SIZE, (90, True), "nv12"),
        ("libx265", "yuv420p10le", SIZE, None, "p010"),
        ("libvpx-vp9", "yuv420p", (240, 320), None, "nv12"),
    ],
)
def test_preprocess_reads_the_planes_where_they_lie(tmp_path, codec, pix_fmt, size, turn, fmt):
    path = write_clip(tmp_path / "clip.mp4", [5, 6], size, codec=codec, pix_fmt=pix_fmt, turn=turn)
    pre = nb.Preprocess(nb.Letterbox(160))
    with nb.trace() as log, nb.Capture(path, "av", 0, device="cuda") as frames:
        frame = next(frames)
        result = pre(frame)
    assert (frame.fmt.label, kinds(log)) == (fmt, ["View", "Convert"])
    expected = pre(next(iter(nb.Capture(path, "av"))))
    assert np.abs(result.to_numpy() - expected.to_numpy()).max() <= 1.01 / 255


@pytest.mark.cuda
@pytest.mark.usefixtures("has_nvdec")
def test_the_decoder_does_not_reuse_a_frame_that_a_slow_stream_has_yet_to_read(video, torch):
    pre, results = nb.Preprocess(dtype="uint8", layout="hwc"), []
    with (
        nb.Capture(video, "av", 0, device="cuda") as frames,
        torch.cuda.stream(torch.cuda.Stream()),
    ):
        results.append(pre(next(frames)))
        torch.cuda._sleep(3 * LONG)
        # Not to the end, where freeing the decoder's memory waits for the whole GPU.
        results += [pre(next(frames)) for _ in range(24)]
        assert not torch.cuda.current_stream().query()
    assert [number_in(result.to_numpy()) for result in results] == list(range(25))


@pytest.mark.cuda
@pytest.mark.usefixtures("has_nvdec")
def test_a_loop_gives_its_frames_back_to_the_decoder(video):
    pre, addresses = nb.Preprocess(nb.Stretch(32)), set()
    for frame in nb.Capture(video, "av", device="cuda"):
        pre(frame).to_numpy()
        addresses.add(frame.plane_tensor("y").storage.data)
    assert len(addresses) < 16


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:.*on the CPU")
@pytest.mark.parametrize(
    ("options", "library"),
    [
        ({"codec": "ffv1"}, nvdec._LIBRARY),
        ({"size": (16, 16)}, nvdec._LIBRARY),
        ({"codec": "libx265", "pix_fmt": "yuv420p12le"}, nvdec._LIBRARY),
        ({}, "libmissing.so"),
    ],
)
def test_what_nvdec_cannot_take_is_uploaded_with_one_warning(
    tmp_path, monkeypatch, options, library
):
    path = write_clip(tmp_path / "clip.mkv", range(3), **{"size": SIZE} | options)
    monkeypatch.setattr(nvdec, "_LIBRARY", library)
    with nb.trace() as log, pytest.warns(RuntimeWarning, match="on the CPU.*uploaded") as caught:
        frames = list(nb.Capture(path, "av", device="cuda"))
    assert (len(caught), kinds(log).count("Transfer")) == (1, 3)
    assert {str(frame.device) for frame in frames} == {"cuda:0"}
    assert [number_in(rgb(frame)) for frame in frames] == [0, 1, 2]
    with nb.policy("strict"), pytest.raises(nb.ConversionError):
        list(nb.Capture(path, "av", device="cuda"))


@pytest.mark.cuda
@pytest.mark.parametrize(("fmt", "name"), [("nv12", "nv12"), ("p010", "p010le")])
def test_from_av_shares_a_gpu_frames_planes_and_waits_for_their_writer(torch, fmt, name):
    _, planes = yuv_planes(fmt, 48, 64)
    later = [torch.from_numpy(plane).cuda() for plane in planes]
    on_gpu = [torch.zeros_like(plane) for plane in later]
    frame = av.VideoFrame.from_dlpack(on_gpu, name, primary_ctx=False)
    expected = rgb(nb.Tensor.from_planes(fmt, *planes))
    with nb.policy("strict"):
        tensor = nb.Tensor.from_av(frame)
    assert (str(tensor.device), tensor.fmt.label, tensor.read_only) == ("cuda:0", fmt, True)
    torch.cuda._sleep(LONG)
    for target, source in zip(on_gpu, later, strict=True):
        target.copy_(source)
    del frame, on_gpu, target
    gc.collect()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert np.array_equal(rgb(tensor), expected)
    assert np.array_equal(rgb(nb.Tensor.from_av(tensor.to_av())), expected)
    assert np.array_equal(np.asarray(tensor.to_pil()), expected)
