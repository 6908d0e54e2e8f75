"""Small pictures of a tensor in true colours, for people to look at. Nothing here is traced."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from neat_bridge._lazy import torch
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.layout import C, H, W
from neat_bridge.metadata.semantic import ImageSpec, Semantic
from neat_bridge.ops.images import frames_of, image_of
from neat_bridge.ops.quantization import dequantize_step
from neat_bridge.ops.selection import indexed
from neat_bridge.ops.steps import Step
from neat_bridge.ops.tiling import detessellate_steps
from neat_bridge.pixels import backends
from neat_bridge.pixels.specs import Axis, Filter, Geometry, Job, Levels

MOST_SHOWN = 6
SIDE_OF_ONE = 256
SIDE_OF_MANY = 112
# A longer side is read at intervals, which bounds the time that a huge tensor takes.
_SIDE_READ = 2048
_WHITES = {TensorDType.UInt8: 255, TensorDType.UInt16: 65535, TensorDType.Bool: 1}


class Pictures(NamedTuple):
    """The first few pictures of a tensor.

    Attributes:
        shown: Each as (rows, columns, 3 or 1) uint8 RGB or grey.
        total: How many the tensor holds.
        notes: What was done to the values to show them.
    """

    shown: list[Array]
    total: int = 0
    notes: tuple[str, ...] = ()


def pictures_of(source: Placed) -> Pictures:
    """Draw each frame; or, where no pixel format says what the channels are, each channel."""
    desc, notes = source.desc, []
    shape, axes = desc.untiled_form()
    real = desc.dtype.carrier.kind != "c"
    if not (H in axes and W in axes and real and all(shape)):
        return Pictures([])
    if desc.semantic.tess:
        source = _ungated(source, detessellate_steps(desc))
        notes.append("untiled")
    if desc.semantic.quant:
        notes.append("dequantised")
    labelled = desc.fmt is not PixelFormat.UNKNOWN
    whole = (H, W, C) if labelled else (H, W)
    total = math.prod(n for label, n in zip(axes, shape, strict=True) if label not in whole)
    frames = frames_of(source)
    if not labelled and C in axes:
        frames = (channel for frame in frames for channel in _channels_of(frame))
        notes.append("each channel in grey, since there is no pixel format")
    side = SIDE_OF_ONE if total == 1 else SIDE_OF_MANY
    drawn = [_draw(frame, side) for frame in islice(frames, MOST_SHOWN)]
    notes += dict.fromkeys(note for _, note in drawn if note)
    return Pictures([pixels for pixels, _ in drawn], total, tuple(notes))


def _ungated(source: Placed, steps: Sequence[Step]) -> Placed:
    for step in steps:
        source = step.work(source, step.target)
    return source


def _channels_of(frame: Placed) -> Iterator[Placed]:
    axis = frame.desc.axes.index(C)
    for channel in range(frame.desc.shape[axis]):
        yield frame.viewed(indexed(frame.desc, (*[slice(None)] * axis, channel)))


def _draw(frame: Placed, side: int) -> tuple[Array, str]:
    """Return one frame's picture, and a note on how its values became levels."""
    desc = frame.desc
    sides = [desc.length(label) or 1 for label in (H, W)]
    height, width = (max(1, round(n * min(1, side / max(sides)))) for n in sides)
    if desc.semantic.quant and not desc.fmt.traits.is_yuv:
        frame = frame.viewed(indexed(desc, tuple(map(_intervals, desc.shape))))
        frame = _ungated(frame, [dequantize_step(frame.desc)])
        desc = desc._replace(dtype=frame.desc.dtype)
    values = _shrunk(frame, height, width).astype(np.float64)
    with np.errstate(all="ignore"):
        if undone := _before_normalising(values, desc):
            (values, white), black, note = undone, 0.0, "normalisation undone"
        else:
            black, white, note = _span(values, desc)
        levels = np.nan_to_num(255 * (values - black) / (white - black))
    return levels.clip(0, 255).round().astype(np.uint8), note


def _intervals(length: int) -> slice:
    return slice(None, None, math.ceil(length / _SIDE_READ))


def _shrunk(frame: Placed, height: int, width: int) -> Array:
    """Return the values as (rows, columns, channels) floats, in RGB order or grey."""
    desc = frame.desc
    if desc.fmt is PixelFormat.UNKNOWN:
        frame = frame.viewed(desc._replace(semantic=Semantic(ImageSpec(PixelFormat.GRAY8))))
    image = image_of(frame)
    read = tuple(map(_intervals, image.planes[0].shape[:2]))
    image = image._replace(planes=tuple(plane[read] for plane in image.planes))
    first = image.planes[0]
    rows, columns = (
        Axis(0, length, n, 0, n, 0)
        for length, n in zip(first.shape[:2], (height, width), strict=True)
    )
    color = PixelFormat.GRAY8 if image.fmt is PixelFormat.GRAY8 else PixelFormat.RGB
    shape = (color.traits.channels, height, width)
    if frame.on_torch_device:
        out = torch.empty(shape, dtype=torch.float32, device=first.device)
    else:
        out = np.empty(shape, np.float32)
    ones, zeros = (1.0,) * shape[0], (0.0,) * shape[0]
    job = Job(image, Geometry(rows, columns, Filter.CV_AREA), out)
    backends.resample([job], Levels(color, TensorDType.Float32, ones, zeros, zeros), 1)
    values: Array = out.cpu().numpy() if frame.on_torch_device else out
    return values.transpose(1, 2, 0)


def _before_normalising(values: Array, desc: Description) -> tuple[Array, float] | None:
    """Return the levels that `Preprocess` read, and their white, if its meta can undo them."""
    meta = desc.semantic.preprocess
    if not (meta and meta.normalize and meta.scale) or desc.fmt.traits.is_yuv:
        return None
    if not {len(meta.mean), len(meta.std)} <= {1, values.shape[-1]}:
        return None
    order = -1 if meta.color_out.startswith("bgr") else 1
    levels = (values * meta.std[::order] + meta.mean[::order]) / meta.scale
    # The meta lacks the frame's dtype. A scale brings white near 1, unless it was left at 1.
    top = np.nan_to_num(levels).max()
    fitting = (w for w in (1, 255) if top < 2 * w and w * abs(meta.scale) > 0.1)
    return levels, next(fitting, 65535)


def _span(values: Array, desc: Description) -> tuple[float, float, str]:
    """Return the values that stand for black and white, and a note if the dtype does not say."""
    if desc.fmt.traits.is_yuv:
        return 0, 255, ""
    if desc.dtype in _WHITES:
        return 0, _WHITES[desc.dtype], ""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    # The margins let a resize filter overshoot.
    if low >= -0.1 * high and (high <= 1.1 or 16 <= high <= 280):
        white = 1 if high <= 1.1 else 255
        return 0, white, f"0 is black and {white} is white"
    return low, high, "stretched from the lowest value to the highest"
