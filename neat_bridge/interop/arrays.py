"""Arrays of any other library, by whichever protocol they offer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from neat_bridge._lazy import is_instance, torch
from neat_bridge.errors import BridgeValueError
from neat_bridge.interop import cuda_arrays, dlpack, opencv
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.formats import PixelFormat


def is_gpu_mat(value: Any) -> bool:
    """Tell whether `value` is a `cv2.cuda.GpuMat`."""
    return is_instance(value, "cv2", "cuda_GpuMat")


def wrap(array: Any, layout: Any = None, fmt: Any = None, *, gpu: bool = False) -> Placed | None:
    """Wrap an array where it lies. None if it offers no protocol; with `gpu`, none for a GPU.

    Managed memory is the host's, as in NumPy, unless `gpu` is given.
    """
    if is_gpu_mat(array):
        return cuda_arrays.wrap_gpu_mat(array, layout, fmt)
    exports = dlpack.is_producer(array)
    on_gpu = exports and dlpack.device_code(array)[0] in dlpack.GPUS
    # DLPack has more dtypes, and JAX gives a stream only there. But the producer does the waiting,
    # and knows nothing of a graph capture.
    if (on_gpu and not _capturing()) or (exports and not on_gpu and not gpu):
        return dlpack.wrap(array, layout, fmt)
    if (interface := cuda_arrays.interface_of(array)) is not None:
        return cuda_arrays.wrap(array, interface, layout, fmt)
    return dlpack.wrap(array, layout, fmt) if on_gpu else None


def as_mat(array: Placed, fmt: PixelFormat | None, color_space: str | None = None) -> Placed:
    """Label a dense array on any device as OpenCV would: NV12 in (height * 3 / 2, width), say."""
    bare = array.desc
    if fmt is not None and len(fmt.traits.planes) == 3 and not bare.is_contiguous():
        raise BridgeValueError(
            f"{bare} has no view as {fmt.name}, whose chroma rows lie two to a row. "
            "Make it contiguous, or pass its planes to from_planes."
        )
    form = (bare.dtype.carrier, bare.shape, bare.strides, not bare.read_only)
    desc, _ = opencv.describe_mat(*form, fmt, color_space)
    start = array.span()[0]
    planes = tuple(replace(plane, byte_offset=plane.byte_offset + start) for plane in desc.planes)
    offset = 0 if planes else desc.offset + start
    return array.viewed(
        desc._replace(dtype=bare.dtype, offset=offset, planes=planes, device=bare.device)
    )


def _capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
