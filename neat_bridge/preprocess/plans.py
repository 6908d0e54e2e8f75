"""Decide everything about a call from sizes and settings alone, before any pixel is touched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from neat_bridge.errors import BridgeValueError
from neat_bridge.model.description import Description
from neat_bridge.model.device import Device
from neat_bridge.model.dtype import TensorDType
from neat_bridge.model.formats import PixelFormat
from neat_bridge.model.labelling import describe
from neat_bridge.model.layout import N, TensorLayout
from neat_bridge.model.limits import cached_within_limits, check_limit
from neat_bridge.model.meta import PreprocessRuntimeMeta, trusted_meta
from neat_bridge.model.semantic import ImageSpec, Semantic
from neat_bridge.pixels.specs import Axis, Filter, Geometry, Levels
from neat_bridge.preprocess.arguments import Box
from neat_bridge.preprocess.recipe import Recipe
from neat_bridge.preprocess.resize import Placement, Resize

CACHED_PLANS = 256
_NO_RESIZE = Resize()
_LABELS = {fmt: fmt.label for fmt in PixelFormat}


class Form(NamedTuple):
    """All that a plan needs to know of a frame. `dtype` is that of its levels: uint8 for YUV."""

    height: int
    width: int
    fmt: PixelFormat
    dtype: TensorDType
    device: Device


class Output(NamedTuple):
    """What every frame with one size of result shares. `desc` has no meta."""

    levels: Levels
    desc: Description
    normalize: bool


class Plan(NamedTuple):
    """One frame's work.

    `desc` describes the result where the frame is, untiled. `source` is the frame's `Form.dtype`.
    """

    geometry: Geometry
    levels: Levels
    desc: Description
    source: TensorDType


@cached_within_limits(CACHED_PLANS)
def plan(recipe: Recipe, form: Form, roi: Box | None, flip: bool) -> Plan:
    """Plan one frame. An empty `roi` gives padding, under a rule that has a fixed size."""
    placement = place(recipe, form, roi, flip)
    levels, desc, _ = output(recipe, form, placement)
    meta = meta_of(recipe, form, placement)
    semantic = Semantic(desc.semantic.image, quant=recipe.quant, preprocess=meta)
    return Plan(placement.geometry, levels, desc._replace(semantic=semantic), form.dtype)


def place(recipe: Recipe, form: Form, roi: Box | None, flip: bool) -> Placement:
    """Apply the resize rule to a region, and return its placement from the whole frame."""
    rule = recipe.resize or _NO_RESIZE
    left, top, right, bottom = roi or (0, 0, form.width, form.height)
    if left == right:
        return _padding_alone(rule, left, top)
    placement = rule.place(bottom - top, right - left)
    if not (left or top or flip):
        return placement
    height, width, (rows, columns, rule_filter, flipped, vertical_first), mode, pad = placement
    rows, columns = Axis(rows[0] + top, *rows[1:]), Axis(columns[0] + left, *columns[1:])
    geometry = Geometry(rows, columns, rule_filter, flipped != flip, vertical_first)
    return Placement(height, width, geometry, mode, pad)


def _padding_alone(rule: Resize, left: int, top: int) -> Placement:
    rows, columns = Axis(top, 0, 0, 0, 0, 0), Axis(left, 0, 0, 0, 0, 0)
    return rule.place(1, 1)._replace(geometry=Geometry(rows, columns, Filter.CV_NEAREST))


def output(recipe: Recipe, form: Form, placement: Placement) -> Output:
    """Return the levels and the description of a result."""
    height, width, _, _, pad = placement
    return _output(recipe, form.dtype, form.device, height, width, pad)


@cached_within_limits(CACHED_PLANS)
def _output(
    recipe: Recipe, dtype: TensorDType, on: Device, height: int, width: int, pad: tuple[float, ...]
) -> Output:
    check_limit("max_side", max(height, width), "The result's side")
    planar = recipe.layout is TensorLayout.CHW
    shape = (recipe.channels, height, width) if planar else (height, width, recipe.channels)
    semantic = Semantic(ImageSpec(recipe.color), quant=recipe.quant)
    desc = describe(recipe.dtype, shape, device=on, layout=recipe.layout, semantic=semantic)
    normalize = recipe.scale_for(dtype) != 1 or any(recipe.mean) or set(recipe.std) != {1}
    return Output(recipe.levels(dtype, pad), desc, normalize)


def meta_of(recipe: Recipe, form: Form, placement: Placement) -> PreprocessRuntimeMeta:
    """Describe what a placement does to a frame."""
    height, width, (rows, columns, _, flip, _), mode, _ = placement
    scale_x, offset_x = _line(columns, flip)
    scale_y, offset_y = _line(rows, False)
    return trusted_meta(
        {
            "original_width": form.width,
            "original_height": form.height,
            "resized_width": columns.count,
            "resized_height": rows.count,
            "scaled_width": columns.resized,
            "scaled_height": rows.resized,
            "pad_left": columns.offset,
            "pad_right": width - columns.offset - columns.count,
            "pad_top": rows.offset,
            "pad_bottom": height - rows.offset - rows.count,
            "resize_mode": mode,
            "color_in": _LABELS[form.fmt],
            "color_out": _LABELS[recipe.color],
            "axis_perm": (2, 0, 1) if recipe.layout is TensorLayout.CHW else (),
            "normalize": output(recipe, form, placement).normalize,
            "quantize": recipe.quant is not None,
            "tessellate": recipe.tess is not None,
            "affine_m00": scale_x,
            "affine_m01": 0.0,
            "affine_m02": offset_x,
            "affine_m10": 0.0,
            "affine_m11": scale_y,
            "affine_m12": offset_y,
            "affine_scale_x": scale_x,
            "affine_scale_y": scale_y,
            "affine_offset_x": offset_x,
            "affine_offset_y": offset_y,
        }
    )


def _line(axis: Axis, flip: bool) -> tuple[float, float]:
    """Return the scale and offset from the frame's coordinate to the result's."""
    start, length, resized, first, count, offset = axis
    scale = resized / length if length else 1.0
    cut = start * scale + first
    return (-scale, offset + count + cut) if flip else (scale, offset - cut)


def batch_description(recipe: Recipe, plans: Sequence[Plan], item: Description) -> Description:
    """Describe the results of `plans`, stacked. Each must have the shape of `item`."""
    for index, each in enumerate(plans):
        if (each.desc.shape, each.desc.device) != (item.shape, item.device):
            raise BridgeValueError(
                f"Item {index} of the batch would be {each.desc}, and item 0 {item}. Use frames on "
                "one device, and a resize with one size of result, such as Stretch."
            )
    metas = tuple(each.desc.semantic.preprocess for each in plans)
    semantic = Semantic(item.semantic.image, quant=recipe.batch_quant(), preprocess_batch=metas)  # type: ignore[arg-type]
    return item._replace(
        shape=(len(plans), *item.shape),
        strides=(item.nbytes, *item.strides),
        axes=(N, *item.axes),
        semantic=semantic,
    )
