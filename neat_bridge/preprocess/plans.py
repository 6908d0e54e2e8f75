"""Decide everything about a call from sizes and settings alone, before any pixel is touched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import Device
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.layout import N, TensorLayout
from neat_bridge.metadata.limits import cached_within_limits, check_limit
from neat_bridge.metadata.meta import PreprocessRuntimeMeta, trusted_meta
from neat_bridge.metadata.semantic import ImageSpec, Semantic
from neat_bridge.pixels.specs import Axis, Filter, Geometry, Levels
from neat_bridge.preprocess.arguments import Box
from neat_bridge.preprocess.recipe import Recipe
from neat_bridge.preprocess.resize_rules import Placement, Resize

CACHED_PLANS = 256
_NO_RESIZE = Resize()
_BLANK = vars(PreprocessRuntimeMeta())
_LABELS = {fmt: fmt.label for fmt in PixelFormat}


class Form(NamedTuple):
    """All that a plan needs to know of a frame. `dtype` is that of its levels: uint8 for YUV."""

    height: int
    width: int
    fmt: PixelFormat
    dtype: TensorDType
    device: Device


class Output(NamedTuple):
    """What every frame with one size of result shares.

    `desc` has no meta. `settings` has the meta's fields, right where no frame changes them.
    """

    levels: Levels
    desc: Description
    settings: dict[str, Any]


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
    levels, desc, settings = output(recipe, form, placement)
    # Semantic's own checks and `_replace` would cost as much as the rest of a plan.
    semantic = object.__new__(Semantic)
    vars(semantic).update(vars(desc.semantic), preprocess=_meta(settings, form, placement))
    desc = Description(
        desc.dtype, desc.shape, desc.strides, 0, desc.axes, semantic, device=desc.device
    )
    return Plan(placement.geometry, levels, desc, form.dtype)


def place(recipe: Recipe, form: Form, roi: Box | None, flip: bool) -> Placement:
    """Apply the resize rule to a region, and return its placement from the whole frame."""
    rule = recipe.resize or _NO_RESIZE
    left, top, right, bottom = roi or (0, 0, form.width, form.height)
    if left == right:
        return _padding_alone(rule, left, top)
    placement = rule._place(bottom - top, right - left)
    if not (left or top or flip):
        return placement
    height, width, (rows, columns, rule_filter, flipped, vertical_first), mode, pad = placement
    rows, columns = Axis(rows[0] + top, *rows[1:]), Axis(columns[0] + left, *columns[1:])
    geometry = Geometry(rows, columns, rule_filter, flipped != flip, vertical_first)
    return Placement(height, width, geometry, mode, pad)


def _padding_alone(rule: Resize, left: int, top: int) -> Placement:
    rows, columns = Axis(top, 0, 0, 0, 0, 0), Axis(left, 0, 0, 0, 0, 0)
    return rule._place(1, 1)._replace(geometry=Geometry(rows, columns, Filter.CV_NEAREST))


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
    settings = _BLANK | {
        "color_out": _LABELS[recipe.color],
        "axis_perm": (2, 0, 1) if planar else (),
        "normalize": recipe.scale_for(dtype) != 1 or any(recipe.mean) or set(recipe.std) != {1},
        "quantize": recipe.quant is not None,
        "tessellate": recipe.tess is not None,
        "scale": recipe.scale_for(dtype),
        "mean": recipe.mean,
        "std": recipe.std,
    }
    return Output(recipe.levels(dtype, pad), desc, settings)


def meta_of(recipe: Recipe, form: Form, placement: Placement) -> PreprocessRuntimeMeta:
    """Describe what a placement does to a frame."""
    return _meta(output(recipe, form, placement).settings, form, placement)


def _meta(settings: dict[str, Any], form: Form, placement: Placement) -> PreprocessRuntimeMeta:
    height, width, (rows, columns, _, flip, _), mode, _ = placement
    meta = settings.copy()
    meta["resize_mode"], meta["color_in"] = mode, _LABELS[form.fmt]
    meta["original_height"], meta["original_width"] = form.height, form.width
    meta["resized_height"], meta["resized_width"] = rows.count, columns.count
    meta["scaled_height"], meta["scaled_width"] = rows.resized, columns.resized
    meta["pad_top"], meta["pad_bottom"] = rows.offset, height - rows.offset - rows.count
    meta["pad_left"], meta["pad_right"] = columns.offset, width - columns.offset - columns.count
    meta["affine_m00"], meta["affine_m02"] = across = _line(columns, flip)
    meta["affine_m11"], meta["affine_m12"] = down = _line(rows, False)
    meta["affine_scale_x"], meta["affine_offset_x"] = across
    meta["affine_scale_y"], meta["affine_offset_y"] = down
    return trusted_meta(meta)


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
    metas = tuple(filter(None, (each.desc.semantic.preprocess for each in plans)))
    semantic = Semantic(item.semantic.image, quant=recipe.batch_quant(), preprocess_batch=metas)
    return item._replace(
        shape=(len(plans), *item.shape),
        strides=(item.nbytes, *item.strides),
        axes=(N, *item.axes),
        semantic=semantic,
    )
