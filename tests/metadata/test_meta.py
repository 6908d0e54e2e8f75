import dataclasses
import pickle

import numpy as np
import pytest
from support.bridge import needs_torch

from neat_bridge._lazy import torch
from neat_bridge.errors import BridgeError, BridgeValueError
from neat_bridge.metadata.meta import PreprocessRuntimeMeta

# A 200x100 frame at half size, 25 rows down.
META = PreprocessRuntimeMeta(200, 100, affine_m00=0.5, affine_m11=0.5, affine_m12=25)
FLIPPED = dataclasses.replace(META, affine_m00=-0.5, affine_m02=100)


@pytest.mark.parametrize("make", [np.array, lambda rows: torch.tensor(rows), list])
@needs_torch
def test_boxes_come_back_as_floats_with_further_columns_untouched(make):
    boxes = make([[[10, 30, 41, 45, 9, 3]]])
    back = META.boxes_to_original(boxes)
    assert isinstance(back, torch.Tensor if torch.is_tensor(boxes) else np.ndarray)
    assert back.tolist() == [[[20, 10, 82, 40, 9, 3]]]
    assert isinstance(back.tolist()[0][0][0], float)
    assert np.asarray(boxes).tolist() == [[[10, 30, 41, 45, 9, 3]]]


@pytest.mark.parametrize("format", ["xyxy", "xywh", "cxcywh"])
@needs_torch
def test_box_formats_are_torchvisions_and_survive_a_flip(format):
    from torchvision.ops import box_convert

    boxes = box_convert(torch.tensor([[-5.0, 20, 30, 45]]), "xyxy", format)
    clipped, whole = (
        FLIPPED.boxes_to_original(boxes, format=format, clip=c) for c in (True, False)
    )
    assert box_convert(clipped, format, "xyxy").tolist() == [[140, 0, 200, 40]]
    assert box_convert(whole, format, "xyxy").tolist() == [[140, -10, 210, 40]]


def test_points_invert_any_affine_and_are_not_clipped():
    matrix = np.array([[0.3, -1.2, 7.0], [0.9, 0.4, -2.0]])
    terms = {f"affine_m{row}{column}": value for (row, column), value in np.ndenumerate(matrix)}
    points = np.random.default_rng(0).uniform(-500, 500, (4, 17, 3))
    mapped = points.copy()
    mapped[..., :2] = points[..., :2] @ matrix[:, :2].T + matrix[:, 2]
    assert np.allclose(dataclasses.replace(META, **terms).points_to_original(mapped), points)


@needs_torch
def test_half_precision_boxes_keep_whole_pixels_of_a_large_frame():
    meta = PreprocessRuntimeMeta(9000, 9000, affine_m00=1 / 7, affine_m11=1 / 7)
    back = meta.boxes_to_original(torch.tensor([1, 1, 1001, 1001], dtype=torch.float16))
    assert back.tolist() == pytest.approx([7, 7, 7007, 7007], abs=0.01)


@needs_torch
def test_gradients_flow_through_boxes():
    boxes = torch.tensor([[10.0, 30, 40, 45]], requires_grad=True)
    META.boxes_to_original(boxes).sum().backward()
    assert boxes.grad.tolist() == [[2, 2, 2, 2]]


@pytest.mark.parametrize("make", [list, lambda: np.empty((0, 4)), lambda: torch.empty(0)])
@needs_torch
def test_no_boxes_give_no_boxes(make):
    assert tuple(META.boxes_to_original(make()).shape) == (0, 4)


@pytest.mark.parametrize("boxes", [None, "box", [[1, 2, 3]], [[1, 2, 3, 4], [1]], 5, [1j] * 4])
def test_what_is_no_array_of_boxes_is_refused(boxes):
    with pytest.raises(BridgeError, match="Pass"):
        META.boxes_to_original(boxes)


def test_an_unknown_format_and_a_singular_affine_are_refused():
    with pytest.raises(BridgeValueError, match="cxcywh"):
        META.boxes_to_original([0, 0, 1, 1], format="yolo")
    with pytest.raises(BridgeValueError, match="no inverse"):
        PreprocessRuntimeMeta(affine_m00=0).points_to_original([1, 2])


def test_fields_become_plain_values():
    meta = PreprocessRuntimeMeta(np.int32(4), axis_perm=[2, 0, 1], normalize=np.True_, affine_m00=2)
    assert {type(value) for value in vars(meta).values()} == {int, float, str, bool, tuple}
    assert meta.has_axis_perm()
    assert hash(meta) == hash(pickle.loads(pickle.dumps(meta)))


@pytest.mark.parametrize(
    "fields",
    [
        {"pad_left": -1},
        {"original_width": 1.5},
        {"affine_m00": float("nan")},
        {"resize_mode": 3},
        {"normalize": "no"},
        {"mean": (0.0, float("inf"), 0.0)},
        {"std": ()},
        {"axis_perm": (0, 0, 1)},
    ],
)
def test_bad_fields_are_refused(fields):
    with pytest.raises(BridgeError, match=next(iter(fields))):
        PreprocessRuntimeMeta(**fields)
