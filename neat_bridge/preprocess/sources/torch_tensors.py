"""Read bare torch tensors."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from neat_bridge.interop import torch_tensors
from neat_bridge.memory import streams
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.torch_memory import missing_bytes
from neat_bridge.ops import imports
from neat_bridge.pixels.specs import Image
from neat_bridge.preprocess.sources import numpy_arrays
from neat_bridge.preprocess.sources.frame import OPERATION, Frame, Load, declared
from neat_bridge.preprocess.sources.tensors import describe_bare


def describe(tensor: Any, fmt: PixelFormat | None) -> Frame:
    """Describe a tensor whose channels are first or last."""
    fmt = fmt or declared(fmt, "torch tensor", "from_torch(x, fmt='rgb')")
    if is_plain_on_gpu(tensor):
        return _describe_on_gpu(tensor, fmt)
    array = torch_tensors.host_array(tensor)
    # A shape that fits both CHW and HWC needs a layout, which the slower way asks for.
    if array is not None and (array.ndim != 3 or array.shape[0] != array.shape[2]):
        return numpy_arrays.describe(array, fmt)
    found = describe_bare(torch_tensors.wrap(tensor), fmt)
    if not torch_tensors.is_lazy(tensor):
        return found
    load = Load("torch.Tensor", partial(imports.from_torch, tensor, None, fmt, None, OPERATION))
    return Frame(found.form, found.desc, None, None, load)


def is_plain_on_gpu(tensor: Any) -> bool:
    """Tell whether a kernel can read this tensor as it lies, in memory that torch allocated."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or not tensor.is_cuda or tensor.requires_grad:
        return False
    try:
        odd = torch.jit.is_tracing() or tensor.is_neg() or missing_bytes(tensor)
        return not odd and tensor.untyped_storage().resizable()
    except RuntimeError:
        return False


def _describe_on_gpu(tensor: Any, fmt: PixelFormat) -> Frame:
    """Take the first tensor of each form the general way, and cut the next ones as that was.

    On a GPU, wrapping a frame would take longer than its kernel does.
    """
    device = tensor.get_device()
    known = _known(tensor.dtype, tensor.shape, tensor.stride(), device, fmt)
    if not known:
        first = describe_bare(torch_tensors.wrap(tensor), fmt)
        start = tensor.storage_offset()
        cuts = [(p.shape, p.stride(), p.storage_offset() - start) for p in first.read().planes]
        whole = cuts == [(tensor.shape, tensor.stride(), 0)]
        known[:] = first.form, first.desc, None if whole else cuts
    form, desc, cuts = known
    stream = streams.current(device)
    streams.StreamOrder(device, stream).hold(tensor, stream)
    if cuts is None:
        return Frame(form, desc, tensor, Image(fmt, (tensor,)))
    start = tensor.storage_offset()
    planes = [tensor.as_strided(shape, strides, start + at) for shape, strides, at in cuts]
    return Frame(form, desc, tensor, Image(fmt, tuple(planes)))


@cached_within_limits(256)
def _known(*form: Any) -> list[Any]:
    return []
