import cv2
import numpy as np
import pytest
import torch
from support.kernel_frames import distance
from support.preprocessing import in_levels, kinds

import neat_bridge as nb

RULES = [
    None,
    nb.Stretch((100, 180)),
    nb.Letterbox(160),
    nb.Letterbox(160, stride=32, align="top_left"),
    nb.ShortestEdge(90),
    nb.CenterCrop(150, 170),
    nb.CenterCrop(300),
]
BOX = (130, 80, 190, 120)


def marked():
    frame = np.zeros((201, 333, 3), np.uint8)
    frame[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    return frame


def meta_of(rule, height, width, **call):
    return in_levels(rule)(np.broadcast_to(np.uint8(0), (height, width, 3)), **call).meta


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("roi", [None, (75, 31, 290, 170)])
@pytest.mark.parametrize("flip", [False, True])
def test_what_the_model_sees_leads_back_to_where_it_was_drawn(rule, roi, flip):
    x = in_levels(rule)(marked(), roi=roi, flip=flip)
    seen = x.to_numpy()[..., 0] > 127.5
    rows, columns = np.nonzero(seen)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert x.meta.boxes_to_original(box) == pytest.approx(BOX, abs=1.2)
    centre = x.meta.points_to_original([columns.mean() + 0.5, rows.mean() + 0.5])
    assert centre == pytest.approx([160, 100], abs=1.2)
    back, drawn = nb.mask_to_original(seen, x.meta), marked()[..., 0] > 0
    assert back.dtype == bool
    assert (back & drawn).sum() / (back | drawn).sum() > 0.92


def test_each_axis_goes_back_by_its_own_scale():
    meta = meta_of(nb.Letterbox(1280), 1571, 3775)
    assert meta.pad_top == 373
    assert meta.boxes_to_original([0, 373, 1280, 906], clip=False) == pytest.approx(
        [0, 0, 3775, 1571]
    )


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("shrink", [1, 4])
def test_float_masks_of_any_resolution_are_cut_and_resized_as_opencv_would(make, shrink):
    meta, side = meta_of(nb.Letterbox(64), 450, 600), 64 // shrink
    masks = np.random.default_rng(0).random((2, side, side), np.float32)
    with nb.trace() as log:
        back = nb.mask_to_original(make(masks), meta)
    assert (type(back), back.dtype) == (type(make(masks)), make(masks).dtype)
    assert (kinds(log), log.bytes_copied) == (["Convert"], 2 * 450 * 600 * 4)
    assert distance(back[1], cv2.resize(masks[1, side // 8 : -side // 8], (600, 450))) < 1e-4


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy, nb.Tensor.from_numpy])
def test_labels_are_not_blended_and_unseen_pixels_get_the_fill(make):
    meta = meta_of(nb.Stretch(2), 6, 8, roi=(2, 1, 6, 5), flip=True)
    want = np.full((6, 8), 255)
    want[1:5, 2:6] = np.kron([[20, 10], [40, 30]], np.ones((2, 2)))
    back = nb.mask_to_original(make(np.uint8([[10, 20], [30, 40]])), meta, fill=255)
    assert distance(back, want) == 0


def test_infinite_logits_stay_infinite():
    back = nb.mask_to_original(
        np.full((8, 8), -np.inf, np.float32), meta_of(nb.Letterbox(8), 20, 30)
    )
    assert (back == -np.inf).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_narrow_float_masks_are_blended_and_keep_their_type(dtype):
    back = nb.mask_to_original(torch.tensor([[0, 4]]).to(dtype), meta_of(nb.Stretch(2), 1, 4))
    assert (back.dtype, back.float().tolist()) == (dtype, [[0, 1, 3, 4]])


def test_sparse_boxes_are_refused():
    with pytest.raises(nb.BridgeError, match="dense"):
        meta_of(None, 4, 4).boxes_to_original(torch.ones(2, 4).to_sparse())


def test_no_masks_and_an_empty_crop_are_no_trouble():
    meta = in_levels(nb.Letterbox(8)).crops(marked(), [[5, 5, 5, 5]])[0].meta
    assert not nb.mask_to_original(np.ones((8, 8)), meta).any()
    assert nb.mask_to_original(torch.ones(0, 8, 8), meta).shape == (0, 201, 333)


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        ([[1]], {}),
        (np.ones(4), {}),
        (torch.ones(4, 4).to_sparse(), {}),
        (np.ones((0, 4)), {}),
        (np.ones((4, 4), object), {}),
        (np.ones((4, 4), int), {"interpolation": "linear"}),
        (np.ones((4, 4)), {"interpolation": "cubic"}),
        (np.ones((4, 4), np.uint8), {"fill": 256}),
        (np.ones((4, 4), np.uint8), {"fill": [1, 2]}),
        (torch.ones(4, 4, dtype=torch.uint8), {"fill": -1}),
        (torch.ones(4, 4), {"fill": "none"}),
        (np.ones((4, 4)), {"fill": 10**400}),
        (np.ones((4, 4)), {"meta": None}),
        (np.ma.masked_less(np.ones((4, 4)), 2), {}),
        (nb.Tensor.from_numpy(np.ones((4, 4, 2)), layout="hwc"), {}),
        (nb.Preprocess(fmt="rgb", tess=(1, 8, 8)).batch([marked()]), {}),
        (nb.Preprocess(fmt="rgb", quant=nb.QuantSpec())(marked()), {}),
    ],
)
def test_bad_masks_are_refused(mask, options):
    with pytest.raises(nb.BridgeError):
        nb.mask_to_original(mask, **{"meta": meta_of(nb.Stretch(4), 9, 9), **options})
