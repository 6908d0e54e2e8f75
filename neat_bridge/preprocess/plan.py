"""Decide everything about a pass from sizes and settings alone, before any pixel is touched."""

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
from neat_bridge.metadata.meta import PreprocessRuntimeMeta
from neat_bridge.metadata.semantic import Deferred, ImageSpec, Semantic
from neat_bridge.pixels.pass_order import pillow_goes_vertical_first
from neat_bridge.pixels.specs import Axis, Filter, Geometry, Levels
from neat_bridge.preprocess.arguments import Box
from neat_bridge.preprocess.settings import Settings

CACHED_PLANS = 256
# One number for all channels, or one for each.
PerChannel = tuple[float, ...]
BLACK = (0.0,)


class Form(NamedTuple):
    """All that a plan needs to know of a frame. `dtype` is that of its values: uint8 for YUV."""

    height: int
    width: int
    fmt: PixelFormat
    dtype: TensorDType
    device: Device


class Plan:
    """What one pass will do, step by step: cut, resize once, crop or pad, flip, and map values.

    Attributes:
        form: The frame's.
        settings: The result's channels, type and layout, and the map of its values.
        height: The height so far, padding included.
        width: The width so far.
        filter: The filter, once there is a resize.
        pad: The padding's value before the settings' map, once there is any.
        mode: The meta's `resize_mode`, where a rule names one.
    """

    filter: Filter | None = None
    pad: PerChannel | None = None
    mode = ""
    flipped = vertical_first = False

    def __init__(self, form: Form, settings: Settings, roi: Box | None = None) -> None:
        left, top, right, bottom = roi or (0, 0, form.width, form.height)
        self.form, self.settings = form, settings
        self.height, self.width = height, width = bottom - top, right - left
        self.rows = Axis(top, height, height, 0, height, 0)
        self.columns = Axis(left, width, width, 0, width, 0)

    def resize(self, height: int, width: int, rule: Filter, as_pillow: bool = False) -> None:
        """Resize what has been kept so far. `as_pillow` takes the axes in Pillow's order."""
        rows, columns = self.rows, self.columns
        self.rows = Axis(rows.start + rows.first, self.height, height, 0, height, 0)
        self.columns = Axis(columns.start + columns.first, self.width, width, 0, width, 0)
        self.height, self.width, self.filter = height, width, rule
        self.vertical_first = as_pillow and pillow_goes_vertical_first(self.rows, self.columns)

    def window(self, top: int, left: int, height: int, width: int, pad: PerChannel = BLACK) -> None:
        """Keep a window. Where it reaches outside, there is padding of the value `pad`."""
        if top < 0 or left < 0 or top + height > self.height or left + width > self.width:
            self.pad = pad
        if top or height != self.height:
            self.rows = _seen_through(self.rows, top, height, False)
        if left or width != self.width:
            self.columns = _seen_through(self.columns, left, width, self.flipped)
        self.height, self.width = height, width

    def flip(self) -> None:
        """Mirror from left to right, padding included."""
        self.flipped = not self.flipped
        if self.pad is not None:
            columns = self.columns
            self.columns = columns._replace(offset=self.width - columns.offset - columns.count)


def _seen_through(axis: Axis, begin: int, size: int, flipped: bool) -> Axis:
    start, length, resized, first, count, offset = axis
    low, high = max(offset, begin), min(offset + count, begin + size)
    if high <= low:
        return Axis(start, length, resized, first, 0, 0)
    first += offset + count - high if flipped else low - offset
    return Axis(start, length, resized, first, high - low, low - begin)


