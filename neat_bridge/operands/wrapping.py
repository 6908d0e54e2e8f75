"""Take whatever holds an operand's memory, as it lies."""

from __future__ import annotations

import ctypes
import math
import sys
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeTypeError
from neat_bridge.interop import numpy_arrays, torch_tensors
from neat_bridge.memory.placed import Placed
from neat_bridge.tensor import Tensor

# NumPy's C ABI puts an array's address right after the object's header. Reading it there is several
# times faster than `array.ctypes.data`, which would be half the cost of a call.
_DATA_FIELD = object.__basicsize__
_read_pointer = ctypes.c_void_p.from_address


def first_address(array: Any) -> int:
    """Return the address of an ndarray's first element."""
    return _read_pointer(id(array) + _DATA_FIELD).value or 0


def glance(value: Any, written: bool) -> tuple[tuple[Any, ...], int, object, float] | None:
    """Read an ordinary ndarray or CPU torch tensor without the cost of describing it.

    Returns:
        Its dtype, shape and strides as a key, its address, what keeps that valid, and the bytes
        that may be reached from there. None for all else, which `placed_of` takes or refuses.
    """
    kind = type(value)
    if kind is np.ndarray:
        if written and not value.flags.writeable:
            return None
        return (value.dtype, value.shape, value.strides), first_address(value), value, math.inf
    if kind is not getattr(sys.modules.get("torch"), "Tensor", None):
        return None
    if not value.is_cpu or value.requires_grad or torch_tensors.is_lazy(value):
        return None
    try:
        key = value.dtype, value.shape, value.stride()
        storage, address = value.untyped_storage(), value.data_ptr()
        start = storage.data_ptr()
    except RuntimeError:
        return None
    return (key, address, storage, start + storage.nbytes() - address) if start else None


def placed_of(value: Any) -> Placed:
    """Return the memory of a `Tensor`, an ndarray or a torch tensor. Nothing is recorded."""
    if isinstance(value, Tensor):
        return value._placed
    if isinstance(value, np.ndarray):
        if value.dtype.isnative:
            plain = type(value) is np.ndarray
            return numpy_arrays.wrap(value if plain else numpy_arrays.as_array(value, "A kernel"))
        given, remedy = "a byte-swapped ndarray", "Tensor.from_numpy takes it with one copy"
    elif is_instance(value, "torch", "Tensor"):
        if not torch_tensors.is_lazy(value):
            return torch_tensors.wrap(value)
        given = "a torch tensor with a pending sign or conjugate"
        remedy = "Tensor.from_torch takes it with one copy"
    else:
        given = "None" if value is None else f"a {type(value).__name__}"
        remedy = "Pass a Tensor, an ndarray or a torch tensor"
    raise BridgeTypeError(f"The value is {given}. {remedy}.")


def same_elements(first: Placed, second: Placed) -> bool:
    """Tell whether two dense tensors show the same memory in the same way."""
    a, b = first.desc, second.desc
    if (a.dtype, a.shape, a.strides, a.device) != (b.dtype, b.shape, b.strides, b.device):
        return False
    if first.storage is second.storage:
        return a.offset == b.offset
    here, there = first.storage.data, second.storage.data
    return here is not None and there is not None and here + a.offset == there + b.offset
