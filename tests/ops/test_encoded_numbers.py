"""Numbers that are not what their bytes say: quantised, tiled, or in the other byte order."""

import numpy as np
import pytest

import neat_bridge as nb

META = nb.PreprocessRuntimeMeta(100, 100, affine_m00=0.5, affine_m11=0.5)
BOXES = np.array([[2, 4, 6, 8], [10, 12, 14, 16]])
HALVES = nb.Semantic(quant=nb.QuantSpec(0.5))


@pytest.mark.parametrize("inverse", [META.boxes_to_original, META.points_to_original])
def test_quantised_or_tiled_coordinates_are_refused_with_the_call_that_decodes_them(inverse):
    plain = nb.Tensor.from_numpy(BOXES)
    quantised, tiled = plain.relabel(semantic=HALVES), plain.tessellate((2, 2))
    for given in (quantised, list(quantised)):
        with pytest.raises(nb.BridgeValueError, match=r"dequantize\(\)"):
            inverse(given)
    with pytest.raises(nb.BridgeValueError, match=r"detessellate\(\)"):
        inverse(tiled)
    assert inverse(tiled.detessellate())[:, :2].tolist() == [[4, 8], [20, 24]]


@pytest.mark.parametrize(
    "cut",
    [lambda q: q[0:0], lambda q: q[5:], lambda q: q.permute(1, 0)[:, 1:1], lambda q: q[:, :0]],
)
def test_an_empty_cut_of_a_per_channel_tensor_is_still_quantised(cut):
    spec = nb.QuantSpec(axis=0, scales=(0.5, 2.0), zero_points=(1, 2))
    empty = cut(nb.Tensor.from_numpy(BOXES).relabel(semantic=nb.Semantic(quant=spec)))
    assert empty.semantic.quant is not None
    real = empty.dequantize()
    assert (real.shape, real.dtype, real.semantic.quant) == (empty.shape, "float32", None)


def test_dequantize_names_what_drops_the_scales():
    spec = nb.QuantSpec(axis=0, scales=(0.5, 2.0))
    flat = nb.Tensor.from_numpy(BOXES).relabel(semantic=nb.Semantic(quant=spec)).reshape(-1)
    with pytest.raises(nb.BridgeValueError, match="reshape if they are per channel"):
        flat.dequantize()
