import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bridge import bound, labels, noise, records

import neat_bridge as nb

torch = pytest.importorskip("torch")

TORCH_TYPES = {"int8": torch.qint8, "uint8": torch.quint8, "int16": torch.qint32}


def meaning(array, **specs):
    return nb.Tensor.from_numpy(array).relabel(semantic=nb.Semantic(**specs))


def torch_quantized(values, scale, zero_point, dtype, axis=-1):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        real, kind = torch.from_numpy(values.copy()), TORCH_TYPES[dtype]
        if axis < 0:
            return torch.quantize_per_tensor(real, scale, zero_point, kind)
        scales = torch.tensor(scale, dtype=torch.float64)
        return torch.quantize_per_channel(real, scales, torch.tensor(zero_point), axis, kind)


@pytest.mark.parametrize("dtype", TORCH_TYPES)
@pytest.mark.parametrize(
    ("scale", "zero_point", "axis"),
    [(0.1, 4, -1), (0.5, 3, -1), ([0.1, 0.5, 0.013], [0, 7, 100], 1)],
)
def test_quantize_and_dequantize_have_torchs_values(dtype, scale, zero_point, axis):
    # Multiples of 0.05 put many values on a tie, and both ends saturate.
    values = ((noise(200, 3, 160, dtype=np.float32, high=4000) - 2000) * 0.05)[::-1]
    expected = torch_quantized(values, scale, zero_point, dtype, axis)
    with records("View", "Convert", "Convert"):
        integers = nb.Tensor.from_numpy(values).quantize(scale, zero_point, axis, dtype)
        real = integers.dequantize()
    assert integers.dtype.label == dtype
    assert np.array_equal(integers, expected.int_repr())
    assert np.array_equal(real, expected.dequantize())
    assert real.semantic.quant is None


def test_quantize_is_int8_by_default_and_saturates():
    values = np.array([np.nan, np.inf, -np.inf, 1e9, 2.5], np.float32)
    assert nb.Tensor.from_numpy(values).quantize(1.0, 1).to_numpy().tolist() == [
        1,
        127,
        -128,
        127,
        3,
    ]
    wide = nb.Tensor.from_numpy(values).quantize(1.0, dtype="int16")
    assert wide.to_numpy().tolist() == [0, 32767, -32768, 32767, 2]


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t[:, ::-1],
        lambda t: t[1],
        lambda t: t[:, 2],
        lambda t: t[None, :, 1:],
        lambda t: t.permute(1, 2, 0),
        lambda t: t.to("int32"),
    ],
)
def test_per_channel_scales_follow_their_axis(view):
    integers = nb.Tensor.from_numpy(noise(2, 3, 4, dtype=np.float32)).quantize(
        [2, 3, 4], [0, 1, 2], 1
    )
    assert np.array_equal(view(integers).dequantize(), view(integers.dequantize()))


def test_scales_are_dropped_where_they_would_be_wrong():
    real = nb.Tensor.from_numpy(noise(2, 3, dtype=np.float32))
    assert real.quantize([1, 2], axis=0).reshape(3, 2).semantic.quant is None
    assert real.quantize(2).reshape(3, 2).semantic.quant == nb.QuantSpec(2)
    assert real.quantize(2).to("uint8").semantic.quant is None
    assert real.quantize(2).to("float32").semantic.quant is None


@pytest.mark.parametrize(
    "arguments",
    [
        (0,),
        (-1,),
        (np.nan,),
        (1, 200),
        (nb.QuantSpec(), 5),
        (1, 0.5),
        ([1, 2], 0, -1),
        ([1, 2], 0, 1),
        (1, 0, 0),
        (1, 0, -1, "int32"),
    ],
)
def test_bad_quantisation_parameters_are_refused(arguments):
    with pytest.raises(nb.BridgeError):
        nb.Tensor.from_numpy(noise(2, 3, dtype=np.float32)).quantize(*arguments)


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(1, 8)), min_size=1, max_size=4))
def test_tiles_are_row_major_in_a_row_major_grid_and_round_trip(axes):
    shape, sides = zip(*axes, strict=True)
    array = noise(*shape, dtype=np.int16, high=30000)[::-1]
    cuts = ([slice(at, at + side) for at in range(0, length, side)] for length, side in axes)
    expected = [n for cut in itertools.product(*cuts) for n in array[cut].ravel()]
    with records("View", "Pack", "Pack"):
        tiled = nb.Tensor.from_numpy(array).tessellate(sides)
        again = tiled.detessellate()
    assert tiled.to_numpy().tolist() == expected
    assert tiled.semantic.tess.slice_shape == sides
    assert np.array_equal(again, array)


