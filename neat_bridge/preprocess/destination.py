"""Check `out=`, quickly when it is what it nearly always is: contiguous memory on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance, torch
from neat_bridge.errors import BridgeValueError
from neat_bridge.interop import numpy_arrays, torch_tensors
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import TorchBuffer
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import DeviceType
from neat_bridge.ops.outputs import checked_out, wrap_out
from neat_bridge.preprocess.sources.frame import Frame
from neat_bridge.tensor import Tensor

_HOST = DeviceType.CPU


def destination(out: Any, target: Description, frames: Sequence[Frame]) -> tuple[Placed, Any]:
    """Return the memory of `out` under the labels of `target`, and its ndarray if at hand."""
    array: Any
    if type(out) is np.ndarray:
        if _plainly_fits(out, target, frames):
            return numpy_arrays.place(out, target, True), out
    elif isinstance(out, Tensor):
        placed = out._placed
        desc = placed.desc
        if placed.on_host and not (desc.planes or desc.read_only or placed.storage.map_fn):
            array = placed.array(write=True)
            if desc.dtype is target.dtype and _plainly_fits(array, target, frames):
                return placed.viewed(_moved(target, desc.offset)), array
    elif is_instance(out, "torch", "Tensor"):
        array = torch_tensors.host_array(out)
        if array is not None and _plainly_fits(array, target, frames):
            desc = _moved(target, out.storage_offset() * array.itemsize)
            return Placed(TorchBuffer(out, target.device), desc), array
    placed = out._placed if isinstance(out, Tensor) else wrap_out(out)
    given = (frame.memory for frame in frames if frame.memory is not None)
    inputs = [each if isinstance(each, Placed) else numpy_arrays.wrap(each) for each in given]
    result = checked_out(placed, target, inputs)
    if target.semantic.tess and not result.desc.is_contiguous():
        raise BridgeValueError(f"out is {placed.desc}, and tiles have no gaps. Pass a packed one.")
    return result, None


def mark_written(out: Any) -> None:
    """Tell autograd that a torch `out` has changed, as torch's own in-place operations do.

    A backward pass that still needs the earlier frame then raises, instead of using this one.
    """
    if type(out) is not np.ndarray and is_instance(out, "torch", "Tensor"):
        torch.autograd.graph.increment_version(out)


def _moved(desc: Description, offset: int) -> Description:
    return desc._replace(offset=offset) if offset else desc


def _plainly_fits(out: np.ndarray[Any, Any], target: Description, frames: Sequence[Frame]) -> bool:
    """Tell whether `checked_out` would surely pass. It has the last word on everything else."""
    dtype = target.dtype
    if (out.shape, out.strides, out.dtype) != (target.shape, target.strides, dtype.carrier):
        return False
    if not (out.flags.writeable and dtype.in_numpy and target.device.type is _HOST):
        return False
    for frame in frames:
        if frame.image is None:
            return False
        for plane in frame.image.planes:
            if np.may_share_memory(out, plane):
                return False
    return True
