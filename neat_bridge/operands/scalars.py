"""Numbers passed by value: checked against their type, where ctypes would wrap them round."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from neat_bridge._lazy import torch
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.parsing import as_int
from neat_bridge.operands.structured import ElementType

_NIBBLE_RANGES = {ElementType.u4: (0, 15), ElementType.s4: (-8, 7)}
# The value of each code from 0 to 7. The fourth bit is the sign.
_NIBBLE_FLOATS = {
    ElementType.f4_e2m1: (0, 0.5, 1, 1.5, 2, 3, 4, 6),
    ElementType.f4_e3m0: (0, 0.25, 0.5, 1, 2, 4, 8, 16),
}


def encoder_for(element: ElementType, dtype: TensorDType) -> Callable[[Any], float]:
    """Return the function from a caller's number to what C receives as `element.c_name`."""
    if element in _NIBBLE_FLOATS:
        return partial(_nibble_float, _NIBBLE_FLOATS[element])
    if element in _NIBBLE_RANGES:
        return lambda value: _integer(*_NIBBLE_RANGES[element], value) & 0xF
    if dtype.is_integer:
        limits = np.iinfo(dtype.carrier)
        return partial(_integer, limits.min, limits.max)
    if dtype.itemsize >= 4:
        return partial(_real, float(np.finfo(dtype.carrier).max))
    return partial(_float_bits, dtype)


def _integer(lowest: int, highest: int, value: Any) -> int:
    number = as_int(value, "The value")
    if not lowest <= number <= highest:
        raise BridgeValueError(f"The value is {number}. Pass one from {lowest} to {highest}.")
    return number


def _real(largest: float, value: Any) -> float:
    if type(value) is not float:
        if getattr(value, "shape", None) == () and hasattr(value, "item"):
            value = value.item()
        if not isinstance(value, numbers.Real):
            try:
                value = as_int(value, "")
            except BridgeTypeError:
                raise BridgeTypeError(f"The value is {value!r}. Pass a real number.") from None
    if largest < abs(value) < math.inf:
        raise BridgeValueError(f"The value is {value}. Pass one within {largest:g} of zero.")
    return float(value)


def _float_bits(dtype: TensorDType, value: Any) -> int:
    limits = torch.finfo(dtype.torch)
    number = _real(limits.max, value)
    rounded = torch.tensor(number, dtype=torch.float64).to(dtype.torch)
    if number != rounded.item() and (math.isinf(number) or number < limits.min):
        raise BridgeValueError(
            f"The value is {number}. Pass one from {limits.min:g} to {limits.max:g}."
        )
    return int(rounded.view(torch.uint8 if dtype.itemsize == 1 else torch.uint16).item())


def _nibble_float(magnitudes: tuple[float, ...], value: Any) -> int:
    number = _real(magnitudes[-1], value)
    if abs(number) not in magnitudes:
        raise BridgeValueError(f"The value is {number}. Pass one of {magnitudes}, of either sign.")
    return magnitudes.index(abs(number)) | (8 if math.copysign(1, number) < 0 else 0)
