"""Start a picture from what a caller passes, without touching its pixels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.layout import N
from neat_bridge.preprocess.direct import Frame, Recipe, read_frame
from neat_bridge.preprocess.frames import host_array, read_frames
from neat_bridge.tensor import Tensor
from neat_bridge.transforms.picture import Kind, Picture

RGB, GREY = PixelFormat.RGB, PixelFormat.GRAY8
_BY_CHANNELS = {1: GREY, 3: RGB}
_BY_MODE = {"L": GREY, "RGB": RGB}


@functools.lru_cache(maxsize=64)
def plain_recipe(color: PixelFormat, threads: int | None, scale: float = 1.0) -> Recipe:
    """Return the recipe that gives 8-bit levels, from samples that `scale` brings to them."""
    return Recipe(color=color, dtype=TensorDType.UInt8, scale=scale, threads=threads)


def is_labelled(value: Any) -> bool:
    """Tell whether `value` is a frame that no original would take."""
    return isinstance(value, Tensor) or is_instance(value, "av", "VideoFrame")


def open_labelled(value: Any, kind: Kind, keep_grey: bool, threads: int | None) -> Picture:
    """Take a labelled frame, or a batch, as the 8-bit RGB picture that it shows."""
    if isinstance(value, Tensor) and N in value.axis_semantics:
        frames = read_frames(value, None)
        if not frames:
            raise BridgeValueError(f"The batch is {value!r}, which is empty. Pass a frame or more.")
        return showing(frames, (len(frames),), kind, keep_grey, threads)
    return showing((read_frame(value, None),), (), kind, keep_grey, threads)


def showing(
    frames: Sequence[Frame],
    batch: tuple[int, ...],
    kind: Kind,
    keep_grey: bool,
    threads: int | None,
) -> Picture:
    """Take frames whose white is their dtype's: 255, 65535, or 1 for floats."""
    height, width, fmt, dtype, _ = frames[0].form
    if dtype is TensorDType.UInt8:
        scale = 1.0
    elif dtype is TensorDType.UInt16:
        scale = 255 / 65535
    elif dtype.is_float:
        scale = 255.0
    else:
        raise BridgeValueError(
            f"The frame is {frames[0].desc}, and {dtype.label} has no agreed level for white. "
            "Pass uint8, uint16, or floats from 0 to 1."
        )
    recipe = plain_recipe(GREY if keep_grey and fmt is GREY else RGB, threads, scale)
    return Picture(height, width, kind, recipe, frames, batch)


def open_native(value: Any, threads: int | None) -> Picture | None:
    """Take what torchvision takes, if it is 8-bit RGB or grey in host memory."""
    torch, kind = sys.modules["torch"], Kind.TENSOR
    if type(value) is not torch.Tensor:
        if is_instance(value, "PIL.Image", "Image"):
            fmt = _BY_MODE.get(value.mode)
            if fmt is None or 0 in value.size:
                return None
            frame = read_frame(value, None)
            height, width = frame.form[:2]
            return Picture(height, width, Kind.PIL, plain_recipe(fmt, threads), (frame,))
        if type(value) is np.ndarray:
            if value.dtype != np.uint8 or value.ndim not in (2, 3):
                return None
            return _of_pixels(np.atleast_3d(value), Kind.ARRAY, threads)
        if type(value) is not getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None):
            return None
        value, kind = value.as_subclass(torch.Tensor), Kind.TV_IMAGE
    planes = host_array(value) if value.dtype is torch.uint8 and value.ndim >= 3 else None
    return None if planes is None else _of_pixels(channels_last(planes), kind, threads)


def channels_last(planes: Any) -> Any:
    """View (..., channels, height, width) as (..., height, width, channels)."""
    return planes.swapaxes(-3, -2).swapaxes(-2, -1)


def _of_pixels(pixels: np.ndarray[Any, Any], kind: Kind, threads: int | None) -> Picture | None:
    """Take uint8 of the shape (..., height, width, channels)."""
    *batch, height, width, channels = pixels.shape
    fmt = _BY_CHANNELS.get(channels)
    if fmt is None or not pixels.size:
        return None
    if batch:
        frames = [read_frame(pixels[index], fmt) for index in np.ndindex(*batch)]
    else:
        frames = [read_frame(pixels, fmt)]
    return Picture(height, width, kind, plain_recipe(fmt, threads), frames, tuple(batch))
