"""Codes for the numbers that describe a tensor: its offset, strides and dimensions.

The top byte of a code is its kind. Each of the four lowest nibbles holds a dimension's number plus
one, or 0 if it is unused.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.parsing import Named, as_int, as_ints
from neat_bridge.metadata.strides import Ints

tensor_component_index_max_count = 4
"""The most dimensions that one code can fold."""

DIMENSIONS = 5


class TensorComponentBitmask(int, Named):
    """The kind of a component, in the top byte of its code."""

    OffsetFirstElement = 0x01000000
    Stride = 0x02000000
    Dimension = 0x04000000
    FoldedDimensions = 0x08000000


class TensorComponentIndexBitmask(int, Named):
    """The nibbles of a code that name dimensions."""

    All = 0x0000FFFF
    Index0 = 0x0000000F
    Index1 = 0x000000F0
    Index2 = 0x00000F00
    Index3 = 0x0000F000


class TensorComponentType(int, Named):
    """The components that have a name. `encode_component` gives the codes of other folds."""

    OffsetFirstElement = 0x01000000
    Stride0 = 0x02000001
    Stride1 = 0x02000002
    Stride2 = 0x02000003
    Stride3 = 0x02000004
    Stride4 = 0x02000005
    Dim0 = 0x04000001
    Dim1 = 0x04000002
    Dim2 = 0x04000003
    Dim3 = 0x04000004
    Dim4 = 0x04000005
    Dim1xDim2 = 0x08000032
    Dim2xDim3 = 0x08000043
    Dim1xDim2xDim3 = 0x08000432


# The fewest and the most dimensions that each kind names.
_COUNTS = {
    TensorComponentBitmask.OffsetFirstElement: (0, 0),
    TensorComponentBitmask.Stride: (1, 1),
    TensorComponentBitmask.Dimension: (1, 1),
    TensorComponentBitmask.FoldedDimensions: (2, tensor_component_index_max_count),
}


def encode_component(kind: TensorComponentBitmask | str, *dimensions: int) -> int:
    """Return the code of a component: a `TensorComponentType` if it has a name, or else an int.

    Args:
        kind: A `TensorComponentBitmask` or its name.
        *dimensions: None for the offset, one for a stride or a dimension, and two to four for a
            fold. Each is from 0, the innermost, to 4.
    """
    mask, numbers = TensorComponentBitmask.parse(kind), as_ints(dimensions, "dimensions")
    fewest, most = _COUNTS[mask]
    usable = set(numbers) & set(range(DIMENSIONS))
    if not fewest <= len(numbers) <= most or len(usable) < len(numbers):
        count = f"{fewest} to {most} different ones" if fewest < most else f"exactly {most}"
        raise BridgeValueError(
            f"The dimensions are {numbers}. Give {mask.name} {count}, from 0 to {DIMENSIONS - 1}."
        )
    code = mask + sum((number + 1) << 4 * place for place, number in enumerate(numbers))
    with contextlib.suppress(ValueError):
        return TensorComponentType(code)
    return code


def decode_component(code: Any) -> tuple[TensorComponentBitmask, tuple[int, ...]]:
    """Return the kind and the dimensions of a code, or of a `TensorComponentType` or its name."""
    number = TensorComponentType.parse(code) if isinstance(code, str) else as_int(code, "The code")
    nibbles = [number >> 4 * place & 0xF for place in range(tensor_component_index_max_count)]
    dimensions = tuple(nibble - 1 for nibble in nibbles if nibble)
    with contextlib.suppress(ValueError):
        kind = TensorComponentBitmask(number & ~TensorComponentIndexBitmask.All)
        if encode_component(kind, *dimensions) == number:
            return kind, dimensions
    raise BridgeValueError(
        f"{int(number):#010x} is no component's code. Use a TensorComponentType or "
        "encode_component()."
    )


def innermost_first(desc: Description) -> tuple[Ints, Ints]:
    """Return the lengths and the strides of five dimensions."""
    dims, strides = desc.shape[::-1], desc.strides[::-1]
    beyond = dims[-1] * strides[-1] if dims else desc.dtype.itemsize
    missing = DIMENSIONS - len(dims)
    return dims + (1,) * missing, strides + (beyond,) * missing


def value_of(desc: Description, kind: TensorComponentBitmask, dimensions: Ints) -> int:
    """Return the number that a decoded component stands for."""
    if kind is TensorComponentBitmask.OffsetFirstElement:
        return desc.offset
    dims, strides = innermost_first(desc)
    numbers = strides if kind is TensorComponentBitmask.Stride else dims
    return math.prod(numbers[dimension] for dimension in dimensions)
