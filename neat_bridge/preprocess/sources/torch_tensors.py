"""Read bare torch tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

from neat_bridge.interop import torch_tensors
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.ops import imports
from neat_bridge.preprocess.sources import numpy_arrays
from neat_bridge.preprocess.sources.frame import OPERATION, Frame, Load, declared
from neat_bridge.preprocess.sources.tensors import describe_bare


def describe(tensor: Any, fmt: PixelFormat | None) -> Frame:
    """Describe a tensor whose channels are first or last."""
    fmt = declared(fmt, "torch tensor", "from_torch(x, fmt='rgb')")
    array = torch_tensors.host_array(tensor)
    # A shape that fits both CHW and HWC needs a layout, which the slower way asks for.
    if array is not None and (array.ndim != 3 or array.shape[0] != array.shape[2]):
        return numpy_arrays.describe(array, fmt)
    found = describe_bare(torch_tensors.wrap(tensor), fmt)
    if not torch_tensors.is_lazy(tensor):
        return found
    load = Load("torch.Tensor", partial(imports.from_torch, tensor, None, fmt, None, OPERATION))
    return Frame(found.form, found.desc, None, None, load)
