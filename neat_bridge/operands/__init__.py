"""Call your own compiled kernel on a `Tensor` in place, with every argument checked first."""

from neat_bridge.operands.arguments import Argument, Setting
from neat_bridge.operands.components import (
    TensorComponentBitmask,
    TensorComponentIndexBitmask,
    TensorComponentType,
    decode_component,
    encode_component,
    tensor_component_index_max_count,
)
from neat_bridge.operands.protocol import Kernel, Protocol
from neat_bridge.operands.structured import StructuredType
from neat_bridge.operands.tensor_operand import TensorComponentOperand, TensorInfo, TensorOperand
from neat_bridge.operands.tiles import TensorSamplerAddressMode, TensorTileSampler

__all__ = [
    "Argument",
    "Kernel",
    "Protocol",
    "Setting",
    "StructuredType",
    "TensorComponentBitmask",
    "TensorComponentIndexBitmask",
    "TensorComponentOperand",
    "TensorComponentType",
    "TensorInfo",
    "TensorOperand",
    "TensorSamplerAddressMode",
    "TensorTileSampler",
    "decode_component",
    "encode_component",
    "tensor_component_index_max_count",
]