class Pass:
    """A finished plan, as the back ends take it. It never changes.

    Attributes:
        desc: The result where the frame is, untiled and with no meta.
    """

    _meta: PreprocessRuntimeMeta | None = None

    def __init__(self, plan: Plan, settings: Settings | None = None) -> None:
        rows, columns, rule = plan.rows, plan.columns, plan.filter
        cropped = rows.count < rows.resized or columns.count < columns.resized
        self.mode = plan.mode or (
            "center_crop" if cropped else "none" if rule is None else "stretch"
        )
        rule = Filter.CV_LINEAR if rule is None else rule
        self.geometry = Geometry(rows, columns, rule, plan.flipped, plan.vertical_first)
        self.form, self.settings, self.size = (
            plan.form,
            settings or plan.settings,
            (plan.height, plan.width),
        )
        self.levels, self.desc = _result(
            self.settings, plan.form.dtype, plan.form.device, self.size, plan.pad or BLACK
        )

    def matrix(self) -> tuple[tuple[float, float, float], ...]:
        """Return the 3x3 map from the frame's coordinates to the result's."""
        x_scale, x_offset = _line(self.geometry.columns, self.geometry.flip)
        y_scale, y_offset = _line(self.geometry.rows, False)
        return (x_scale, 0.0, x_offset), (0.0, y_scale, y_offset), (0.0, 0.0, 1.0)

    def meta(self) -> PreprocessRuntimeMeta:
        """Describe what this does to a frame."""
        self._meta = self._meta or _meta_of(self)
        return self._meta


@cached_within_limits(CACHED_PLANS)
def _result(
    settings: Settings, dtype: TensorDType, on: Device, size: tuple[int, int], pad: PerChannel
) -> tuple[Levels, Description]:
    check_limit("max_side", max(size), "The result's side")
    planar = settings.layout is TensorLayout.CHW
    shape = (settings.channels, *size) if planar else (*size, settings.channels)
    semantic = Semantic(ImageSpec(settings.color), quant=settings.quant)
    desc = describe(settings.dtype, shape, device=on, layout=settings.layout, semantic=semantic)
    return settings.levels(dtype, pad), desc


def _line(axis: Axis, flip: bool) -> tuple[float, float]:
    start, length, resized, first, count, offset = axis
    scale = resized / length if length else 1.0
    cut = start * scale + first
    return (-scale, offset + count + cut) if flip else (scale, offset - cut)


def _meta_of(each: Pass) -> PreprocessRuntimeMeta:
    form, settings, (height, width) = each.form, each.settings, each.size
    rows, columns = each.geometry[:2]
    (x_scale, _, x_offset), (_, y_scale, y_offset), _ = each.matrix()
    scale = settings.scale_for(form.dtype)
    return PreprocessRuntimeMeta(
        original_width=form.width,
        original_height=form.height,
        resized_width=columns.count,
        resized_height=rows.count,
        scaled_width=columns.resized,
        scaled_height=rows.resized,
        pad_left=columns.offset,
        pad_right=width - columns.offset - columns.count,
        pad_top=rows.offset,
        pad_bottom=height - rows.offset - rows.count,
        resize_mode=each.mode,
        color_in=form.fmt.label,
        color_out=settings.color.label,
        axis_perm=(2, 0, 1) if settings.layout is TensorLayout.CHW else (),
        normalize=scale != 1 or any(settings.mean) or set(settings.std) != {1},
        quantize=settings.quant is not None,
        tessellate=settings.tess is not None,
        affine_m00=x_scale,
        affine_m02=x_offset,
        affine_m11=y_scale,
        affine_m12=y_offset,
        affine_scale_x=x_scale,
        affine_scale_y=y_scale,
        affine_offset_x=x_offset,
        affine_offset_y=y_offset,
        scale=scale,
        mean=settings.mean,
        std=settings.std,
    )


@cached_within_limits(CACHED_PLANS)
def describe_result(each: Pass) -> Description:
    """Describe the result of one pass. Its meta is built when it is asked for."""
    plain = each.desc.semantic
    meta: Any = Deferred(each.meta)
    return each.desc._replace(semantic=Semantic(plain.image, quant=plain.quant, preprocess=meta))


def describe_batch(passes: Sequence[Pass], like: Pass) -> Description:
    """Describe the results of `passes`, stacked. Each must have the shape of `like`'s."""
    item = like.desc
    for index, each in enumerate(passes):
        if each.desc is not item and (each.desc.shape, each.desc.device) != (
            item.shape,
            item.device,
        ):
            raise BridgeValueError(
                f"Item {index} of the batch would be {each.desc}, and item 0 {item}. Use frames on "
                "one device, and a resize with one size of result, such as Stretch."
            )
    metas: Any = Deferred(lambda: tuple(each.meta() for each in passes))
    return item._replace(
        shape=(len(passes), *item.shape),
        strides=(item.nbytes, *item.strides),
        axes=(N, *item.axes),
        semantic=Semantic(
            item.semantic.image, quant=like.settings.batch_quant(), preprocess_batch=metas
        ),
    )
