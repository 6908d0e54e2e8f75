"""Stacking tensors of one form into a batch."""

from __future__ import annotations

from collections.abc import Sequence

from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeValueError
from neat_bridge.memory.placed import Placed, allocate
from neat_bridge.memory.torch_storage import allocate_shared
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.labels import describe
from neat_bridge.ops.copying import copy_into
from neat_bridge.ops.selection import indexed


def stack(items: Sequence[Placed], operation: str, *, shared: bool) -> Placed:
    """Copy the items into memory that torch can view; on the host, shared memory if asked."""
    first = items[0].desc
    for item in items:
        desc = item.desc
        desc.require_dense(operation)
        form = (desc.dtype, desc.shape, desc.axes, desc.fmt, desc.device)
        if form != (first.dtype, first.shape, first.axes, first.fmt, first.device):
            raise BridgeValueError(
                f"A batch holds both {first} and {desc}. Bring the items to one form first, as "
                "with Preprocess, or give the loader a collate_fn."
            )
    device = first.device if items[0].on_torch_device else CPU
    target = describe(first.dtype, (len(items), *first.shape), device=device)
    kind = ConversionKind.Pack if device == first.device else ConversionKind.Transfer
    with convert(kind, operation, f"{len(items)} x {first}", target):
        in_shared = shared and device == CPU
        result = Placed(allocate_shared(target.nbytes), target) if in_shared else allocate(target)
        for number, item in enumerate(items):
            copy_into(result.viewed(indexed(target, number)), item)
        return result
