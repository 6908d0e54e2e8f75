"""Take a mask from the model's coordinates back to the frame's."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from neat_bridge._lazy import is_instance, torch
from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.interop.numpy_arrays import as_array
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.device import Device
from neat_bridge.metadata.dtype import TensorDType, element_type
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.layout import UNLABELLED, H, W
from neat_bridge.metadata.meta import PreprocessRuntimeMeta
from neat_bridge.metadata.torch_memory import require_memory
from neat_bridge.ops.copying import readable_tensor
from neat_bridge.preprocess.arguments import as_choice
from neat_bridge.tensor import Tensor

Array = np.ndarray[Any, Any]
# Elements computed at a time, so that the result is the only large array.
_BAND = 1 << 18


def mask_to_original(
    mask: Any, meta: PreprocessRuntimeMeta, *, interpolation: str | None = None, fill: Any = 0
) -> Any:
    """Return a mask at the frame's own size, with padding, `roi` and `flip` undone.

    Args:
        mask: An array of shape (..., height, width) that covers the model's whole input, at that
            size or at any other, such as a quarter of it.
        meta: The `meta` of the model's input.
        interpolation: "nearest" or "linear". By default, floats are interpolated, and labels
            (integers and booleans) are not.
        fill: The value of the pixels that the model did not see.

    Returns:
        A new array of the mask's dtype: a torch tensor for a torch tensor, otherwise NumPy's.
    """
    if not isinstance(meta, PreprocessRuntimeMeta):
        raise BridgeTypeError(
            f"meta is a {type(meta).__name__}. Pass the meta of a Preprocess result: x.meta, or "
            "batch[i].meta for an item of a batch."
        )
    if isinstance(mask, Tensor):
        mask = _bare(mask._placed)
    elif isinstance(mask, np.ndarray):
        mask = as_array(mask, "mask_to_original")
    require_memory(mask, "mask")
    in_torch = is_instance(mask, "torch", "Tensor")
    dtype = _check(mask, meta, in_torch)
    linear, fill = _is_linear(interpolation, dtype), _as_fill(fill, dtype)
    shape = (*mask.shape[:-2], meta.original_height, meta.original_width)
    axes = (*(UNLABELLED for _ in shape[2:]), H, W)
    device = Device.parse(mask.device if in_torch else "cpu")
    target = describe(dtype, shape, device=device, axis_semantics=axes)
    with convert(ConversionKind.Convert, "mask_to_original", f"mask{list(mask.shape)}", target):
        result = mask.new_full(shape, fill) if in_torch else np.full(shape, fill, dtype.carrier)
        _paint(result, mask, meta, linear)
    return result


def _bare(mask: Placed) -> Any:
    desc = mask.desc
    desc.require_dense("mask_to_original")
    if desc.semantic.tess:
        remedy = "Call detessellate() first"
    elif desc.semantic.quant:
        remedy = "Call dequantize() first"
    elif (H in desc.axes or W in desc.axes) and desc.axes[-2:] != (H, W):
        remedy = "Put its rows and columns last, as in to_layout('chw')"
    elif desc.dtype.in_numpy and not mask.on_torch_device:
        return mask.array()
    else:
        return readable_tensor(mask)
    raise BridgeValueError(f"mask_to_original cannot take {desc}. {remedy}.")


def _check(mask: Any, meta: PreprocessRuntimeMeta, in_torch: bool) -> TensorDType:
    if not in_torch and not isinstance(mask, np.ndarray):
        raise BridgeTypeError(f"mask is a {type(mask).__name__}. Pass an ndarray or a tensor.")
    if in_torch and mask.layout is not torch.strided:
        raise BridgeTypeError(f"mask has the layout {mask.layout}. Call to_dense() first.")
    if mask.ndim < 2 or 0 in mask.shape[-2:]:
        raise BridgeValueError(
            f"mask has the shape {tuple(mask.shape)}. Pass (..., height, width), with no side of 0."
        )
    if meta.affine_m01 or meta.affine_m10 or not (meta.affine_m00 and meta.affine_m11):
        raise BridgeValueError(
            "This meta's affine rotates, shears or collapses the frame. "
            "Use the meta of a Preprocess result."
        )
    return element_type(mask.dtype)


def _is_linear(interpolation: str | None, dtype: TensorDType) -> bool:
    if interpolation is None:
        return dtype.is_float
    name = as_choice(interpolation, "interpolation", ("nearest", "linear"), {"bilinear": "linear"})
    if name == "linear" and not dtype.is_float:
        raise BridgeValueError(
            f"Blending {dtype.label} labels would invent others. Pass floats, or use 'nearest'."
        )
    return name == "linear"


def _as_fill(fill: Any, dtype: TensorDType) -> Any:
    value = fill.item() if isinstance(fill, np.generic) else fill
    fits = isinstance(value, numbers.Real)
    if fits and dtype.is_integer:
        span = np.iinfo(dtype.carrier)
        fits = span.min <= value <= span.max and value == int(value)
    elif fits and dtype.is_float and abs(value) < math.inf:
        fits = abs(value) <= float(
            (np.finfo(dtype.carrier) if dtype.in_numpy else torch.finfo(dtype.torch)).max
        )
    if not fits:
        raise BridgeValueError(f"fill is {fill!r}. Pass one value that {dtype.label} can hold.")
    return value


class _Lookup(NamedTuple):
    """The frame's pixels that the model saw, and the two mask pixels that each lies between."""

    seen: slice
    before: Array
    after: Array
    share: Array


