"""Quantisation: real = (int - zero_point) * scale, with torch's rounding."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from neat_bridge._lazy import torch
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeValueError
from neat_bridge.memory.placed import Placed, allocate
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.semantic import QuantSpec
from neat_bridge.metadata.strides import blocks
from neat_bridge.metadata.torch_memory import require_memory
from neat_bridge.metadata.validation import validate
from neat_bridge.ops.casts import computes_in_numpy
from neat_bridge.ops.copying import BLOCK, pieces
from neat_bridge.ops.steps import Step, run

_INTEGERS = (TensorDType.Int8, TensorDType.UInt8, TensorDType.Int16)


def quantize(source: Placed, scale: Any, zero_point: Any, axis: Any, dtype: Any) -> Placed:
    """Turn real values into integers, and label them with their scale and zero point."""
    desc, dtype, spec = source.desc, TensorDType.parse(dtype), _as_spec(scale, zero_point, axis)
    if dtype not in _INTEGERS or not desc.dtype.is_float:
        raise BridgeValueError(
            f"quantize takes floats to int8, uint8 or int16, not {desc.dtype.label} to "
            f"{dtype.label}. Call to('float32') first, or give one of those."
        )
    _require_addressable(desc, spec)
    target = desc._replace(dtype=dtype, semantic=replace(desc.semantic, quant=spec)).packed()
    return run(
        source, [Step(ConversionKind.Convert, "quantize", desc, validate(target), _quantize)]
    )


def dequantize_step(desc: Description, operation: str = "dequantize") -> Step:
    """Decide the way from quantised integers to float32."""
    if desc.semantic.quant is None:
        raise BridgeValueError(
            f"{desc} has no scale and zero point. They are dropped by view(dtype), by a cast that "
            "is not exact, and by a reshape if they are per channel. Dequantise before those, or "
            "give them with "
            "t.relabel(semantic=dataclasses.replace(t.semantic, quant=nb.QuantSpec(...)))."
        )
    _require_addressable(desc, desc.semantic.quant)
    semantic = replace(
        desc.semantic, quant=None, tokens=None, text=None, encoded=None, byte_stream=None
    )
    if desc.fmt.traits.is_yuv:
        semantic = replace(semantic, image=None)
    target = desc._replace(dtype=TensorDType.Float32, semantic=semantic).packed()
    return Step(ConversionKind.Convert, operation, desc, target, _dequantize)


def dequantize(source: Placed) -> Placed:
    """Turn quantised integers into float32."""
    return run(source, [dequantize_step(source.desc)])


def _as_spec(scale: Any, zero_point: Any, axis: Any) -> QuantSpec:
    require_memory(scale, "scale")
    require_memory(zero_point, "zero_point")
    if isinstance(scale, QuantSpec):
        if np.any(zero_point) or axis != -1:
            raise BridgeValueError(
                f"zero_point is {zero_point!r} and axis {axis!r}, beside a QuantSpec that has its "
                "own. Put them in the spec."
            )
        return scale

    def is_many(value: Any) -> bool:
        return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0

    fields = {"scales" if is_many(scale) else "scale": scale}
    fields["zero_points" if is_many(zero_point) else "zero_point"] = zero_point
    return QuantSpec(axis=axis, **fields)


def _require_addressable(desc: Description, spec: QuantSpec) -> None:
    if desc.semantic.tess and spec.axis >= 0:
        raise BridgeValueError(
            f"{desc} is tiled, so it has no axis {spec.axis} to scale along. Call detessellate()."
        )


def _parameters(spec: QuantSpec | None, values: Any, dtype: Any) -> tuple[Any, Any]:
    """Return the scales and the zero points, shaped to broadcast over `values`."""
    assert spec is not None
    shape = [-1 if axis == spec.axis else 1 for axis in range(values.ndim)]
    make = np.array if isinstance(values, np.ndarray) else values.new_tensor
    scale, zero = (
        make(many or one, dtype=dtype).reshape(shape)
        for many, one in ((spec.scales, spec.scale), (spec.zero_points, spec.zero_point))
    )
    return scale, zero


def _quantize(source: Placed, target: Description) -> Placed:
    result = allocate(target)
    if computes_in_numpy(source, result):
        return _quantize_in_numpy(result, source)
    values, span = result.tensor(write=True), np.iinfo(target.dtype.carrier)
    scale, zero = _parameters(target.semantic.quant, values, torch.float32)
    # torch multiplies by the float32 reciprocal; dividing rounds some ties the other way.
    inverse, zero = scale.reciprocal().expand(values.shape), zero.expand(values.shape)
    for index, piece in pieces(source):
        levels = (piece.float() * inverse[index]).nan_to_num_().round_().add_(zero[index])
        values[index].copy_(levels.clamp_(span.min, span.max))
    return result


def _quantize_in_numpy(result: Placed, source: Placed) -> Placed:
    values, real = result.array(write=True), source.array()
    span = np.iinfo(values.dtype)
    scale, zero = _parameters(result.desc.semantic.quant, values, np.float32)
    inverse, zero = (np.broadcast_to(each, values.shape) for each in (np.reciprocal(scale), zero))
    with np.errstate(all="ignore"):
        for index in blocks(values.shape, BLOCK):
            levels = np.rint(np.nan_to_num(real[index].astype(np.float32) * inverse[index]))
            values[index] = np.clip(levels + zero[index], span.min, span.max)
    return result


def _dequantize_in_numpy(result: Placed, source: Placed) -> Placed:
    values, spec = result.array(write=True), source.desc.semantic.quant
    scale, zero = _parameters(spec, values, np.float64 if spec and spec.scales else np.float32)
    values[...] = source.array()
    with np.errstate(all="ignore"):
        values -= zero
        values *= scale
    return result


def _dequantize(source: Placed, target: Description) -> Placed:
    result, spec = allocate(target), source.desc.semantic.quant
    if computes_in_numpy(source, result):
        return _dequantize_in_numpy(result, source)
    values = result.tensor(write=True)
    # torch applies per-channel scales in float64, which Apple's GPUs lack.
    precise = spec and spec.scales and not values.is_mps
    parameters = _parameters(spec, values, torch.float64 if precise else torch.float32)
    scale, zero = (parameter.expand(values.shape) for parameter in parameters)
    for index, piece in pieces(source):
        values[index].copy_(piece).sub_(zero[index]).mul_(scale[index])
    return result