@pytest.mark.parametrize("target", [None, "cpu"], ids=["emulated", "through torch"])
def test_tiling_keeps_labels_and_a_batch_axis_on_any_device(target):
    batch = nb.Tensor.from_numpy(noise(2, 3, 5, 7, dtype=np.float32), layout="nchw", fmt="rgb")
    with bound("sima_mla", target):
        integers = batch.mla().quantize([1, 2, 3], axis=1)
        tiled = integers.tessellate((3, 2, 4))
        assert tiled.shape == (2, 105)
        assert labels(tiled.detessellate()) == labels(integers)
        assert labels(tiled[1].detessellate()) == labels(integers[1])
        assert np.array_equal(tiled[::-1].detessellate(), integers[::-1])
    assert tiled[:, 1:].semantic == nb.Semantic()


def test_bytes_that_are_declared_tiled_in_their_own_shape_can_be_untiled():
    tiled = meaning(np.array([[0, 1, 3], [4, 2, 5]]), tess=nb.TessSpec((2, 2)))
    assert tiled.detessellate().to_numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(nb.BridgeValueError, match="own order"):
        meaning(noise(2, 3), tess=nb.TessSpec((2, 2), "hardware")).detessellate()


@pytest.mark.parametrize("text", ["", "naïve 猫 🎥"])
def test_text_round_trips_as_utf8(text):
    tensor = nb.Tensor.from_text(text)
    assert tensor.to_numpy().tobytes() == text.encode()
    assert tensor.to_text() == tensor.clone().mla().to_text() == text


def test_text_must_be_utf8():
    tensor = nb.Tensor.from_text("猫")
    assert tensor[1:].semantic.text is None
    tensor.to_numpy()[0] = 0xFF
    calls = [
        tensor.validate,
        tensor.to_text,
        lambda: meaning(np.array([0xC3], np.uint8), text=nb.TextSpec()),
        lambda: nb.Tensor.from_text("\ud800"),
        lambda: nb.TextSpec("latin-1"),
    ]
    for call in calls:
        with pytest.raises(nb.BridgeValueError, match="UTF-8"):
            call()


def test_audio_follows_cuts_and_transposes_but_not_a_change_of_rate():
    stereo = meaning(noise(10, 2, dtype=np.int16), audio=nb.AudioSpec(48000, 2))
    assert stereo[2:5].to("float32").semantic.audio == nb.AudioSpec(48000, 2)
    assert stereo.permute(1, 0).semantic.audio == nb.AudioSpec(48000, 2, interleaved=False)
    assert stereo[:, 0][2:].semantic.audio == nb.AudioSpec(48000, 1)
    assert stereo[::2].semantic.audio is None
    assert stereo[0].semantic.audio is None


def test_tokens_stay_tokens_while_every_id_fits():
    tokens = meaning(noise(2, 6, dtype=np.int64), tokens=nb.TokensSpec(30000))
    assert tokens[0].reshape(2, 3).to("int16").semantic.tokens == nb.TokensSpec(30000)
    assert tokens.to("uint8").semantic.tokens is None
    assert tokens.to("float32").semantic.tokens is None


def test_part_of_a_byte_stream_is_one_but_part_of_a_jpeg_is_not():
    assert meaning(noise(9), byte_stream=nb.ByteStreamSpec())[2:].semantic.byte_stream
    jpeg = meaning(noise(9), encoded=nb.EncodedSpec(nb.EncodedSpec.Codec.JPEG))
    assert jpeg.clone().semantic.encoded.codec is nb.Codec.JPEG
    assert jpeg[2:].semantic.encoded is None


def test_preprocessing_meta_stays_only_while_pixels_keep_their_place():
    metas = tuple(nb.PreprocessRuntimeMeta(original_width=width) for width in (10, 20, 30))
    batch = nb.Tensor.from_numpy(noise(3, 3, 4, 5), layout="nchw")
    batch = batch.relabel(semantic=nb.Semantic(preprocess_batch=metas))
    assert batch.meta is None
    assert tuple(item.meta for item in batch[::-1]) == metas[::-1]
    assert batch[1].to_layout("hwc").to("float16").contiguous().meta == metas[1]
    assert batch[1].crop(1, 0, 5, 4).meta is None
    assert batch[..., ::-1][1].meta is None


def test_the_route_travels_through_everything():
    route = nb.TensorRouteMeta(stage_key="head", logical_index=2, name="boxes")
    tensor = nb.Tensor.from_cv_mat(noise(4, 6, 3)).relabel(route=route)
    assert tensor.to_format("nv12").plane_tensor("y").reshape(-1).cvu().to("int8").route == route
