"""OpenCV's conventions: what a Mat means, and which memory it takes without a silent copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from neat_bridge._lazy import cv2
from neat_bridge.errors import BridgeValueError, ExchangeError
from neat_bridge.interop.numpy_arrays import describe_array
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description, Plane
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat, PlaneRole
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.layout import H, TensorLayout, W
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.semantic import NO_MEANING
from neat_bridge.metadata.strides import Ints, is_packed, packed_strides

_BY_CHANNELS = {1: PixelFormat.GRAY8, 3: PixelFormat.BGR, 4: PixelFormat.BGRA}
# The types that OpenCV 4 and 5 both keep as they are. Both narrow 64-bit integers.
_DEPTHS = ("uint8", "int8", "uint16", "int16", "int32", "float16", "float32", "float64")


@cached_within_limits(256)
def describe_mat(
    dtype: np.dtype[Any],
    shape: Ints,
    strides: Ints,
    writable: bool,
    fmt: PixelFormat | None = None,
    color_space: str | None = None,
) -> tuple[Description, bool]:
    """Describe a Mat, as `describe_array` does an array. It must pass `has_view`."""
    if len(shape) not in (2, 3):
        raise BridgeValueError(
            f"A Mat has the shape (height, width) or (height, width, channels), not {shape}. "
            "Use from_numpy for other arrays."
        )
    if fmt is not None and fmt.traits.planes:
        rows, _ = describe_array(dtype, shape, strides, writable)
        return _split_planes(rows, fmt, color_space), False
    layout = TensorLayout.HW if len(shape) == 2 else TensorLayout.HWC
    fmt = fmt or _BY_CHANNELS.get(shape[2] if len(shape) == 3 else 1)
    return describe_array(dtype, shape, strides, writable, layout, fmt, color_space)


def has_view(mat: Array, fmt: PixelFormat | None) -> bool:
    """Tell whether a Mat can be described as it lies.

    I420 puts two chroma rows in each row of the Mat, so padding makes their spacing uneven.
    """
    three_planes = fmt is not None and len(fmt.traits.planes) == 3
    return mat.dtype.isnative and (mat.flags.c_contiguous or not three_planes)


def _split_planes(rows: Description, fmt: PixelFormat, color_space: str | None) -> Description:
    if fmt.traits.subsampling != (2, 2):
        raise BridgeValueError(f"OpenCV has no single-Mat form of {fmt.name}. Use from_planes.")
    if rows.shape[2:] not in ((), (1,)) or rows.shape[0] % 3 or rows.shape[1] % 2:
        raise BridgeValueError(
            f"A {fmt.name} Mat has the shape (height * 3 / 2, width) with even sides, not "
            f"{rows.shape}. Use from_planes for odd sizes."
        )
    height, width = rows.shape[0] // 3 * 2, rows.shape[1]
    pitch, step = rows.strides[:2]
    planes = [Plane(PlaneRole.Y, (height, width), (pitch, step), rows.offset)]
    chroma, half = rows.offset + height * pitch, (height // 2, width // 2)
    if PlaneRole.UV in fmt.traits.planes:
        planes.append(Plane(PlaneRole.UV, (*half, 2), (pitch, 2 * step, step), chroma))
    else:
        size = half[0] * half[1] * rows.dtype.itemsize
        planes += [
            Plane(PlaneRole.U, half, (), chroma),
            Plane(PlaneRole.V, half, (), chroma + size),
        ]
    labels: dict[str, Any] = {"fmt": fmt, "color_space": color_space}
    return describe(rows.dtype, (height, width), planes=planes, read_only=rows.read_only, **labels)


def probe_umat(umat: Any) -> tuple[np.dtype[Any], Ints]:
    """Return a UMat's dtype and shape, which Python can learn only from a row and a column."""
    try:
        row, column = cv2.UMat(umat, (0, 1), ()).get(), cv2.UMat(umat, (), (0, 1)).get()
    except (cv2.error, SystemError):  # The constructor wraps its cv2.error in a SystemError.
        row = column = None
    if row is None or column is None:
        raise BridgeValueError("This UMat is empty, or is not 2-D. Check the call that made it.")
    return row.dtype, (column.shape[0], *row.shape[1:])


def check_mat(desc: Description) -> None:
    """Raise unless OpenCV can hold this HW, HWC or planar tensor with every value unchanged."""
    if desc.dtype.label not in _DEPTHS:
        nearest = TensorDType.Int32 if desc.dtype.is_integer else TensorDType.Float32
        nearest = TensorDType.UInt8 if desc.dtype is TensorDType.Bool else nearest
        raise ExchangeError(
            f"OpenCV would change or reject {desc.dtype.label} values. "
            f"Call to({nearest.label!r}) first, if they fit."
        )
    channels = desc.shape[2] if len(desc.shape) == 3 else 1
    if channels > 128 and channels > (most := 512 if cv2.__version__.startswith("4.") else 128):
        raise ExchangeError(
            f"{desc} has {channels} channels, and this OpenCV takes {most}. Slice the channels."
        )
    if desc.planes and (desc.fmt.traits.subsampling != (2, 2) or any(n % 2 for n in desc.shape)):
        raise ExchangeError(
            f"OpenCV's planar Mat is 4:2:0 with even sides, which {desc} is not. "
            "Ask for 'bgr', or crop to even sides and ask for 'nv12'."
        )


def mat_view(source: Placed) -> Placed | None:
    """Return an HW, HWC or planar tensor laid out as a Mat, or None if only a copy could be."""
    if source.desc.planes:
        joined = _join_planes(source)
        return None if joined is None else mat_view(joined)
    desc = source.desc
    itemsize = desc.dtype.itemsize
    tight = packed_strides(desc.shape, itemsize)
    pitch = desc.strides[0] if desc.shape[0] > 1 else tight[0]
    if not is_packed(desc.shape[1:], desc.strides[1:], itemsize) or pitch < tight[0]:
        return None
    # OpenCV reads the strides of axes of length 1 too, so they are made tight.
    strides = (pitch, *tight[1:])
    view = source if strides == desc.strides else source.viewed(desc._replace(strides=strides))
    return view if view.has_plain_strides() else None


def _join_planes(source: Placed) -> Placed | None:
    luma, *chroma = source.parts()
    (height, width), (pitch, step) = luma.desc.shape, luma.desc.strides
    if any(plane.storage is not luma.storage for plane in chroma):
        return None
    if len(chroma) == 2:
        adjacent = source.desc.is_contiguous()
    else:
        uv = chroma[0].desc
        spacing = zip(uv.shape, uv.strides, (pitch, 2 * step, step), strict=True)
        adjacent = uv.offset == luma.desc.offset + height * pitch and all(
            length == 1 or stride == wanted for length, stride, wanted in spacing
        )
    rows = luma.desc._replace(shape=(height // 2 * 3, width), axes=(H, W), semantic=NO_MEANING)
    return luma.viewed(rows) if adjacent else None
