"""Each front end on a GPU: bare tensors, other libraries' arrays, and frames from the host."""

import cv2
import numpy as np
import pytest
import torch
from support.kernel_frames import distance
from support.preprocessing import MEAN, STD, kinds, photo

import neat_bridge as nb

pytestmark = pytest.mark.cuda
FRAME = photo(90, 120)
NV12 = nb.Tensor.from_cv_mat(FRAME).to_format("nv12").to_cv_mat("nv12")
CLOSE = 1e-4


def on_gpu(array):
    return torch.from_numpy(np.ascontiguousarray(array)).cuda()


def in_cupy(array):
    return pytest.importorskip("cupy").asarray(array)


@pytest.mark.parametrize("send", [on_gpu, in_cupy])
@pytest.mark.parametrize(
    ("array", "fmt"),
    [
        (FRAME, "bgr"),
        (FRAME.transpose(2, 0, 1), "rgb"),
        (FRAME[..., 0], "gray8"),
        (NV12, "nv12"),
        (NV12, "i420"),
        (FRAME[..., :2], "yuyv"),
        (FRAME / np.float32(255), "rgb"),
    ],
    ids=["hwc", "chw", "grey", "nv12", "i420", "yuyv", "float"],
)
def test_bare_arrays_of_one_form_each_give_their_own_pixels(send, array, fmt):
    pre = nb.Preprocess(nb.Letterbox(64), fmt=fmt)
    stack = np.stack([array, array[::-1], array])
    for given, same in zip(send(stack), stack, strict=True):
        with nb.trace() as log:
            x = pre(given)
        assert (kinds(log), x.device.name) == (["Convert"], "cuda:0")
        assert distance(x.cpu(), pre(same)) <= CLOSE


def test_a_bare_tensor_is_refused_on_a_gpu_as_on_the_host():
    pre, frame = nb.Preprocess(fmt="rgb"), on_gpu(FRAME).float()
    pre(frame)
    with pytest.raises(nb.BridgeError, match="overlaps"):
        pre(frame, out=frame.permute(2, 0, 1))
    with pytest.raises(nb.BridgeError, match="grad"):
        pre(frame.clone().requires_grad_())
    assert pre(frame._neg_view()).to_torch().max() <= 0
    frame.untyped_storage().resize_(512)
    with pytest.raises(nb.BridgeError, match="shrunk"):
        pre(frame)


def test_a_frame_that_is_dropped_is_not_reused_while_another_stream_reads_it():
    pre, side = nb.Preprocess(nb.Stretch(64), fmt="rgb"), torch.cuda.Stream()
    frame = on_gpu(FRAME)
    pre(frame)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        x = pre(frame)
    del frame
    others = [torch.zeros(FRAME.shape, dtype=torch.uint8, device="cuda") for _ in range(8)]
    assert distance(x.to_numpy(), pre(FRAME)) <= CLOSE
    assert not any(other.any() for other in others)


@pytest.mark.parametrize("fmt", ["bgr", "nv12"])
def test_a_small_frame_with_a_large_result_is_uploaded_first(fmt):
    frame = FRAME if fmt == "bgr" else NV12
    there, here = (nb.Preprocess(nb.Stretch(256), fmt=fmt, device=to) for to in ("cuda", None))
    boxes = [[0, 0, 50, 50], [20, 30, 99, 80]]
    for call in (lambda pre: pre(frame), lambda pre: pre.crops(frame, boxes)):
        with nb.trace() as log:
            x = call(there)
        assert kinds(log) == ["Transfer", "Convert"]
        assert log.traces[0].bytes_copied == frame.nbytes
        assert distance(x.cpu(), call(here)) <= CLOSE
        assert x.semantic == call(here).semantic
    with nb.trace() as log, nb.policy("strict", allow="convert"), pytest.raises(nb.ConversionError):
        there(frame)
    assert (kinds(log), log.refused[0].kind.name) == ([], "Transfer")


@pytest.mark.parametrize("size", [32, 256], ids=["resized first", "uploaded first"])
@pytest.mark.parametrize("pinned", [False, True])
def test_a_host_frame_can_be_refilled_at_once_while_the_gpu_is_busy(size, pinned):
    pre = nb.Preprocess(nb.Stretch(size), fmt="rgb", device="cuda")
    pixels = torch.zeros(FRAME.shape, dtype=torch.uint8, pin_memory=pinned)
    frame = nb.Tensor.from_torch(pixels)
    pre(frame)
    torch.cuda._sleep(200_000_000)
    results = []
    for value in range(0, 250, 10):
        pixels.fill_(value)
        results.append(pre(frame))
    assert [round(float(x.to_torch().mean()) * 255) for x in results] == [*range(0, 250, 10)]


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_the_torchvision_drop_in_gives_torchvisions_values_on_a_gpu(mode):
    from support.drop_ins import assert_same, passes
    from torchvision.transforms import InterpolationMode, v2

    original = v2.Compose(
        [
            v2.RandomResizedCrop(32, interpolation=InterpolationMode(mode)),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )
    fast, image = nb.transforms.from_torchvision(original), on_gpu(FRAME).permute(2, 0, 1)
    for seed in range(8):
        for given in (image, torch.stack([image, image.flip(1)])):
            assert_same(fast, original, given, levels=1.01, seed=seed)
    assert passes(fast, image) == 1


@pytest.mark.parametrize(
    "fast", [nb.transforms.yolo(64), nb.transforms.from_huggingface({"size": 32})]
)
def test_the_other_drop_ins_give_the_cpus_pixels_on_a_gpu(fast):
    small = cv2.resize(FRAME, (50, 70))
    labelled = [nb.Tensor.from_cv_mat(frame) for frame in (FRAME, small)]
    assert distance(fast([frame.cuda() for frame in labelled]).cpu(), fast(labelled)) <= CLOSE
    assert distance(fast(in_cupy(FRAME)).cpu(), fast(FRAME)) <= CLOSE
