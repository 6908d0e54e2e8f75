"""What is taken as a frame, and what it takes to add a source or a back end."""

import dataclasses
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.preprocessing import kinds, photo

import neat_bridge as nb
from neat_bridge.pixels import backends
from neat_bridge.preprocess import sources

FRAME = photo(24, 32)
PRE = nb.Preprocess(nb.Letterbox(16), fmt="bgr")


class Producer:
    """Offers DLPack, and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def in_jax(array):
    import jax.numpy as jnp

    return jnp.asarray(array)


@pytest.mark.parametrize("foreign", [Producer, in_jax])
@pytest.mark.parametrize(
    ("array", "fmt"),
    [(FRAME, "bgr"), (FRAME.transpose(2, 0, 1), "rgb"), (FRAME[..., 0], "nv12")],
    ids=["hwc", "chw", "nv12"],
)
def test_a_dlpack_producer_is_taken_as_an_ndarray_is(foreign, array, fmt):
    pre, given = nb.Preprocess(nb.Letterbox(16), fmt=fmt), foreign(array.copy())
    with nb.trace() as log:
        results = pre(given), pre.batch([given]), pre.crops(given, [[0, 0, 99, 99]])
    assert kinds(log) == ["Convert"] * 3
    assert all(np.array_equal(np.squeeze(result.to_numpy()), pre(array)) for result in results)
    assert np.array_equal(pre.batch(foreign(np.stack([array] * 2)))[1], pre(array))
    with pytest.raises(nb.BridgeValueError, match="channel order"):
        nb.Preprocess()(given)


@pytest.mark.parametrize(
    "fast", [nb.transforms.yolo(16), nb.transforms.from_huggingface({"size": 16})]
)
def test_the_drop_ins_that_take_an_ndarray_take_a_dlpack_producer(fast):
    assert fast(in_jax(FRAME)).equal(fast(FRAME))


def test_int32_grey_is_not_scaled_and_says_so():
    from PIL import Image

    image = Image.new("I", (1, 1), 65535)
    with pytest.warns(UserWarning, match="mode 'I'"):
        assert nb.Preprocess()(image).to_numpy().max() == 65535
    assert nb.Preprocess(scale=1 / 65535)(image).to_numpy().max() == pytest.approx(1)


@pytest.mark.parametrize(
    "call",
    [
        lambda shrunk: PRE(shrunk(FRAME)),
        lambda shrunk: PRE(FRAME, out=shrunk(np.zeros((3, 16, 16), "f4"))),
        lambda shrunk: PRE(FRAME, flip=shrunk(np.array(True))),
        lambda shrunk: PRE.batch(shrunk(FRAME[None])),
        lambda shrunk: PRE.batch([FRAME], rois=shrunk(np.array([[0, 0, 4, 4]]))),
        lambda shrunk: PRE.crops(FRAME, shrunk(np.ones((1, 4)))),
        lambda shrunk: nb.Preprocess(mean=shrunk(np.ones(3))),
        lambda shrunk: nb.Stretch(shrunk(np.array([4, 4]))),
        lambda shrunk: PRE(FRAME).meta.boxes_to_original(shrunk(np.ones((1, 4)))),
        lambda shrunk: nb.mask_to_original(shrunk(np.ones((4, 4))), PRE(FRAME).meta),
        lambda shrunk: nb.transforms.from_huggingface({"size": 8})([shrunk(FRAME)]),
        lambda shrunk: resized()(shrunk(FRAME.transpose(2, 0, 1))),
        lambda shrunk: resized().with_meta(shrunk(FRAME.transpose(2, 0, 1))),
        lambda shrunk: resized()({"image": shrunk(FRAME.transpose(2, 0, 1))}),
    ],
)
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_torch_tensor_whose_storage_has_shrunk_is_refused(call, kept):
    import torch

    def shrunk(array):
        tensor = torch.tensor(array)
        tensor.untyped_storage().resize_(int(tensor.nbytes * kept))
        return tensor

    with pytest.raises(nb.ExchangeError, match="shrunk"):
        call(shrunk)


def test_quantised_boxes_and_regions_are_refused():
    boxes = nb.Tensor.from_numpy(np.array([[2, 2, 8, 8]], "f4")).quantize(nb.QuantSpec(0.5, 3))
    for call in (
        lambda: PRE.crops(FRAME, boxes),
        lambda: PRE(FRAME, roi=boxes[0]),
        lambda: PRE.batch([FRAME], rois=boxes),
    ):
        with pytest.raises(nb.BridgeValueError, match="dequantize"):
            call()


def resized():
    from torchvision.transforms import v2

    return nb.transforms.from_torchvision(v2.Resize(8))


@dataclasses.dataclass
class Snapshot:
    bgr: np.ndarray


def test_one_row_adds_a_source_to_every_front_end(monkeypatch):
    def describe(snapshot, fmt):
        return sources.describe_frame(snapshot.bgr, nb.PixelFormat.BGR)

    monkeypatch.setitem(sys.modules, "snapshots", SimpleNamespace(Snapshot=Snapshot))
    row = sources.Source("snapshots.Snapshot", describe, labelled=True)
    monkeypatch.setattr(sources, "SOURCES", [row, *sources.SOURCES])
    pre, known = nb.Preprocess(nb.Stretch(8)), nb.Tensor.from_cv_mat(FRAME)
    drop_ins = nb.transforms.yolo(8), nb.transforms.from_huggingface({"size": 8}), resized()
    for call in (pre, lambda x: pre.batch([x]), lambda x: pre.crops(x, [[0, 0, 9, 9]]), *drop_ins):
        assert np.array_equal(call(Snapshot(FRAME)), call(known))


def test_one_row_adds_a_back_end_under_every_front_end(monkeypatch):
    class Sevens:
        def supports(self, job, levels):
            return job.source.planes[0].shape[0] == 24

        def resample(self, jobs, levels, threads):
            for job in jobs:
                job.out[...] = 7

    other = photo(9, 9)
    want = PRE(other)
    monkeypatch.setattr(backends, "BACKENDS", [Sevens(), *backends.BACKENDS])
    first, second = PRE.batch([FRAME, other]).to_numpy()
    assert (first == 7).all()
    assert np.array_equal(second, want)
    assert (nb.transforms.yolo(8)(FRAME) == 7).all()


def test_a_warm_call_stays_within_25_python_calls_in_10_files():
    frame, files = nb.Tensor.from_cv_mat(FRAME), []
    PRE(frame)
    sys.setprofile(lambda at, event, _: event == "call" and files.append(at.f_code.co_filename))
    try:
        PRE(frame)
    finally:
        sys.setprofile(None)
    ours = [file for file in files if Path(file).is_relative_to(Path(nb.__file__).parent)]
    assert 5 < len(ours) <= 25
    assert len(set(ours)) <= 10
