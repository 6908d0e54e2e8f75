import cv2
import numpy as np
import pytest
import torch
from support.drop_ins import SIZES, levels_apart, passes, photo

import neat_bridge as nb
from neat_bridge.transforms import yolo


def by_opencv(frame, size, stride=None):
    height, width = frame.shape[:2]
    ratio = min(size[0] / height, size[1] / width)
    rows, columns = max(1, round(height * ratio)), max(1, round(width * ratio))
    tall, wide = (spare % (stride or 10**9) for spare in (size[0] - rows, size[1] - columns))
    border = tall // 2, tall - tall // 2, wide // 2, wide - wide // 2
    resized = cv2.resize(frame, (columns, rows), interpolation=cv2.INTER_LINEAR)
    padded = cv2.copyMakeBorder(resized, *border, cv2.BORDER_CONSTANT, value=(114,) * 3)
    return torch.from_numpy(padded[..., ::-1].transpose(2, 0, 1).copy()) / 255


@pytest.mark.parametrize("stride", [None, 32])
@pytest.mark.parametrize("size", [(64, 64), (96, 160)])
def test_a_bgr_array_is_within_a_level_of_opencvs_letterbox(size, stride):
    for source in SIZES:
        frame = np.array(photo(*source))
        assert levels_apart(yolo(size, stride)(frame), by_opencv(frame, size, stride), 1 / 255) <= 1
    assert passes(yolo(size, stride), frame) == 1


@pytest.mark.parametrize(
    ("stride", "shape", "top"), [(None, (640, 640), 140), (32, (384, 640), 12)]
)
def test_full_hd_is_placed_as_ultralytics_places_it(stride, shape, top):
    result, meta = yolo(stride=stride).with_meta(np.zeros((1080, 1920, 3), np.uint8))
    assert (result.shape[1:], meta.pad_top, meta.resize_mode) == (shape, top, "letterbox")
    box = meta.boxes_to_original([0, top, 640, top + 360])
    np.testing.assert_allclose(box, [0, 0, 1920, 1080])


def test_grey_alpha_pil_and_labelled_frames_give_what_their_bgr_gives():
    fast, bgr = yolo(64), np.array(photo())[..., ::-1]
    for frame in (photo(), nb.Tensor.from_cv_mat(bgr), cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)):
        assert levels_apart(fast(frame), fast(bgr), 1 / 255) <= 0.1
    grey = np.array(photo(mode="L"))
    assert levels_apart(fast(grey), fast(np.dstack([grey] * 3)), 1 / 255) <= 0.1


def test_a_list_or_a_batch_gives_one_batch_in_one_pass():
    fast, frames = yolo(64), [np.array(photo(*size)) for size in SIZES]
    batch, metas = fast.with_meta(frames)
    assert torch.equal(batch, torch.stack([fast(frame) for frame in frames]))
    assert [(meta.original_height, meta.original_width) for meta in metas] == list(SIZES)
    assert passes(fast, frames) == 1
    assert torch.equal(fast(np.stack([frames[0]] * 2))[1], batch[0])


def test_a_stride_holds_only_for_a_list_of_one_size():
    frames = [np.array(photo(*size)) for size in SIZES]
    batch, metas = yolo((96, 128), 32).with_meta(frames)
    expected = torch.stack([by_opencv(frame, (96, 128)) for frame in frames])
    assert levels_apart(batch, expected, 1 / 255) <= 1
    assert metas == yolo((96, 128)).with_meta(frames)[1]
    assert yolo(128, 32)([frames[3]] * 2).shape == (2, 3, 32, 128)


@pytest.mark.parametrize(("dtype", "white"), [(np.float32, 255), (np.uint16, 65535)])
def test_a_bare_array_of_floats_has_8_bit_levels_and_one_of_uint16_its_own(dtype, white):
    frame = np.array(photo())
    result = yolo(64)(frame.astype(dtype) * (white // 255))
    assert levels_apart(result, by_opencv(frame, (64, 64)), 1 / 255) <= 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: yolo(0), "size is 0"),
        (lambda: yolo(640, stride=0), "stride is 0"),
        (lambda: yolo()(None), "read fails"),
        (lambda: yolo()("cat.jpg"), "Read the file first"),
        (lambda: yolo()(torch.zeros(3, 8, 8)), "channel order"),
        (lambda: yolo()(np.zeros((3, 8, 8), np.uint8)), r"\(3, 8, 8\)"),
        (lambda: yolo()(np.zeros((0, 8, 3), np.uint8)), r"\(0, 8, 3\)"),
        (lambda: yolo()(np.zeros((8, 8, 3), object)), "no dtype"),
        (lambda: yolo()([]), "empty"),
        (lambda: yolo()(photo(), photo()), "as a list"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(call, words):
    with pytest.raises(nb.BridgeError, match=words):
        call()
