"""Follow a frame's coordinates through a pipeline, for `with_meta`."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance, torch
from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.meta import PreprocessRuntimeMeta as Meta
from neat_bridge.preprocess.direct import meta_of
from neat_bridge.preprocess.plans import Form
from neat_bridge.transforms.inputs import RGB, plain_recipe
from neat_bridge.transforms.picture import Kind, Picture
from neat_bridge.transforms.torchvision.registry import identify, is_still
from neat_bridge.transforms.torchvision.steps import Normalize, Step, ToTensor, in_turn


def meta_of_picture(picture: Picture, mode: str | None = None) -> Meta:
    """Describe one pass."""
    rows, columns = picture.rows, picture.columns
    if picture.frames:
        form = picture.frames[0].form
    else:
        form = Form(rows.length, columns.length, RGB, TensorDType.UInt8, CPU)
    if mode is None:
        cropped = rows.count < rows.resized or columns.count < columns.resized
        mode = "center_crop" if cropped else "none" if picture.filter is None else "stretch"
    return meta_of(picture.recipe, form, picture.placement(mode))


def dry_picture(height: int, width: int, kind: Kind = Kind.PIL) -> Picture:
    """Return a picture with no frames, to see what steps would do to one."""
    return Picture(height, width, kind, plain_recipe(RGB, None))


@contextmanager
def _rewinding() -> Iterator[None]:
    """Undo the block's draws from torch's generator and from Python's."""
    states = torch.get_rng_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])


def can_follow(step: Step) -> bool:
    """Tell whether it is known where the step puts each pixel."""
    return bool(step.takes) or is_still(step.original)


class Track:
    """Joins the metas of a call's passes, and of the steps that ran as they are."""

    def __init__(self) -> None:
        self._meta: Meta | None = None

    def add(self, picture: Picture) -> None:
        """Follow one pass."""
        self._extend(meta_of_picture(picture))

    def run(self, step: Step, value: Any) -> Any:
        """Run a step's original, and follow it."""
        height, width = _size_of(value)
        dry = dry_picture(height, width)
        if not step.moves_pixels or isinstance(value, np.ndarray):
            result = step.original(value)
            if isinstance(step, Normalize):
                mean, std = step.mean, step.std
            else:
                mean, std = (0.0,), (_divisor(step, value, result),)
            meta = _meta_without_colour(dry, height, width)
            self._extend(replace(meta, mean=mean, std=std, normalize=any(mean) or set(std) != {1}))
            return result
        # The original keeps its random choice to itself, so a dry run makes the same one first.
        with _rewinding():
            followed = step.fold(dry)
            expected = torch.get_rng_state(), random.getstate()
        result = step.original(value)
        same_draws = expected[0].equal(torch.get_rng_state()) and expected[1] == random.getstate()
        if not (followed and same_draws and _size_of(result) == (dry.height, dry.width)):
            raise BridgeValueError(
                f"with_meta lost track of {step.original!r}, which ran as it is on this input. "
                "Pass 8-bit RGB or grey, or draw no random numbers in other threads meanwhile."
            )
        self._extend(_meta_without_colour(dry, height, width))
        return result

    def meta(self, result: Any) -> Meta:
        """Return the meta of the whole call, which gave `result`."""
        if self._meta is None:
            size = _size_of(result)
            return _meta_without_colour(dry_picture(*size), *size)
        return self._meta

    def _extend(self, meta: Meta) -> None:
        self._meta = meta if self._meta is None else _joined(self._meta, meta)


def _divisor(step: Step, before: Any, after: Any) -> float:
    """Return what a change of type has divided the levels by."""
    name = identify(step.original)[1]
    if isinstance(step, ToTensor):
        rescales = step.to_floats and _white(after) == 1
    elif name == "ToPILImage":
        rescales = _white(before) == 1
    else:
        rescales = name in ("ToDtype", "ConvertImageDtype") and getattr(
            step.original, "scale", True
        )
    return _white(before) / _white(after) if rescales else 1.0


def _white(image: Any) -> int:
    """Return the level that torchvision takes for white."""
    if isinstance(image, torch.Tensor):
        unit = image.is_floating_point() or image.dtype is torch.bool
        return 1 if unit else int(torch.iinfo(image.dtype).max)
    wide = image.dtype != np.uint8 if isinstance(image, np.ndarray) else image.mode[0] in "IF"
    return 1 if wide else 255


def _meta_without_colour(dry: Picture, height: int, width: int) -> Meta:
    meta = meta_of_picture(dry)
    return replace(meta, original_height=height, original_width=width, color_in="", color_out="")


def _size_of(value: Any) -> tuple[int, int]:
    if is_instance(value, "PIL.Image", "Image"):
        return value.height, value.width
    if isinstance(value, np.ndarray) and value.ndim in (2, 3):
        return value.shape[0], value.shape[1]
    if isinstance(value, torch.Tensor) and value.ndim >= 2:
        return value.shape[-2], value.shape[-1]
    raise BridgeValueError(
        f"with_meta takes one image, and was given a {type(value).__name__}. "
        "Call the transform itself on a sample that has boxes or masks."
    )


def _joined(first: Meta, second: Meta) -> Meta:
    """Return the meta of one pass followed by another."""
    fields: dict[str, Any] = {}
    one, two = vars(first), vars(second)
    for axis, side, before, after, diagonal, last in _AXES:
        scale, offset = two[f"affine_scale_{axis}"], two[f"affine_offset_{axis}"]
        fields[diagonal] = fields[f"affine_scale_{axis}"] = one[diagonal] * scale
        fields[last] = fields[f"affine_offset_{axis}"] = one[last] * scale + offset
        # The picture is what the second pass keeps of the first one's picture.
        edges = one[before], one[before] + one[f"resized_{side}"]
        start, stop = two[before], two[before] + two[f"resized_{side}"]
        low, high = sorted(min(max(round(edge * scale + offset), start), stop) for edge in edges)
        fields |= {
            before: low,
            after: stop + two[after] - high,
            f"resized_{side}": high - low,
            f"scaled_{side}": round(one[f"scaled_{side}"] * abs(scale)),
            f"original_{side}": one[f"original_{side}"],
        }
    mean, std = in_turn((first.mean, first.std), (second.mean, second.std))
    return replace(
        second,
        **fields,
        scale=first.scale,
        mean=mean,
        std=std,
        resize_mode=first.resize_mode if second.resize_mode == "none" else second.resize_mode,
        color_in=first.color_in,
        color_out=second.color_out or first.color_out,
        normalize=first.normalize or second.normalize,
    )


_AXES = (
    ("x", "width", "pad_left", "pad_right", "affine_m00", "affine_m02"),
    ("y", "height", "pad_top", "pad_bottom", "affine_m11", "affine_m12"),
)
