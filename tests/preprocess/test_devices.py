import numpy as np
import pytest
import torch
from support.kernel_frames import distance
from support.preprocessing import MEAN, STD, kinds, photo, unwritten

import neat_bridge as nb

FRAME = photo(90, 120)
LEVEL = 1 / 255 / min(STD)


def imagenet(resize=None, **settings):
    return nb.Preprocess(resize or nb.Letterbox(32), mean=MEAN, std=STD, fmt="rgb", **settings)


@pytest.fixture(params=["sima_cvu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """A device that torch drives: a real GPU, or torch's CPU in the place of another device."""
    earlier = nb.bind_device("sima_cvu", "cpu")
    yield request.param
    nb.bind_device("sima_cvu", earlier)


def values(x):
    return x.cpu().to_torch().double()


@pytest.mark.parametrize(
    "settings", [{}, {"layout": "hwc", "dtype": "float16"}, {"tess": (3, 8, 8)}]
)
def test_the_small_8_bit_frame_is_what_crosses(device, settings):
    with nb.trace() as log:
        x = imagenet(device=device, **settings)(FRAME)
    want = imagenet(**settings)(FRAME)
    assert kinds(log)[:3] == ["Convert", "Transfer", "Convert"]
    assert log.traces[1].bytes_copied == 3 * 32 * 32
    assert (x.device, x.dtype, x.meta) == (nb.Device.parse(device), want.dtype, want.meta)
    assert distance(values(x), values(want)) <= 0.7 * LEVEL


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        (FRAME, {"quant": nb.QuantSpec(0.02)}),
        (FRAME, {"resize": nb.Letterbox(32, pad_value=127.5)}),
        (FRAME, {"resize": nb.Letterbox(32, pad_value=-1)}),
        (FRAME.astype(np.uint16) * 200, {}),
    ],
)
def test_what_8_bits_would_not_shrink_or_hold_is_finished_first(device, frame, settings):
    with nb.trace() as log:
        x = imagenet(device=device, **settings)(frame)
    if device == "cuda" and frame.dtype != np.uint8:
        assert kinds(log) == ["Transfer", "Convert"]
        assert distance(values(x), values(imagenet(**settings)(frame))) <= 1e-4
    else:
        assert kinds(log) == ["Convert", "Transfer"]
        assert distance(values(x), values(imagenet(**settings)(frame))) == 0


def test_batches_cross_into_out_on_the_device(device):
    out, pre = nb.Tensor.from_numpy(unwritten(2, 3, 32, 32)).to(device), imagenet(device=device)
    pre.batch([FRAME, FRAME[::-1]], out=out)
    assert distance(values(out)[1], imagenet()(FRAME[::-1])) <= 0.7 * LEVEL
    assert pre.crops(FRAME, []).shape == (0, 3, 32, 32)


@pytest.mark.parametrize("fmt", ["bgr", "nv12"])
def test_a_frame_on_a_device_is_processed_there(device, fmt):
    frame = nb.Tensor.from_cv_mat(FRAME).to_format(fmt)
    there, pre = frame.to(device), imagenet(nb.Letterbox(32, interpolation="cubic", antialias=True))
    with nb.trace() as log:
        x, crops = pre(there, flip=True), pre.crops(there, [[3, 3, 50, 70]])
    assert kinds(log) == ["Convert", "Convert"]
    assert x.device == crops.device == there.device
    assert distance(values(x), pre(frame, flip=True)) <= 1.01 * LEVEL
    assert distance(values(crops)[0], pre(frame, roi=(3, 3, 50, 70))) <= 1.01 * LEVEL
    assert imagenet(device="cpu")(there).device == nb.Device()


def test_an_emulated_device_gets_the_finished_result_and_serves_as_a_source():
    with nb.trace() as log:
        x = imagenet(device="sima_mla")(FRAME)
    assert kinds(log) == ["Convert", "Transfer"]
    assert "emulated" in log.traces[1].dst_desc
    from_there = imagenet()(nb.Tensor.from_numpy(FRAME).mla())
    assert from_there.device == x.device
    assert distance(values(x), imagenet()(FRAME)) == distance(values(from_there), values(x)) == 0


def test_the_whole_call_is_approved_before_any_of_it_runs(device):
    with nb.trace() as log, nb.policy("strict", allow="convert"), pytest.raises(nb.ConversionError):
        imagenet(device=device)(FRAME)
    assert (kinds(log), log.refused[0].kind.name) == ([], "Transfer")


def test_a_batch_is_on_one_device(device):
    with pytest.raises(nb.BridgeError, match="one device"):
        imagenet().batch([FRAME, nb.Tensor.from_numpy(FRAME).to(device)])


def test_a_device_that_this_machine_lacks_is_named_before_any_work():
    for name in ("cuda:99", "mtia:99"):
        with nb.trace() as log, pytest.raises(nb.DeviceError, match=name):
            imagenet(device=name)(FRAME)
        assert not log.traces


@pytest.mark.cuda
def test_the_copy_is_queued_from_pinned_memory_on_the_current_stream():
    pre, stream = imagenet(device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        pre(FRAME)
        torch.cuda._sleep(500_000_000)
        x = pre(FRAME)
        # A copy from pageable memory would have waited for the stream.
        assert not stream.query()
    stream.synchronize()
    assert distance(values(x), imagenet()(FRAME)) <= 0.7 * LEVEL


@pytest.mark.parametrize("settings", [{"device": "cpu"}, {"tess": (3, 8, 8)}])
def test_a_device_that_writes_back_at_unmap_has_done_so_before_the_next_step(settings):
    class Board:
        def allocate(self, size_bytes, device):
            memory = bytearray(size_bytes)

            def map_fn(mode):
                window = bytearray(memory)
                return nb.Mapping(window, unmap=lambda: memory.__setitem__(slice(None), window))

            return nb.TensorBuffer("device_handle", device, size_bytes, map_fn=map_fn)

    earlier = nb.bind_device("sima_mla", Board())
    try:
        x = imagenet(**settings)(nb.Tensor.from_numpy(FRAME).mla())
    finally:
        nb.bind_device("sima_mla", earlier)
    assert distance(values(x), values(imagenet(**settings)(FRAME))) == 0
