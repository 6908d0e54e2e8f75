"""What preprocessing did to a frame, and the inverse transform."""

from __future__ import annotations

import functools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance, torch
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.parsing import (
    as_finite,
    as_instance,
    as_int,
    as_ints,
    check_version,
)
from neat_bridge.metadata.torch_memory import require_memory

_VERSION = 1
_BOX_FORMATS = ("xyxy", "xywh", "cxcywh")


@dataclass(frozen=True)
class PreprocessRuntimeMeta:
    """What preprocessing did to one frame.

    Coordinates are continuous: a frame spans (0, 0) to (width, height), and the centre of its
    first pixel is (0.5, 0.5).

    Attributes:
        original_width: The whole frame's width, whatever `roi` was.
        original_height: The whole frame's height.
        resized_width: The picture's width in the result, without padding.
        resized_height: The picture's height in the result, without padding.
        scaled_width: Its width after scaling, before a centre crop.
        scaled_height: Its height after scaling, before a centre crop.
        pad_left: Columns of padding before the picture.
        pad_right: Columns of padding after it.
        pad_top: Rows of padding above it.
        pad_bottom: Rows of padding below it.
        resize_mode: "stretch", "letterbox", "shortest_edge", "center_crop" or "none".
        color_in: The frame's pixel format, such as "nv12".
        color_out: The result's pixel format.
        axis_perm: The result's axes, as a permutation of HWC; empty for HWC itself.
        normalize: Whether a scale, mean or std changed the levels.
        quantize: Whether the result is quantised.
        tessellate: Whether the result is tiled.
        affine_m00: The map from the frame to the result is x' = m00 x + m01 y + m02. This term
            is negative after a flip.
        affine_m01: See `affine_m00`.
        affine_m02: See `affine_m00`.
        affine_m10: Likewise, y' = m10 x + m11 y + m12.
        affine_m11: See `affine_m10`.
        affine_m12: See `affine_m10`.
        affine_scale_x: The same map as a scale and an offset: x' = scale_x x + offset_x.
        affine_scale_y: Likewise, y' = scale_y y + offset_y.
        affine_offset_x: See `affine_scale_x`.
        affine_offset_y: See `affine_scale_y`.
        scale: The frame's pixel values are (value * std + mean) / scale.
        mean: One number, or one per channel, in the order in which `Preprocess` wrote them.
        std: The same.
    """

    original_width: int = 0
    original_height: int = 0
    resized_width: int = 0
    resized_height: int = 0
    scaled_width: int = 0
    scaled_height: int = 0
    pad_left: int = 0
    pad_right: int = 0
    pad_top: int = 0
    pad_bottom: int = 0
    resize_mode: str = ""
    color_in: str = ""
    color_out: str = ""
    axis_perm: tuple[int, ...] = ()
    normalize: bool = False
    quantize: bool = False
    tessellate: bool = False
    affine_m00: float = 1.0
    affine_m01: float = 0.0
    affine_m02: float = 0.0
    affine_m10: float = 0.0
    affine_m11: float = 1.0
    affine_m12: float = 0.0
    affine_scale_x: float = 1.0
    affine_scale_y: float = 1.0
    affine_offset_x: float = 0.0
    affine_offset_y: float = 0.0
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        values = vars(self)
        for name, parse in _FIELD_PARSERS:
            values[name] = parse(values[name], name)
        if sorted(self.axis_perm) != list(range(len(self.axis_perm))):
            raise BridgeValueError(
                f"axis_perm is {self.axis_perm}. Give each axis once, as in (2, 0, 1)."
            )

    def has_axis_perm(self) -> bool:
        """Tell whether the axes were reordered."""
        return bool(self.axis_perm)

    def points_to_original(self, points: Any) -> Any:
        """Map points from the model's coordinates to the frame's. They are not clipped.

        Args:
            points: An array of shape (..., 2 or more) that starts with x and y. Further columns
                pass through.

        Returns:
            A new float array: a torch tensor for a torch tensor, otherwise NumPy's.
        """
        library, values = _as_floats(points, "points", 2)
        return _with_columns(library, self._inverse(values[..., 0], values[..., 1]), values)

    def boxes_to_original(self, boxes: Any, *, format: str = "xyxy", clip: bool = True) -> Any:
        """Map boxes from the model's coordinates to the frame's.

        Args:
            boxes: An array of shape (..., 4 or more). Further columns, such as a score and a
                class, pass through.
            format: "xyxy" for two corners, "xywh" for the top left corner and the size, or
                "cxcywh" for the centre and the size. The result has the same format.
            clip: Cut each box to the frame.

        Returns:
            A new float array: a torch tensor for a torch tensor, otherwise NumPy's.
        """
        if not isinstance(format, str) or format not in _BOX_FORMATS:
            raise BridgeValueError(f"format is {format!r}. Use one of {_BOX_FORMATS}.")
        library, values = _as_floats(boxes, "boxes", 4)
        across = _to_edges(values[..., 0], values[..., 2], format)
        down = _to_edges(values[..., 1], values[..., 3], format)
        corners = zip(*(self._inverse(x, y) for x in across for y in down), strict=True)
        spans = []
        for along, side in zip(corners, (self.original_width, self.original_height), strict=True):
            low = functools.reduce(library.minimum, along)
            high = functools.reduce(library.maximum, along)
            if clip and side:
                low, high = low.clip(0, side), high.clip(0, side)
            spans.append(_from_edges(low, high, format))
        (x1, x2), (y1, y2) = spans
        return _with_columns(library, (x1, y1, x2, y2), values)

    def _inverse(self, x: Any, y: Any) -> tuple[Any, Any]:
        a, b, c, d = self.affine_m00, self.affine_m01, self.affine_m10, self.affine_m11
        determinant = a * d - b * c
        if not determinant:
            raise BridgeValueError(
                f"The affine {((a, b), (c, d))} has no inverse. Use a Preprocess result's meta."
            )
        x, y = x - self.affine_m02, y - self.affine_m12
        if not (b or c):
            # A NaN or an infinity in one coordinate then leaves the other alone.
            return x / a, y / d
        return (d * x - b * y) / determinant, (a * y - c * x) / determinant

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _VERSION, **vars(self)}

    def __setstate__(self, state: Any) -> None:
        restore(self, state, _VERSION)


