"""Imports of Python's own values, numbers and text, which are always copied."""

from __future__ import annotations

import array as stdlib_array
from functools import partial
from typing import Any

import numpy as np

from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.interop import numpy_arrays
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.dtype import TensorDType, element_type
from neat_bridge.metadata.labels import describe, relabelled
from neat_bridge.metadata.parsing import as_instance
from neat_bridge.metadata.semantic import Semantic, TextSpec
from neat_bridge.metadata.torch_memory import require_memory
from neat_bridge.ops.imports import adopt, filled, import_by_copy, placement
from neat_bridge.ops.views import resolve_shape

_BUFFERS = (bytes, bytearray, memoryview, stdlib_array.array)


def from_vector(data: Any, shape: Any, memory: Any, dtype: Any) -> Placed:
    """Copy a sequence of numbers into a new tensor."""
    device, typed = placement(memory), isinstance(data, _BUFFERS) or hasattr(data, "__array__")
    values = _as_numbers(data)
    given = element_type(values.dtype)
    wanted = TensorDType.parse(dtype) if dtype is not None else given if typed else _usual(values)
    if not wanted.in_numpy or not _fits(values, wanted):
        raise BridgeValueError(
            f"from_vector cannot write these values as {wanted.label}. Give a dtype that holds "
            f"them, and call to({wanted.label!r}) afterwards if a cast is what you want."
        )
    target = describe(wanted, resolve_shape(describe(given, (values.size,)), [shape]))
    casts = typed and wanted is not given
    if not casts and (not typed or (values.flags.c_contiguous and values.dtype.isnative)):
        ready = values.astype(wanted.carrier, copy=False).reshape(target.shape)
        return adopt(numpy_arrays.wrap(ready), "from_vector", "vector", True, device)
    kind = ConversionKind.Convert if casts else ConversionKind.Pack
    make = partial(filled, target, values)
    return import_by_copy(make, kind, "from_vector", "vector", target, None, device)


def _as_numbers(data: Any) -> Array:
    require_memory(data, "from_vector's data")
    if isinstance(data, np.ndarray):
        data = numpy_arrays.as_array(data, "from_vector")
    try:
        values = np.asarray(memoryview(data) if isinstance(data, bytes) else data)
    except (RuntimeError, TypeError, ValueError):
        values = np.array(None)
    if values.dtype.kind not in "biufc":
        raise BridgeTypeError(f"from_vector was given {data!r:.80}. Pass a sequence of numbers.")
    return values


def _usual(values: Array) -> TensorDType:
    if values.dtype.kind == "f":
        return TensorDType.Float32
    small = values.dtype.kind == "i" and _fits(values, TensorDType.Int32)
    return TensorDType.Int32 if small else element_type(values.dtype)


def _fits(values: Array, dtype: TensorDType) -> bool:
    """Tell whether a cast would at most round: no overflow, truncation or lost imaginary part."""
    if not values.size or np.can_cast(values.dtype, dtype.carrier):
        return True
    if dtype.is_integer and values.dtype.kind in "iu":
        span = np.iinfo(dtype.carrier)
        return span.min <= int(values.min()) and int(values.max()) <= span.max
    if not np.can_cast(values.dtype, dtype.carrier, "same_kind"):
        return False
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    ends = [
        end(part, where=np.isfinite(part), initial=0) for part in parts for end in (np.min, np.max)
    ]
    with np.errstate(over="ignore"):
        return bool(np.isfinite(np.array(ends).astype(dtype.carrier)).all())


def from_text(text: Any) -> Placed:
    """Encode a string as UTF-8."""
    try:
        encoded = np.frombuffer(as_instance(text, str, "text").encode(), np.uint8)
    except UnicodeEncodeError as error:
        raise BridgeValueError(f"The text has no UTF-8 form ({error}). Remove that part.") from None
    raw = numpy_arrays.wrap(encoded)
    labelled = raw.viewed(relabelled(raw.desc, semantic=Semantic(text=TextSpec())))
    return adopt(labelled, "from_text", "str", copy=True)
