"""Transfers: to another device, or into shared or pinned host memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from neat_bridge._lazy import is_instance
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeError, BridgeTypeError
from neat_bridge.memory.devices import is_driven_by_torch, resolve_device
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import TorchBuffer, allocate_on, allocate_shared
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU, Device, DeviceType
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.parsing import as_copy
from neat_bridge.ops.casts import rewrite_step, with_dtype
from neat_bridge.ops.copying import copy_into, pack, pack_step
from neat_bridge.ops.steps import Step, Work, result_of, run


def transfer_steps(
    desc: Description, device: Device, operation: str, work: Work = pack
) -> list[Step]:
    """Decide a copy to `device`. What arrives is packed."""
    steps = []
    # torch would pack strided memory in a temporary of its own; here that pass is on the record.
    by_torch = is_driven_by_torch(desc.device) or is_driven_by_torch(device)
    parts = [*map(desc.of_plane, desc.planes)] or [desc]
    if by_torch and not all(part.is_contiguous() for part in parts):
        steps.append(pack_step(desc, operation))
    desc = result_of(desc, steps)
    target = desc.packed()._replace(device=device)
    return [*steps, Step(ConversionKind.Transfer, operation, desc, target, work)]


def rewrite_and_transfer_steps(
    desc: Description, target: Description, device: Device, operation: str
) -> list[Step]:
    """Decide a rewrite to `target` and a move to `device`, so that the smaller form crosses."""
    if device == desc.device:
        return [rewrite_step(desc, target, operation)]
    if target.nbytes < desc.nbytes or (target.nbytes == desc.nbytes and not desc.is_contiguous()):
        return [rewrite_step(desc, target, operation), *transfer_steps(target, device, operation)]
    steps = transfer_steps(desc, device, operation)
    return [*steps, rewrite_step(steps[-1].target, target._replace(device=device), operation)]


def cast_and_transfer_steps(
    desc: Description, dtype: TensorDType, device: Device, operation: str
) -> list[Step]:
    """Decide whatever it takes to have this dtype on this device; maybe nothing."""
    if dtype is not desc.dtype:
        return rewrite_and_transfer_steps(desc, with_dtype(desc, dtype), device, operation)
    return [] if device == desc.device else transfer_steps(desc, device, operation)


def to(source: Placed, targets: Sequence[Any], dtype: Any, device: Any, copy: Any) -> Placed:
    """Cast, move, or both. Each of `targets` is a dtype or a device."""
    wanted = {"dtype": dtype, "device": device}
    for target in targets:
        name = "device" if _names_a_device(target) else "dtype"
        if wanted[name] is not None:
            raise BridgeTypeError(f"to() was given a second {name}, {target!r}. Give one.")
        wanted[name] = target
    desc, copy = source.desc, as_copy(copy)
    dtype = desc.dtype if wanted["dtype"] is None else TensorDType.parse(wanted["dtype"])
    device = desc.device if wanted["device"] is None else resolve_device(wanted["device"])
    steps = cast_and_transfer_steps(desc, dtype, device, "to")
    return run(source, [pack_step(desc, "to")] if copy and not steps else steps, copy)


def _names_a_device(target: Any) -> bool:
    if isinstance(target, (Device, DeviceType)) or is_instance(target, "torch", "device"):
        return True
    for is_device, parse in ((False, TensorDType.parse), (True, Device.parse)):
        try:
            parse(target)
        except BridgeError:
            continue
        return is_device
    raise BridgeTypeError(
        f"{target!r} is neither a dtype nor a device that a Tensor can have. Pass one such as "
        "'float32' or 'cuda:0'; pixel formats go to to_format(), and layouts to to_layout()."
    )


def to_device(source: Placed, device: Any, operation: str, force: bool = False) -> Placed:
    """Move to `device`. With `force`, copy even if it is there already."""
    device = resolve_device(device)
    stays = device == source.desc.device and not force
    return source if stays else run(source, transfer_steps(source.desc, device, operation))


def is_shared(source: Placed) -> bool:
    """Tell whether the memory is host memory that other processes can map."""
    storage = source.storage
    return source.on_host and isinstance(storage, TorchBuffer) and storage.torch_storage.is_shared()


def share_memory(source: Placed) -> Placed:
    """Copy into shared memory, unless it is there already."""

    def work(source: Placed, target: Description) -> Placed:
        return copy_into(Placed(allocate_shared(target.nbytes), target), source)

    steps = [] if is_shared(source) else transfer_steps(source.desc, CPU, "share_memory", work)
    return run(source, steps)


def pin(source: Placed, target: Description) -> Placed:
    """The work of a copy into page-locked host memory."""
    return copy_into(Placed(allocate_on("cpu", target.nbytes, CPU, pinned=True), target), source)


def pin_memory(source: Placed) -> Placed:
    """Copy into page-locked memory, unless it is there already."""
    storage = source.storage
    if source.on_host and isinstance(storage, TorchBuffer) and storage.holder.is_pinned():
        return source
    return run(source, transfer_steps(source.desc, CPU, "pin_memory", pin))
