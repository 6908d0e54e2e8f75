"""NumPy arrays."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeTypeError
from neat_bridge.memory.host import ArrayBuffer
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.dtype import element_type
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.strides import Ints, extent

FAILED_READ = "cv2.imread and VideoCapture.read give None when a read fails: check the source."


def as_array(value: Any, operation: str) -> Array:
    """Return `value` as a plain ndarray, or say what to do with what it is instead."""
    if isinstance(value, np.ndarray) and not is_instance(value, "numpy.ma", "MaskedArray"):
        return np.asarray(value)
    if value is None:
        remedy = FAILED_READ
    elif isinstance(value, (str, os.PathLike)):
        remedy = f"Read the file first, as in cv2.imread({os.fspath(value)!r})."
    elif isinstance(value, np.ndarray):
        remedy = "Its mask would be lost: pass .filled() or .data."
    else:
        remedy = "Use the Tensor.from_* method for its type, or np.asarray."
    given = "None" if value is None else f"a {type(value).__name__}"
    raise BridgeTypeError(f"{operation} takes an ndarray, and was given {given}. {remedy}")


@cached_within_limits(256)
def describe_array(
    dtype: np.dtype[Any],
    shape: Ints,
    strides: Ints,
    writable: bool,
    layout: TensorLayout | None = None,
    fmt: PixelFormat | None = None,
    color_space: str | None = None,
) -> tuple[Description, bool]:
    """Describe an array within the bytes that it spans.

    The flag tells whether the array itself can be handed on: its dtype is the one described, and
    no stride is negative or had to be replaced.
    """
    offset = -extent(shape, strides, dtype.itemsize)[0]
    labels: dict[str, Any] = {"layout": layout, "fmt": fmt, "color_space": color_space}
    desc = describe(element_type(dtype), shape, strides, offset, read_only=not writable, **labels)
    return desc, not offset and desc.strides == strides and dtype == desc.dtype.carrier


def place(array: Array, desc: Description, ready: bool = False) -> Placed:
    """Put what `describe_array` gave on the bytes that `array` spans, and hold on to the array."""
    return Placed(ArrayBuffer(array, desc, ready), desc)


def wrap(array: Array, layout: Any = None, fmt: Any = None) -> Placed:
    """Wrap an array as it lies. Its bytes are taken to be in the machine's order."""
    layout = None if layout is None else TensorLayout.parse(layout)
    fmt = None if fmt is None else PixelFormat.parse(fmt)
    writable = array.flags.writeable
    desc, ready = describe_array(array.dtype, array.shape, array.strides, writable, layout, fmt)
    return place(array, desc, ready)


def unwrap(source: Placed) -> Array:
    """Return an ndarray that the caller may keep, and write unless `source` is read-only."""
    return source.array(write=not source.desc.read_only).view()
