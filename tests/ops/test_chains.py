"""Random chains of operations, run beside NumPy."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.bridge import bound, noise, write_shows

import neat_bridge as nb

torch = pytest.importorskip("torch")

DTYPES = ["uint8", "int16", "int32", "float32", "float64"]


def draw_shape(data, count):
    shape = []
    for _ in range(data.draw(st.integers(0, 3))):
        factor = data.draw(
            st.sampled_from([n for n in range(1, count + 1) if count % n == 0] or [2])
        )
        shape.append(factor)
        count //= factor
    return data.draw(st.permutations([*shape, count]))


def draw_step(data, array, on_host=True):
    """Return a call on the tensor, and NumPy's answer for `array`."""
    name = data.draw(st.sampled_from(["index", "index", "permute", "reshape", "cast", "other"]))
    if name == "index":
        index = data.draw(arrays.basic_indices(array.shape, allow_newaxis=True, max_dims=5))
        index = index if isinstance(index, tuple) else (index,)
        return (lambda t: t[index]), array[index if Ellipsis in index else (*index, ...)]
    if name == "permute":
        order = data.draw(st.permutations(range(array.ndim)))
        return (lambda t: t.permute(order)), array.transpose(order)
    if name == "reshape":
        shape = draw_shape(data, array.size)
        return (lambda t: t.reshape(shape)), array.reshape(shape)
    if name == "cast":
        dtype = data.draw(st.sampled_from(DTYPES))
        return (lambda t: t.to(dtype)), array.astype(dtype)
    calls = [
        nb.Tensor.contiguous,
        nb.Tensor.clone,
        lambda t: nb.Tensor.from_torch(t.to_torch()),
        lambda t: nb.Tensor.from_torch(torch.from_dlpack(t if on_host else t.cpu())),
        lambda t: nb.Tensor.from_numpy(t.to_numpy()),
        lambda t: t.cvu().cpu(),
    ]
    return data.draw(st.sampled_from(calls)), array


@settings(max_examples=400)
@given(st.data())
def test_a_step_has_numpys_values_and_shares_memory_exactly_when_it_copies_no_bytes(data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=4, max_side=5))
    expected = noise(*shape, dtype=data.draw(st.sampled_from(DTYPES)), high=100)
    tensor = nb.Tensor.from_numpy(expected.copy())
    for _ in range(data.draw(st.integers(1, 6))):
        call, expected = draw_step(data, expected)
        with nb.trace() as log:
            result = call(tensor)
        result.validate()
        values = result.to_numpy()
        np.testing.assert_array_equal(values, expected, strict=True)
        assert result.is_contiguous() == values.flags.c_contiguous
        assert all(entry.bytes_copied in (0, expected.nbytes) for entry in log.traces)
        if expected.size:
            assert write_shows(values, tensor.to_numpy()) == (log.bytes_copied == 0)
        tensor = result
    assert np.array_equal(pickle.loads(pickle.dumps(tensor, 5)), expected)


@settings(max_examples=300)
@given(st.data())
def test_reshape_is_a_view_wherever_numpys_is(data):
    whole = noise(*data.draw(arrays.array_shapes(min_dims=1, max_dims=4, max_side=6)))
    array = whole[tuple(data.draw(st.slices(n)) for n in whole.shape)]
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    shape = draw_shape(data, array.size)
    with nb.trace() as log:
        result = nb.Tensor.from_numpy(array).reshape(shape)
    assert np.array_equal(result, array.reshape(shape))
    if math.prod(shape):
        assert (log.bytes_copied == 0) == np.shares_memory(array.reshape(shape), array)


@pytest.mark.parametrize("target", [None, "cpu"], ids=["emulated", "through torch"])
@settings(max_examples=100)
@given(st.data())
def test_chains_on_a_device_have_numpys_values(target, data):
    expected = noise(*data.draw(arrays.array_shapes(min_dims=1, max_side=5)), high=100)
    with bound("sima_mla", target):
        tensor = nb.Tensor.from_numpy(expected)
        for _ in range(4):
            call, expected = draw_step(data, expected, on_host=False)
            tensor = call(tensor.mla())
            np.testing.assert_array_equal(tensor.to_numpy(), expected, strict=True)