def restore(instance: Any, state: Any, newest: int, **specs: type[Any]) -> None:
    """Initialise `instance` from a pickled state: a format version beside its keywords.

    `specs` gives the class of each keyword that was stored as a dict of its fields.
    """
    what = f"pickled {type(instance).__name__}"
    options = dict(as_instance(state, dict, f"The state of this {what}"))
    check_version(options.pop("version", None), newest, what)
    try:
        options |= {key: kind(**options[key]) for key, kind in specs.items() if options.get(key)}
        type(instance).__init__(instance, **options)
    except TypeError as error:
        raise BridgeTypeError(f"This {what} is damaged ({error}). Pickle it again.") from None


def _as_per_channel(values: Any, name: str) -> tuple[float, ...]:
    if not isinstance(values, (list, tuple)) or len(values) not in (1, 3):
        raise BridgeValueError(f"{name} is {values!r}. Pass a tuple of one number, or of three.")
    return tuple(as_finite(value, name) for value in values)


_PARSERS: dict[str, Any] = {
    "int": lambda value, name: as_int(value, name, 0),
    "float": as_finite,
    "str": lambda value, name: str(as_instance(value, str, name)),
    "bool": lambda value, name: bool(value if isinstance(value, np.bool_) else as_int(value, name)),
    "tuple[int, ...]": as_ints,
    "tuple[float, ...]": _as_per_channel,
}
_FIELD_PARSERS = [(each.name, _PARSERS[str(each.type)]) for each in fields(PreprocessRuntimeMeta)]


def _as_floats(value: Any, name: str, columns: int) -> tuple[Any, Any]:
    """Return the array library, and `value` in floats that can count a large frame's pixels."""
    require_coordinates(value, name)
    if (
        is_instance(value, "torch", "Tensor")
        and value.layout is torch.strided
        and not value.is_complex()
    ):
        library, values = torch, value if value.dtype is torch.float64 else value.float()
    else:
        try:
            library, values = np, np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            library, values = np, np.asarray(None)
        if values.dtype.kind not in "iuf":
            raise BridgeTypeError(
                f"{name} is a {type(value).__name__} that is no dense array of real numbers. "
                f"Pass an array of shape (..., {columns})."
            )
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if values.shape == (0,):
        values = values.reshape(0, columns)
    if not values.ndim or values.shape[-1] < columns:
        raise BridgeValueError(
            f"{name} has the shape {tuple(values.shape)}. Pass (..., {columns} or more)."
        )
    return library, values


def require_coordinates(value: Any, name: str) -> None:
    """Raise unless the numbers in an array, or in a list of arrays, can be read as they lie."""
    require_memory(value, name)
    for part in value if isinstance(value, (list, tuple)) else (value,):
        _require_decoded(part, name)


def _require_decoded(value: Any, name: str) -> None:
    """Refuse quantised or tiled numbers, which NumPy would take as they lie."""
    semantic = getattr(value, "semantic", None)
    if getattr(semantic, "tess", None):
        raise BridgeValueError(f"{name} is tiled, so not in order. Call detessellate() first.")
    if getattr(semantic, "quant", None) or getattr(value, "is_quantized", None) is True:
        raise BridgeValueError(f"{name} is quantised, so not in pixels. Call dequantize() first.")


def _with_columns(library: Any, columns: tuple[Any, ...], values: Any) -> Any:
    return library.concatenate([library.stack(columns, -1), values[..., len(columns) :]], -1)


def _to_edges(first: Any, second: Any, format: str) -> tuple[Any, Any]:
    if format == "cxcywh":
        return first - second / 2, first + second / 2
    return first, first + second if format == "xywh" else second


def _from_edges(low: Any, high: Any, format: str) -> tuple[Any, Any]:
    return (low + high) / 2 if format == "cxcywh" else low, high if format == "xyxy" else high - low
