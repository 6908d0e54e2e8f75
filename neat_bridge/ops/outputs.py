"""The rules for `out=`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.interop import numpy_arrays, torch_tensors
from neat_bridge.memory.overlap import overlaps
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.strides import overlaps_itself


def wrap_out(out: Any) -> Placed:
    """Wrap an ndarray or a torch tensor that is to be written in place."""
    if isinstance(out, np.ndarray) and out.dtype.isnative:
        return numpy_arrays.wrap(numpy_arrays.as_array(out, "out"))
    if is_instance(out, "torch", "Tensor") and not torch_tensors.is_lazy(out):
        return torch_tensors.wrap(out)
    raise BridgeTypeError(
        f"out is a {type(out).__name__} that cannot be written in place. Pass a Tensor, an "
        "ndarray in the machine's byte order, or a plain torch tensor."
    )


def checked_out(out: Placed, target: Description, inputs: Iterable[Placed]) -> Placed:
    """Return the memory of `out` under the labels of `target`, if it can receive that result."""
    desc = out.desc
    out.require_writable()
    wanted = (target.shape, target.dtype, target.device)
    if desc.planes or (desc.shape, desc.dtype, desc.device) != wanted:
        raise BridgeValueError(
            f"out is {desc}, but the result is {target}. Pass that shape, dtype and device."
        )
    if (desc.strides, desc.offset) != (target.strides, target.offset):
        if overlaps_itself(desc.shape, desc.strides, desc.dtype.itemsize):
            raise BridgeValueError(
                f"out has the strides {desc.strides}, so its elements share memory. "
                "Pass a real array, not a broadcast or expanded one."
            )
        target = target._replace(strides=desc.strides, offset=desc.offset)
    for source in inputs:
        if overlaps(out, source):
            raise BridgeValueError("out overlaps an input. Pass separate memory.")
    return out.viewed(target)
