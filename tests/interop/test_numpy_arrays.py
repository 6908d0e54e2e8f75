import numpy as np
import pytest
import torch
from support.bridge import noise, records, write_shows

import neat_bridge as nb


@pytest.mark.parametrize(
    "array",
    [
        noise(4, 6, 3)[::-1, ::2],
        np.asfortranarray(noise(4, 6, dtype=np.complex64)),
        np.array(5.0),
        noise(4, 6, dtype=np.int64).T[1:],
    ],
)
def test_any_strides_come_back_as_the_same_memory(array):
    with records("View", "View", "View"):
        tensor = nb.Tensor.from_numpy(array)
        copies = [tensor.to_numpy(), np.asarray(tensor)]
    tensor.validate()
    for again in copies:
        assert type(again) is np.ndarray
        assert np.array_equal(again, array)
        assert write_shows(again, array)


@pytest.mark.parametrize("shape", [(0,), (3, 0, 2)])
def test_empty_arrays_are_contiguous_and_cross_everywhere(shape):
    tensor = nb.Tensor.from_numpy(np.zeros(shape, np.float32)[::-1])
    assert tensor.is_contiguous()
    for taken in (tensor.to_torch(), torch.from_dlpack(tensor), tensor.to("int8").to_numpy()):
        assert taken.shape == shape


def test_big_endian_data_is_fixed_by_one_traced_copy():
    array = np.arange(6, dtype=">u2").reshape(2, 3)
    with records("Pack"):
        tensor = nb.Tensor.from_numpy(array)
    assert tensor.to_torch().tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="copy=False"):
        nb.Tensor.from_numpy(array, copy=False)


def test_imports_inherit_writability_and_copies_are_writable():
    frozen = np.broadcast_to(noise(3), (4, 3))
    tensor = nb.Tensor.from_numpy(frozen)
    with pytest.raises(ValueError, match="read-only"):
        tensor[1:].to_numpy()[0] = 1
    assert not tensor.to_numpy().flags.writeable
    for copy in (nb.Tensor.from_numpy(frozen, copy=True), tensor.clone(), tensor.to("int8")):
        assert not write_shows(copy.to_numpy(), frozen)


def test_array_protocol_traces_its_casts_and_copies():
    array = noise(4, 6)
    tensor = nb.Tensor.from_numpy(array)
    with records("Convert"):
        assert np.asarray(tensor, np.float32).dtype == np.float32
    if np.lib.NumpyVersion(np.__version__) < "2.0.0":
        return  # It does not tell `__array__` about copies, and makes them itself.
    with records("Pack"):
        assert not write_shows(np.array(tensor), array)
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(tensor, np.float32, copy=False)


def test_changing_an_arrays_flags_later_does_not_change_the_tensor():
    array = noise(4, 6)
    tensor = nb.Tensor.from_numpy(array)
    array.setflags(write=False)
    tensor.to_numpy().setflags(write=False)
    assert tensor.to_numpy().flags.writeable


def test_a_dtype_that_numpy_lacks_names_the_ways_out():
    tensor = nb.Tensor.from_torch(torch.ones(2, dtype=torch.bfloat16))
    with pytest.raises(nb.ExchangeError, match=r"to\('float32'\).*view\('uint16'\)"):
        tensor.to_numpy()
    assert tensor.view("uint16").to_numpy().tolist() == [0x3F80] * 2


@pytest.mark.parametrize(
    ("shape", "fmt", "layout"),
    [((4, 6, 3), "rgb", "HWC"), ((3, 4, 6), "rgb", "CHW"), ((4, 6), "gray8", "HW")],
)
def test_a_format_implies_the_layout_only_where_one_fits(shape, fmt, layout):
    assert nb.Tensor.from_numpy(noise(*shape), fmt=fmt).layout.name == layout
    assert nb.Tensor.from_numpy(noise(*shape)).layout is nb.TensorLayout.Unknown
    with pytest.raises(nb.BridgeValueError, match="layout="):
        nb.Tensor.from_numpy(noise(3, 6, 3), fmt="rgb")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "read fails"),
        ("frame.jpg", r"cv2.imread\('frame.jpg'\)"),
        ([1, 2], "list"),
        (np.array([object()]), "no dtype"),
        (np.array(["a"]), "no dtype"),
        (np.zeros(2, "datetime64[s]"), "no dtype"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
    ],
)
def test_what_is_no_numeric_array_gets_a_remedy(value, message):
    with pytest.raises(nb.BridgeTypeError, match=message):
        nb.Tensor.from_numpy(value)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1.5, 2, 3, 4], "float32"),
        ([1, 2, 3, -4], "int32"),
        ([1, 2, 3, 2**40], "int64"),
        (b"\1\2\3\4", "uint8"),
        (np.array([1, 2, 3, 4], np.int16), "int16"),
        (torch.tensor([0.1, 2, 3, 1e300], dtype=torch.float64), "float64"),
        ([1, 2, np.inf, -np.inf], "float32"),
    ],
)
def test_from_vector_copies_and_keeps_every_value(data, dtype):
    with records("Pack"):
        tensor = nb.Tensor.from_vector(data, (2, 2))
    assert tensor.dtype.label == dtype
    assert tensor.to_numpy().ravel().tolist() == list(data)


@pytest.mark.parametrize(
    "arguments",
    [
        {"data": [1, 2, 3], "shape": (2, 2)},
        {"data": [300], "shape": (1,), "dtype": "uint8"},
        {"data": ["1"], "shape": (1,), "dtype": "float32"},
        {"data": [None], "shape": (1,), "dtype": "float32"},
        {"data": [0.5], "shape": (1,), "dtype": "int32"},
        {"data": [[1], [2, 3]], "shape": (3,)},
        {"data": [-1e300, np.nan], "shape": (2,)},
        {"data": [70_000], "shape": (1,), "dtype": "float16"},
        {"data": [1e300j], "shape": (1,), "dtype": "complex64"},
        {"data": np.ma.array([1, 2], mask=[0, 1]), "shape": (2,)},
        {"data": torch.ones(2, requires_grad=True), "shape": (2,)},
    ],
)
def test_from_vector_refuses_what_does_not_fit(arguments):
    with pytest.raises(nb.BridgeError):
        nb.Tensor.from_vector(**arguments)


def test_from_vector_casts_typed_data_in_one_convert():
    with records("Convert"):
        tensor = nb.Tensor.from_vector(noise(2, 3).T, (6,), dtype="float64")
    assert tensor.to_numpy().tolist() == noise(2, 3).T.ravel().tolist()
