"""Read bare NumPy arrays, as OpenCV lays them out or with their channels first."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from neat_bridge.errors import BridgeValueError
from neat_bridge.interop import numpy_arrays, opencv
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.formats import PixelFormat, PlaneRole
from neat_bridge.metadata.layout import TensorLayout, layout_of
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.strides import Ints, is_packed, packed_strides
from neat_bridge.ops import imports
from neat_bridge.ops.images import image_of
from neat_bridge.pixels.specs import Image
from neat_bridge.preprocess.plan import Form
from neat_bridge.preprocess.sources.frame import OPERATION, Frame, Load, declared
from neat_bridge.preprocess.sources.tensors import form_of

Cut = Callable[[np.ndarray[Any, Any]], tuple[Any, ...]]

_DENSE: dict[Any, Cut] = {
    TensorLayout.HWC.axes: lambda array: (array,),
    TensorLayout.HW.axes: lambda array: (array[..., None],),
    TensorLayout.CHW.axes: lambda array: (array.transpose(1, 2, 0),),
}


def describe(array: np.ndarray[Any, Any], fmt: PixelFormat | None) -> Frame:
    """Describe an array in the format `fmt`."""
    fmt = fmt or declared(fmt, "ndarray", "from_cv_mat(frame)")
    if type(array) is not np.ndarray:
        array = numpy_arrays.as_array(array, OPERATION)
    dtype, shape, viewable = array.dtype, array.shape, opencv.has_view(array, fmt)
    strides = array.strides if viewable else packed_strides(shape, dtype.itemsize)
    form, desc, ready, cut = _describe_array(dtype, shape, strides, array.flags.writeable, fmt)
    if viewable and cut:
        return Frame(form, desc, array, Image(fmt, cut(array)))
    if viewable:
        placed = numpy_arrays.place(array, desc, ready)
        return Frame(form, desc, placed, image_of(placed))
    if desc.planes:
        copy = partial(imports.from_cv_mat, array, fmt, "auto", None, OPERATION)
    else:
        copy = partial(imports.from_numpy, array, layout_of(desc.axes), fmt, None, OPERATION)
    return Frame(form, desc, None, None, Load("ndarray", copy))


@cached_within_limits(256)
def _describe_array(
    dtype: np.dtype[Any], shape: Ints, strides: Ints, writable: bool, fmt: PixelFormat
) -> tuple[Form, Description, bool, Cut | None]:
    """Describe a bare array as OpenCV would, or as CHW if only its first axis fits the format."""
    if len(shape) == 3 and shape[0] == fmt.traits.channels != shape[2]:
        desc, ready = numpy_arrays.describe_array(
            dtype, shape, strides, writable, TensorLayout.CHW, fmt
        )
    elif len(shape) in (2, 3):
        desc, ready = opencv.describe_mat(dtype, shape, strides, writable, fmt, None)
    else:
        raise BridgeValueError(
            f"The frame has the shape {shape}. Pass (height, width, channels) or (height, width); "
            "several frames go to batch()."
        )
    return form_of(desc), desc, ready, _cut_for(desc, is_packed(shape, strides, dtype.itemsize))


def _cut_for(desc: Description, packed: bool) -> Cut | None:
    """Return what cuts such arrays into planes, or None if they need `image_of`.

    That gives the same planes, and takes a sixth of the time of a small NV12 letterbox.
    """
    traits = desc.fmt.traits
    if not traits.is_yuv:
        return _DENSE[desc.axes]
    if not (packed and desc.planes):
        return None
    windows = []
    for plane in desc.planes:
        skips = map(traits.order.index, "UV") if plane.role is PlaneRole.UV else (0,)
        shape, strides = plane.shape[:2], plane.strides_bytes[:2]
        windows += [(shape, plane.byte_offset + n * desc.dtype.itemsize, strides) for n in skips]
    return lambda array: tuple(
        [np.ndarray(shape, array.dtype, array, start, strides) for shape, start, strides in windows]
    )
