"""Packing: the same values, in new memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from neat_bridge._lazy import torch
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.memory.placed import Placed, allocate
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.strides import blocks, extent
from neat_bridge.ops.selection import indexed
from neat_bridge.ops.steps import Step, run
from neat_bridge.pixels import backends

# Elements in a block that is worked on through temporaries: small enough to stay in cache.
BLOCK = 1 << 16


def readable_tensor(source: Placed) -> Any:
    """Return the values of a dense tensor in torch: a view, or a temporary if torch has none."""
    if source.has_plain_strides():
        return source.tensor()
    desc = source.desc
    if not source.on_torch_device:
        return torch.from_numpy(np.array(source.array(), order="C")).view(desc.dtype.torch)
    # As bytes, with every stride made positive, any memory is a torch view.
    itemsize = desc.dtype.itemsize
    as_bytes = Description(
        TensorDType.UInt8,
        (*desc.shape, itemsize),
        (*map(abs, desc.strides), 1),
        desc.offset + extent(desc.shape, desc.strides, itemsize)[0],
        device=desc.device,
    )
    backwards = [axis for axis, stride in enumerate(desc.strides) if stride < 0]
    values = source.viewed(as_bytes).tensor().flip(backwards).contiguous()
    return values.view(-1).view(desc.dtype.torch).view(desc.shape)


def pieces(source: Placed) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """Yield a dense tensor's values as torch tensors, each with its index, a block at a time."""
    if source.on_torch_device:
        yield (), readable_tensor(source)
        return
    whole = source.tensor() if source.has_plain_strides() else None
    for index in blocks(source.desc.shape, BLOCK):
        if whole is None:
            yield index, readable_tensor(source.viewed(indexed(source.desc, index)))
        else:
            yield index, whole[index]


def copy_into(result: Placed, source: Placed) -> Placed:
    """Copy the values of `source` to `result`, which has the same shape, dtype and planes."""
    for target, part in zip(result.parts(), source.parts(), strict=True):
        if target.on_torch_device or part.on_torch_device:
            target.tensor(write=True).copy_(readable_tensor(part))
        else:
            backends.copy(target.array(write=True), part.array())
    return result


def pack(source: Placed, target: Description) -> Placed:
    """The work of a Pack or a Transfer: allocate `target`, and fill it."""
    return copy_into(allocate(target), source)


def pack_step(desc: Description, operation: str) -> Step:
    """Decide a copy into tight row-major order."""
    return Step(ConversionKind.Pack, operation, desc, desc.packed(), pack)


def clone(source: Placed, operation: str = "clone") -> Placed:
    """Copy into tight row-major order."""
    return run(source, [pack_step(source.desc, operation)])


def contiguous(source: Placed) -> Placed:
    """Copy into tight row-major order, unless it is in that order already."""
    return source if source.desc.is_contiguous() else clone(source, "contiguous")
