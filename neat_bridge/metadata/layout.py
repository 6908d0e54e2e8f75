"""What each axis means, and the named orders of axes."""

from __future__ import annotations

from typing import Any

from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.parsing import Named


class TensorAxisSemantic(Named):
    """The meaning of one axis: batch, depth, height, width or channel."""

    Unknown = 0
    N = 1
    D = 2
    H = 3
    W = 4
    C = 5


Axes = tuple[TensorAxisSemantic, ...]
UNLABELLED, N, D, H, W, C = TensorAxisSemantic


class TensorLayout(Named):
    """A common order of axes. It says nothing of strides: a CHW view of HWC memory is CHW."""

    Unknown = 0
    HW = 1
    HWC = 2
    CHW = 3
    NHWC = 4
    NCHW = 5

    @property
    def axes(self) -> Axes:
        """The axis semantics that this layout implies."""
        return _AXES[self]


_AXES: dict[TensorLayout, Axes] = {
    TensorLayout.Unknown: (),
    TensorLayout.HW: (H, W),
    TensorLayout.HWC: (H, W, C),
    TensorLayout.CHW: (C, H, W),
    TensorLayout.NHWC: (N, H, W, C),
    TensorLayout.NCHW: (N, C, H, W),
}
_LAYOUTS = {axes: layout for layout, axes in _AXES.items()}


def layout_of(axes: Axes) -> TensorLayout:
    """Return the layout with these axes, or Unknown if the order has no name."""
    return _LAYOUTS.get(axes, TensorLayout.Unknown)


def spell(axes: Axes) -> str:
    """Return a letter per axis, with "?" for an unlabelled one."""
    return "".join("?" if axis is UNLABELLED else axis.name for axis in axes)


def tidy_axes(axes: Axes) -> Axes:
    """Return `axes`, or no axes at all if none of them has a meaning."""
    return axes if any(axis is not UNLABELLED for axis in axes) else ()


def parse_axes(layout: Any = None, axis_semantics: Any = None) -> Axes:
    """Return the axes that a layout, a sequence of axis semantics, or both together declare."""
    implied = () if layout is None else TensorLayout.parse(layout).axes
    if axis_semantics is None:
        return implied
    if not isinstance(axis_semantics, (str, list, tuple)):
        raise BridgeTypeError(
            f"axis_semantics is {axis_semantics!r}. Pass one label per axis, such as 'dhw'."
        )
    axes = tuple(TensorAxisSemantic.parse(axis) for axis in axis_semantics)
    if implied and axes and axes != implied:
        raise BridgeValueError(
            f"The layout is {spell(implied)}, but axis_semantics is {spell(axes)}. "
            "Give only one of the two."
        )
    return axes or implied
