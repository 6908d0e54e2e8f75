"""The main job needs no torch. CI also runs this file where torch is not installed."""

import pickle
import sys

import av
import cv2
import numpy as np
import onnxruntime
import pytest
from support.onnx_model import CHANNEL_MEANS

import neat_bridge as nb

CLIP = nb.samples.clip_path()
FRAME = cv2.VideoCapture(CLIP).read()[1]


@pytest.fixture(autouse=True)
def no_torch(monkeypatch):
    for name in ["torch", *(name for name in sys.modules if name.startswith("torch."))]:
        monkeypatch.setitem(sys.modules, name, None)


def letterboxed(frame):
    small = cv2.resize(frame, (640, 360))
    boxed = cv2.copyMakeBorder(small, 140, 140, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    return boxed[..., ::-1].transpose(2, 0, 1) / 255


def test_a_tensor_shares_copies_converts_and_pickles():
    frame = FRAME.copy()
    t = nb.Tensor.from_cv_mat(frame)
    t.to_numpy()[0, 0] = 7
    assert frame[0, 0].tolist() == np.from_dlpack(t)[0, 0].tolist() == [7, 7, 7]
    planar = t.to_layout("chw").contiguous().to("float32")
    assert np.array_equal(pickle.loads(pickle.dumps(planar)).to_numpy(), frame.transpose(2, 0, 1))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_preprocess_gives_opencvs_values_and_maps_boxes_back(dtype):
    x = nb.Preprocess(nb.Letterbox(640), color="rgb", dtype=dtype)(nb.Tensor.from_cv_mat(FRAME))
    assert np.abs(x.to_numpy() - letterboxed(FRAME)).max() < 1.2 / 255
    boxes = x.meta.boxes_to_original(np.array([[0.0, 140, 320, 500]]))
    assert boxes.tolist() == [[0, 0, 640, 720]]


@pytest.mark.parametrize("backend", ["opencv", "av"])
def test_a_capture_feeds_onnx_runtime_with_one_copy(backend):
    session = onnxruntime.InferenceSession(CHANNEL_MEANS)
    pre = nb.Preprocess(nb.Letterbox(640), color="rgb")
    with nb.Capture(CLIP, backend=backend) as frames:
        frame = next(frames)
        with nb.trace() as log:
            [means] = session.run(None, {"images": pre(frame).to_numpy()[None]})
    assert log.totals.copies == 1
    # OpenCV 4.10 ignores the clip's colour space, so each back end has its own reference.
    with av.open(CLIP) as clip:
        bgr = next(clip.decode()).to_ndarray(format="bgr24") if backend == "av" else FRAME
    assert np.abs(means.ravel() - letterboxed(bgr).mean((1, 2))).max() < 2 / 255


def test_onnx_runtime_reads_the_result_in_place():
    batch = nb.Preprocess(nb.Letterbox(640), fmt="bgr")(FRAME).to_numpy()[None]
    assert onnxruntime.OrtValue.ortvalue_from_numpy(batch).data_ptr() == batch.ctypes.data


def test_the_audit_sees_the_other_libraries():
    with nb.audit() as log:
        nb.Tensor.from_cv_mat(cv2.flip(FRAME.copy(), 0)).clone()
    seen = {found.library: found.size_bytes for line in log.lines for found in line.findings}
    assert seen == dict.fromkeys(["numpy", "opencv", "neat_bridge"], FRAME.nbytes)


def test_what_needs_torch_says_so():
    with pytest.raises(nb.MissingDependencyError, match="pip install torch"):
        nb.Tensor.from_cv_mat(FRAME).to_torch()
