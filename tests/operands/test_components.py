from itertools import permutations

import numpy as np
import pytest
import torch

import neat_bridge as nb
from neat_bridge.operands import (
    TensorComponentBitmask,
    TensorComponentIndexBitmask,
    TensorComponentType,
    TensorOperand,
    decode_component,
    encode_component,
)

CODES = {
    "OffsetFirstElement": (0x01000000, "offset_first_element", ()),
    **{f"Stride{i}": (0x02000001 + i, "stride", (i,)) for i in range(5)},
    **{f"Dim{i}": (0x04000001 + i, "dimension", (i,)) for i in range(5)},
    "Dim1xDim2": (0x08000032, "folded_dimensions", (1, 2)),
    "Dim2xDim3": (0x08000043, "folded_dimensions", (2, 3)),
    "Dim1xDim2xDim3": (0x08000432, "folded_dimensions", (1, 2, 3)),
}


def test_named_components_have_their_fixed_codes():
    assert {member.name for member in TensorComponentType} == set(CODES)
    for name, (code, kind, dimensions) in CODES.items():
        assert encode_component(kind, *dimensions) is TensorComponentType[name]
        assert TensorComponentType[name] == code
        assert decode_component(code) == decode_component(name)
        assert decode_component(code) == (TensorComponentBitmask.parse(kind), dimensions)
    assert list(TensorComponentIndexBitmask) == [0xFFFF, 0xF, 0xF0, 0xF00, 0xF000]


def test_every_fold_of_up_to_four_dimensions_round_trips():
    assert encode_component("folded_dimensions", 0, 1, 2, 4) == 0x08005321
    for fold in (f for count in (2, 3, 4) for f in permutations(range(5), count)):
        assert decode_component(encode_component("folded_dimensions", *fold))[1] == fold


@pytest.mark.parametrize(
    "code",
    [0, -1, 0x01000001, 0x02000000, 0x02000021, 0x04000006, 0x06000001, 0x08000302, 0x08054321],
)
def test_a_code_that_means_nothing_is_refused(code):
    with pytest.raises(nb.BridgeValueError, match="no component's code"):
        decode_component(code)


@pytest.mark.parametrize("fold", [(1,), (1, 1), (0, 5), (-1, 0), (0, 1, 2, 3, 4)])
def test_a_fold_that_means_nothing_is_refused(fold):
    with pytest.raises(nb.BridgeValueError, match="2 to 4"):
        encode_component("folded_dimensions", *fold)


def test_components_count_from_the_innermost_dimension():
    view = torch.zeros(3, 4, 6, 8, 9)[1:, 1:, 1:, 1:, ::2]
    op = TensorOperand("x", view)
    dims = [op.dim4(), op.dim3(), op.dim2(), op.dim1(), op.dim0()]
    strides = [op.stride4(), op.stride3(), op.stride2(), op.stride1(), op.component("stride0")]
    assert tuple(map(int, dims)) == view.shape
    assert tuple(map(int, strides)) == view.numpy().strides
    assert (int(op.dim1_dim2()), int(op.dim1_dim2_dim3())) == (35, 105)
    assert int(op.component(encode_component("folded_dimensions", 0, 4))) == 10
    assert int(op.offset_first_element_in_bytes()) == 4 * view.storage_offset()
    assert op.dim1_dim2().tensor is op
    assert op.dim1_dim2().component_type is TensorComponentType.Dim1xDim2
    assert op.dim0() == op.dim0() != op.dim1()


def test_an_operand_describes_its_tensor_and_missing_dimensions_are_one():
    frame = nb.Tensor.from_cv_mat_view(np.zeros((10, 20, 3), np.uint16))
    op = TensorOperand("frame", frame.crop(2, 1, 9, 5))
    assert (op.info.dims, op.info.strides) == ((3, 7, 4, 1, 1), (2, 6, 120, 480, 480))
    assert op.info.offset_first_element_in_bytes == 132
    assert (op.data_type, op.info.layout) == (nb.TensorDType.UInt16, nb.TensorLayout.HWC)
    assert op.storage_type is nb.StorageKind.CpuExternal
    assert op.is_constant
    assert not TensorOperand("copy", frame.clone()).is_constant
    assert TensorOperand("number", np.zeros(())).info.dims == (1,) * 5


def test_what_five_dimensions_cannot_describe_is_refused():
    with pytest.raises(nb.BridgeValueError, match="'x' has the shape"):
        TensorOperand("x", np.zeros((2,) * 6))
    with pytest.raises(nb.ExchangeError, match="plane_tensor"):
        TensorOperand("x", nb.Tensor.from_cv_mat(np.zeros((6, 4), np.uint8), "nv12"))
