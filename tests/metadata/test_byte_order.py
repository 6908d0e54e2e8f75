"""A Tensor is in the machine's byte order. No other order is ever dropped in silence."""

import numpy as np
import pytest
from support.bridge import needs_torch

import neat_bridge as nb
from neat_bridge.operands import StructuredType

SWAPPED = np.dtype("u2").newbyteorder()
THOUSAND = np.array([[1000]], SWAPPED)
STORAGE = nb.make_cpu_external_storage(THOUSAND.tobytes())
BYTES = nb.Tensor(STORAGE, dtype="uint8", shape=(2,))
DTYPE_ARGUMENTS = {
    "Tensor": lambda dtype: nb.Tensor(STORAGE, dtype=dtype, shape=(1,)),
    "view": BYTES.view,
    "to": BYTES.to,
    "to(dtype=)": lambda dtype: BYTES.to(dtype=dtype),
    "from_vector": lambda dtype: nb.Tensor.from_vector([1], (1,), dtype=dtype),
    "quantize": lambda dtype: nb.Tensor.from_vector([1.0], (1,)).quantize(1.0, dtype=dtype),
    "Preprocess": lambda dtype: nb.Preprocess(dtype=dtype),
    "TensorConstraint": lambda dtype: nb.TensorConstraint(dtypes=dtype),
    "StructuredType": lambda dtype: StructuredType(np.dtype(dtype)),
}


@pytest.mark.parametrize("dtype", [SWAPPED, SWAPPED.str])
@pytest.mark.parametrize("call", DTYPE_ARGUMENTS)
def test_a_dtype_argument_in_the_other_byte_order_is_refused_by_name(call, dtype):
    with pytest.raises(nb.BridgeError, match="byte order"):
        DTYPE_ARGUMENTS[call](dtype)


def test_the_machines_order_may_be_spelt_out_and_one_byte_has_no_order():
    assert BYTES.view(np.dtype("u2").str).dtype == "uint16"
    assert BYTES.view(">i1").dtype == BYTES.view("<i1").dtype == "int8"
    assert nb.TensorDType.UInt16 != SWAPPED


@pytest.mark.parametrize(
    "read",
    [
        nb.Tensor.from_numpy,
        nb.Tensor.from_cv_mat,
        nb.Tensor.from_dlpack,
        lambda array: nb.Tensor.from_vector(array, (1, 1)),
        pytest.param(lambda array: nb.Preprocess(fmt="gray", scale=1)(array), marks=needs_torch),
        lambda array: nb.mask_to_original(array, nb.PreprocessRuntimeMeta(1, 1, 1, 1)),
    ],
)
def test_an_array_in_the_other_byte_order_is_read_by_value(read):
    assert set(np.asarray(read(THOUSAND)).flat) == {1000}


def test_numpy_can_ask_for_the_other_byte_order():
    assert np.asarray(nb.Tensor.from_numpy(THOUSAND), SWAPPED).tobytes() == THOUSAND.tobytes()
