"""The CUDA array interface, and OpenCV's GpuMat, which says the same in its own way."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from neat_bridge._lazy import cv2
from neat_bridge.errors import BridgeTypeError, ExchangeError
from neat_bridge.interop import pointers
from neat_bridge.memory import streams
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import TorchBuffer
from neat_bridge.metadata.dtype import TensorDType

_DEPTHS = {
    "CV_8U": "uint8",
    "CV_8S": "int8",
    "CV_16U": "uint16",
    "CV_16S": "int16",
    "CV_32S": "int32",
    "CV_32F": "float32",
    "CV_64F": "float64",
    "CV_16F": "float16",
    "CV_16BF": "bfloat16",
    "CV_Bool": "bool",
    "CV_64U": "uint64",
    "CV_64S": "int64",
    "CV_32U": "uint32",
}


def interface_of(array: Any) -> Any:
    """Return an object's `__cuda_array_interface__`, or None if it has none."""
    try:
        return getattr(array, "__cuda_array_interface__", None)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ExchangeError(
            f"A {type(array).__name__} does not give its __cuda_array_interface__ ({error}). "
            "Pass a dense array that is on one GPU."
        ) from error


def wrap(array: Any, interface: Any, layout: Any = None, fmt: Any = None) -> Placed:
    """Wrap what `interface` describes. The current stream waits for the one that it names."""
    try:
        address, read_only = interface["data"]
        shape = tuple(map(operator.index, interface["shape"]))
        strides, stream = interface.get("strides"), interface.get("stream")
        strides = None if strides is None else tuple(map(operator.index, strides))
        form = (_dtype_of(interface["typestr"]), shape, strides, bool(read_only))
        address, masked = operator.index(address or 0), interface.get("mask") is not None
    except BridgeTypeError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ExchangeError(
            f"The __cuda_array_interface__ of a {type(array).__name__} is {interface!r}. It must "
            "be a dict with shape, typestr and data=(address, read_only)."
        ) from error
    if masked:
        raise ExchangeError(f"The mask of this {type(array).__name__} would be lost. Fill it in.")
    written_on = None if stream is None else streams.from_protocol(stream)
    placed = pointers.on_gpu(address, form, array, layout, fmt)
    if written_on is not None:
        # Now, since nothing says that the producer's stream will still exist later.
        device = placed.desc.device.id
        streams.wait(device, streams.current(device), written_on)
    return placed


@functools.lru_cache(maxsize=64)
def _dtype_of(typestr: str) -> TensorDType:
    dtype = np.dtype(typestr)
    if not dtype.isnative:
        raise BridgeTypeError(f"The typestr is {typestr!r}. Swap its bytes in its own library.")
    return TensorDType.parse(dtype)


def wrap_gpu_mat(mat: Any, layout: Any = None, fmt: Any = None) -> Placed:
    """Wrap a `cv2.cuda.GpuMat`, shaped as its `download()` is, and written on the default stream.

    Its own DLPack is only in recent versions, and takes neither a second GPU nor a 64-bit stream.
    """
    if mat.empty():
        raise ExchangeError("This GpuMat is empty. Check the upload or the read that made it.")
    (width, height), channels, itemsize = mat.size(), mat.channels(), mat.elemSize1()
    rank = 2 if channels == 1 else 3
    shape, strides = (height, width, channels), (mat.step, channels * itemsize, itemsize)
    form = (_depths()[mat.depth()], shape[:rank], strides[:rank], False)
    # A header of our own keeps the memory when the caller's is released, or given another size.
    keep = (mat, mat.rowRange(0, height))
    return pointers.on_gpu(mat.cudaPtr(), form, keep, layout, fmt, written_on=streams.DEFAULT)


@functools.cache
def _depths() -> dict[int, TensorDType]:
    known = (name for name in _DEPTHS if hasattr(cv2, name))
    return {getattr(cv2, name): TensorDType.parse(_DEPTHS[name]) for name in known}


def unwrap(source: Placed) -> dict[str, Any]:
    """Return the interface of a dense tensor on a GPU, which is ready on the current stream."""
    desc, storage = source.desc, source.storage
    assert isinstance(storage, TorchBuffer)
    address = source.address(write=not desc.read_only)
    # The consumer does not say which stream it reads on. CuPy's can be looked up.
    stream = storage.share(streams.cupy_current(storage.torch_storage.device.index), wait=False)
    return {
        "version": 3,
        "typestr": desc.dtype.carrier.str,
        "shape": desc.shape,
        "strides": None if desc.is_contiguous() else desc.strides,
        "data": (0 if 0 in desc.shape else address, desc.read_only),
        "stream": streams.to_protocol(stream),
    }