def _lookup(
    side: int,
    scale: float,
    offset: float,
    spans: tuple[int, int, int],
    mask_side: int,
    linear: bool,
) -> _Lookup:
    pad, picture, _ = spans
    centres = (np.arange(side) + 0.5) * scale + offset
    seen = np.flatnonzero((centres >= pad) & (centres < pad + picture))
    ratio = mask_side / max(1, sum(spans))
    at = centres[seen] * ratio
    # What the model says of the padding must not bleed into the picture's edge.
    first = min(math.floor(pad * ratio + 1e-9), mask_side - 1)
    last = max(first, math.ceil((pad + picture) * ratio - 1e-9) - 1)
    at = np.clip(at - 0.5 if linear else np.floor(at), first, last)
    span = slice(seen[0], seen[-1] + 1) if seen.size else slice(0, 0)
    # On a pixel, both neighbours are that pixel. A share of 0 would turn an infinite logit to NaN.
    share = np.where(at % 1, at % 1, 0.5)
    return _Lookup(span, np.floor(at).astype(np.int64), np.ceil(at).astype(np.int64), share)


def _paint(result: Any, mask: Any, meta: PreprocessRuntimeMeta, linear: bool) -> None:
    down = (meta.pad_top, meta.resized_height, meta.pad_bottom)
    across = (meta.pad_left, meta.resized_width, meta.pad_right)
    height, width = mask.shape[-2:]
    rows = _lookup(meta.original_height, meta.affine_m11, meta.affine_m12, down, height, linear)
    columns = _lookup(meta.original_width, meta.affine_m00, meta.affine_m02, across, width, linear)
    if not isinstance(mask, np.ndarray) and mask.is_floating_point() and mask.itemsize == 1:
        # torch promotes no 8-bit float by itself, and 2.8 indexes none.
        mask = mask.float()
    seen = result[..., rows.seen, columns.seen]
    step = max(1, _BAND // max(1, math.prod(seen.shape[:-2]) * max(width, seen.shape[-1])))
    for top in range(0, seen.shape[-2], step):
        band = slice(top, top + step)
        values = mask[..., rows.before[band], :]
        if linear:
            values = _blend(values, mask[..., rows.after[band], :], rows.share[band, None])
            left, right = values[..., columns.before], values[..., columns.after]
            seen[..., band, :] = _blend(left, right, columns.share)
        else:
            seen[..., band, :] = values[..., columns.before]


def _blend(before: Any, after: Any, share: Array) -> Any:
    weights: Any = np.array([1 - share, share], "f8" if before.dtype.itemsize > 4 else "f4")
    if not isinstance(before, np.ndarray):
        weights = torch.from_numpy(weights).to(before.device)
        before, after = before.to(weights.dtype), after.to(weights.dtype)
    return before * weights[0] + after * weights[1]
