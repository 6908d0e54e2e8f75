"""Device back ends: the one place that knows how each device's memory is allocated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

from neat_bridge._lazy import is_instance, torch
from neat_bridge.errors import BridgeTypeError, BridgeValueError, DeviceError
from neat_bridge.memory.host import OwnedBuffer, aligned_bytes
from neat_bridge.memory.mapping import Mapping
from neat_bridge.memory.storage import StorageKind, TensorBuffer
from neat_bridge.memory.torch_storage import allocate_on
from neat_bridge.metadata.device import SIMA_TYPES, Device, DeviceType


@runtime_checkable
class DeviceBackend(Protocol):
    """What `bind_device` needs of a back end.

    One that only imitates a device also sets `emulated = True`, and its tensors then say so.
    """

    def allocate(self, size_bytes: int, device: Device) -> TensorBuffer:
        """Return writable storage of at least this size on `device`, with a `map_fn`."""


class HostEmulation:
    """Host memory that behaves as a device's: it has no address, and only `map` reaches it."""

    emulated = True

    def allocate(self, size_bytes: int, device: Device) -> TensorBuffer:
        """Allocate apart from every other tensor."""
        memory = aligned_bytes(size_bytes)
        return TensorBuffer(
            StorageKind.DeviceHandle, device, size_bytes, map_fn=lambda mode: Mapping(memory)
        )


@dataclass(frozen=True)
class TorchBackend:
    """A torch device, in its own right or in the place of another device."""

    name: str

    def allocate(self, size_bytes: int, device: Device) -> TensorBuffer:
        """Allocate through torch."""
        return allocate_on(self.name, size_bytes, device)


_bound: dict[DeviceType, DeviceBackend] = dict.fromkeys(SIMA_TYPES, HostEmulation())


def bind_device(device_type: DeviceType | str, target: Any) -> DeviceBackend:
    """Choose what serves a SiMa device from now on. Existing tensors keep their memory.

    Args:
        device_type: "sima_cvu", "sima_mla" or "sima_apu".
        target: A torch device or its name, a `DeviceBackend`, or None for the host emulation.

    Returns:
        The earlier back end, which can be bound again.
    """
    kind = DeviceType.parse(device_type)
    if kind not in SIMA_TYPES:
        names = ", ".join(repr(sima.label) for sima in SIMA_TYPES)
        raise BridgeValueError(f"{kind.label!r} cannot be bound. Bind one of {names}.")
    backend: DeviceBackend
    if target is None:
        backend = HostEmulation()
    elif isinstance(target, (str, Device)) or is_instance(target, "torch", "device"):
        backend = TorchBackend(resolve_device(target).name)
        backend.allocate(0, Device(kind))
    elif isinstance(target, DeviceBackend) and not isinstance(target, type):
        backend = target
    else:
        raise BridgeTypeError(
            f"The target is {target!r}. Pass a torch device, an object with "
            "allocate(size_bytes, device), or None."
        )
    earlier, _bound[kind] = _bound[kind], backend
    return earlier


def resolve_device(value: Any) -> Device:
    """Parse a device as it stands now: whether it is emulated, and which GPU "cuda" means."""
    device = Device.parse(value)
    unnumbered = not isinstance(value, Device) and ":" not in str(value)
    if device.type is DeviceType.CUDA and unnumbered and torch.cuda.is_initialized():
        return Device(device.type, torch.cuda.current_device())
    emulated = bool(getattr(_bound.get(device.type), "emulated", False))
    return device if emulated == device.emulated else replace(device, emulated=emulated)


def is_driven_by_torch(device: Device) -> bool:
    """Tell whether work on new tensors of this device goes through torch operations."""
    if device.type in SIMA_TYPES:
        return isinstance(_bound[device.type], TorchBackend)
    return device.type not in (DeviceType.CPU, DeviceType.UNKNOWN)


def allocate_storage(size: int, device: Device) -> TensorBuffer:
    """Allocate `size` bytes, not initialised, on `device`."""
    if device.type is DeviceType.CPU:
        return OwnedBuffer(size)
    if device.type is DeviceType.UNKNOWN:
        raise DeviceError("Nothing can be allocated on an unknown device. Call cpu() first.")
    backend = _bound.get(device.type) or TorchBackend(device.name)
    storage = backend.allocate(size, resolve_device(device))
    fits = isinstance(storage, TensorBuffer) and storage.size_bytes >= size
    if not fits or storage.device != device or storage.read_only:
        raise DeviceError(
            f"{backend!r} returned {storage!r}. Its allocate() must return a writable "
            f"TensorBuffer of at least {size:,} bytes on {device}."
        )
    return storage
