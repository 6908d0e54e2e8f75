"""Exports to OpenCV: an array that it reads and draws on without a copy of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeError
from neat_bridge.interop import numpy_arrays, opencv
from neat_bridge.memory.mapping import MapMode
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.layout import C, TensorLayout
from neat_bridge.metadata.parsing import as_copy
from neat_bridge.ops.casts import with_format
from neat_bridge.ops.exports import hand_over
from neat_bridge.ops.mappings import Mapped, mapped
from neat_bridge.ops.selection import arranged
from neat_bridge.ops.steps import from_view
from neat_bridge.ops.transfers import rewrite_and_transfer_steps, transfer_steps


@dataclass(frozen=True)
class CvMatView(Mapped):
    """An array that OpenCV takes as it is, and its mapping.

    Attributes:
        mat: The array. It keeps the memory mapped for as long as it lives.
    """

    mat: Array


def _wanted_format(desc: Description, fmt: Any) -> PixelFormat:
    if fmt is not None:
        return PixelFormat.parse(fmt)
    if desc.fmt is PixelFormat.RGB or desc.fmt.traits.is_yuv:
        return PixelFormat.BGR
    return PixelFormat.BGRA if desc.fmt is PixelFormat.RGBA else desc.fmt


def _in_mat_order(desc: Description) -> Description:
    if not desc.axes and len(desc.shape) == 2 and not desc.semantic.tess:
        return desc
    return arranged(desc, (TensorLayout.HWC if C in desc.axes else TensorLayout.HW).axes)


def _view(source: Placed, fmt: PixelFormat) -> Placed | None:
    if fmt is not source.desc.fmt or not source.on_host:
        return None
    return opencv.mat_view(source.viewed(_in_mat_order(source.desc)))


def _unwrap(source: Placed) -> Array:
    return numpy_arrays.unwrap(_view(source, source.desc.fmt) or source)


def to_cv_mat(source: Placed, fmt: Any, copy: Any, operation: str = "to_cv_mat") -> Array:
    """Export a Mat in `fmt`; by default in the channel order that OpenCV expects."""
    desc, copy = source.desc, as_copy(copy)
    fmt = _wanted_format(desc, fmt)
    form = _in_mat_order(desc if fmt is desc.fmt else with_format(desc, fmt))
    opencv.check_mat(form)
    if not copy and _view(source, fmt) is not None:
        steps = []
    elif fmt is desc.fmt and not source.on_host:
        steps = from_view(desc, transfer_steps(form, CPU, operation))
    else:
        steps = rewrite_and_transfer_steps(desc, form.packed(), CPU, operation)
    return hand_over(source, steps, copy, operation, "cv2.Mat", _unwrap)


def map_cv_mat_view(source: Placed, fmt: Any) -> CvMatView | None:
    """Export a Mat as a View, or return None where there is none."""
    fmt = _wanted_format(source.desc, fmt)
    try:
        opencv.check_mat(_in_mat_order(source.desc))
    except BridgeError:
        return None
    view = _view(source, fmt)
    if view is None:
        return None
    with convert(ConversionKind.View, "map_cv_mat_view", source.desc, "cv2.Mat"):
        mapping, on_host = mapped(view, MapMode.Read if view.desc.read_only else MapMode.ReadWrite)
        return CvMatView(mapping, numpy_arrays.unwrap(on_host))
