"""Cut a bare array into the kernels' planes, by a rule worked out once for its shape.

`ops.images.image_of` gives the same planes for any frame. Doing so anew for each one takes a sixth
of the time of a small NV12 letterbox.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from neat_bridge.metadata.description import Description
from neat_bridge.metadata.formats import PlaneRole
from neat_bridge.metadata.layout import TensorLayout

Cut = Callable[[np.ndarray[Any, Any]], tuple[Any, ...]]

_DENSE: dict[Any, Cut] = {
    TensorLayout.HWC.axes: lambda array: (array,),
    TensorLayout.HW.axes: lambda array: (array[..., None],),
    TensorLayout.CHW.axes: lambda array: (array.transpose(1, 2, 0),),
}


def cut_for(desc: Description, packed: bool) -> Cut | None:
    """Return the rule for arrays that `desc` describes, or None if they need the general way."""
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
