import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neat_bridge as nb
from neat_bridge.operands import TensorOperand, TensorSamplerAddressMode, TensorTileSampler

MODES = [mode.label for mode in TensorSamplerAddressMode]
AXES = st.lists(
    st.tuples(st.integers(1, 5), st.integers(1, 7), st.integers(-8, 8), st.sampled_from(MODES[2:])),
    min_size=1,
    max_size=3,
)


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1).astype(np.uint8).reshape(shape)


@pytest.mark.parametrize("mode", [*MODES, None])
def test_a_tile_inside_is_a_view_in_every_mode(mode):
    frame = counting(6, 8, 3)
    op = TensorOperand("frame", nb.Tensor.from_cv_mat(frame), (2, 3), mode)
    expected = frame.copy()
    expected[4:, 5:] = 0
    with nb.policy("strict"), nb.trace() as log:
        tile = op.load((4, 5))
        op.store((4, 5), tile)
    tile.to_numpy()[...] = 0
    np.testing.assert_array_equal(frame, expected)
    assert [(row.stage, row.kind.name) for row in log.traces] == [("frame.load", "View")]


@pytest.mark.parametrize("position", [(-1, 0), (5, 0), (0, 6), (0, 0, 1)])
def test_a_tile_outside_is_an_error_by_default(position):
    op = TensorOperand("x", counting(6, 8, 3), (2, 3))
    with pytest.raises(nb.BridgeIndexError, match="'none'"):
        op.load(position)
    with pytest.raises(nb.BridgeIndexError, match="'none'"):
        op.store(position, counting(2, 3, 3))


def test_overlapping_min_shifts_the_tile_back_inside():
    array = counting(6, 8)
    op = TensorOperand("x", array, (4, 3), "overlapping_min")
    with nb.policy("strict"):
        np.testing.assert_array_equal(op.load((4, -2)).to_numpy(), array[2:, :3])
    op.store((4, 7), np.zeros((4, 3), np.uint8))
    assert not array[2:, 5:].any()
    assert np.count_nonzero(array) == 48 - 12
    op.tile = (7, 3)
    with pytest.raises(nb.BridgeIndexError, match="axis 0"):
        op.load()


@pytest.mark.parametrize(
    ("mode", "border"),
    [("clamp_to_nearest", cv2.BORDER_REPLICATE), ("clamp_to_border", cv2.BORDER_CONSTANT)],
)
def test_a_padded_tile_is_one_pack_with_opencvs_border(mode, border):
    frame = counting(6, 8, 3)
    op = TensorOperand("x", nb.Tensor.from_cv_mat(frame), (9, 10), mode)
    with nb.trace() as log:
        tile = op.load((-1, -2))
    np.testing.assert_array_equal(tile.to_numpy(), cv2.copyMakeBorder(frame, 1, 2, 2, 0, border))
    assert [(row.kind.name, row.bytes_copied) for row in log.traces] == [("Pack", 270)]
    assert (tile.fmt, tile.layout) == (nb.PixelFormat.BGR, nb.TensorLayout.HWC)
    with nb.policy("strict"), pytest.raises(nb.ConversionError):
        op.load((-1, -2))
    op.tile = (2, 2, 4)
    assert op.load().fmt is None


@settings(max_examples=150)
@given(AXES)
def test_loads_and_stores_agree_with_numpy_at_any_position(axes):
    shape, tile, position, modes = zip(*axes, strict=True)
    array = counting(*shape)[::-1]
    op = TensorOperand("x", array, tile, TensorTileSampler(modes))
    loaded, inside, kept = array, [], []
    for axis, (length, side, start, mode) in enumerate(axes):
        wanted = np.arange(start, start + side)
        valid = (wanted >= 0) & (wanted < length)
        inside.append(wanted[valid])
        kept.append(np.flatnonzero(valid))
        loaded = loaded.take(wanted[valid] if mode == "skip" else wanted, axis, mode="clip")
        if mode == "clamp_to_border":
            np.moveaxis(loaded, axis, 0)[~valid] = 0
    np.testing.assert_array_equal(op.load(position).to_numpy(), loaded, strict=True)

    values, expected = ~counting(*tile), array.copy()
    expected[np.ix_(*inside)] = values[np.ix_(*kept)]
    op.store(position, values)
    np.testing.assert_array_equal(array, expected)


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_walk_over_the_positions_covers_the_tensor(mode):
    planes = torch.arange(2 * 7 * 5).reshape(2, 7, 5).bfloat16()
    result = torch.zeros_like(planes)
    src, dst = (TensorOperand("x", t, (None, 3, 2), mode) for t in (planes, result))
    for position in src.positions():
        dst.store(position, src.load(position))
    assert torch.equal(result, planes)


@pytest.mark.parametrize("backend", [None, "cpu"], ids=["mapped", "torch"])
@pytest.mark.parametrize(
    ("mode", "pad"), [("clamp_to_nearest", "edge"), ("clamp_to_border", "constant")]
)
def test_tiles_stay_on_their_device(backend, mode, pad):
    earlier = nb.bind_device("sima_cvu", backend)
    try:
        op = TensorOperand("x", nb.Tensor.from_numpy(counting(3, 4)).cvu(), (4, 5), mode)
        tile, expected = op.load((-1, 0)), np.pad(counting(3, 4), ((1, 0), (0, 1)), pad)
        assert tile.device == op.tensor.device
        np.testing.assert_array_equal(tile.cpu().to_numpy(), expected)
        op.store((0, 0), tile)
        np.testing.assert_array_equal(op.tensor.cpu().to_numpy(), expected[:3, :4])
    finally:
        nb.bind_device("sima_cvu", earlier)


def test_a_store_that_cannot_work_changes_nothing():
    array, zeros = counting(6, 8), np.zeros((2, 3), np.uint8)
    op = TensorOperand("x", array, (2, 3))
    for values in (zeros.T, zeros[0], zeros.astype(np.int8), array[1:3, 1:4], 0):
        with pytest.raises(nb.BridgeError, match=r"The value|overlaps"):
            op.store((0, 0), values)
    with nb.policy("strict"), pytest.raises(nb.ConversionError):
        op.store((0, 0), zeros)
    with pytest.raises(nb.ReadOnlyError):
        TensorOperand("x", nb.Tensor.from_cv_mat_view(array), (2, 3)).store((0, 0), zeros)
    np.testing.assert_array_equal(array, counting(6, 8))


@pytest.mark.parametrize(
    "options",
    [
        {"tile": 3},
        {"tile": (0,)},
        {"tile": (1, 1, 1)},
        {"tile_sampler": "wrap"},
        {"tile_sampler": [None] * 3},
    ],
)
def test_a_tile_or_sampler_that_cannot_work_is_refused(options):
    with pytest.raises(nb.BridgeError):
        TensorOperand("x", counting(6, 8), **options)


def test_a_refused_load_or_store_names_the_operand():
    array = counting(6, 8)
    op = TensorOperand("mask", array, (2, 3))
    with pytest.raises(nb.BridgeIndexError, match=r"^mask\.load: "):
        op.load((5, 0))
    with pytest.raises(nb.BridgeValueError, match=r"^mask\.store: The values overlap.*clone"):
        op.store((0, 0), array[1:3, 1:4])
    shared = np.lib.stride_tricks.as_strided(array, strides=(0, 1))
    with pytest.raises(nb.BridgeValueError, match=r"^mask\.store: .*share memory"):
        TensorOperand("mask", shared, (2, 3)).store((0, 0), counting(2, 3))
