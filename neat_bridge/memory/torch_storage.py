"""Storage that torch owns, on any of its devices."""

from __future__ import annotations

from typing import Any

from neat_bridge._lazy import torch
from neat_bridge.errors import DeviceError, OutOfMemoryError
from neat_bridge.memory.mapping import MapMode
from neat_bridge.memory.owner import Array
from neat_bridge.memory.storage import StorageKind, TensorBuffer
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU, Device
from neat_bridge.metadata.dtype import TensorDType


class TorchBuffer(TensorBuffer):
    """The whole storage of a torch tensor.

    `resize_`, `share_memory_` and even `Queue.put` move that storage, so its address is read anew
    at each use. `set_` gives the tensor another storage, so this one is held apart from it.
    """

    def __init__(
        self, tensor: Any, device: Device, *, read_only: bool = False, owned: bool = False
    ) -> None:
        self._holder, self._device, self._read_only = tensor, device, read_only
        self.torch_storage = tensor.untyped_storage()
        self._size = self.torch_storage.nbytes()
        if device is not CPU and device != CPU:
            self._kind = StorageKind.DeviceHandle
        elif owned:
            self._kind = StorageKind.CpuOwned

    @property
    def data(self) -> int:
        return int(self._whole().data_ptr())

    def _whole(self) -> Any:
        if self.torch_storage.nbytes() < self._size:
            raise DeviceError(
                f"The torch storage behind this tensor shrank from {self._size:,} to "
                f"{self.torch_storage.nbytes():,} bytes. Wrap the torch tensor again."
            )
        return self.torch_storage

    def tensor(self, desc: Description) -> Any:
        """Return a torch view. Offset and strides must be whole elements, and not negative."""
        itemsize = desc.dtype.itemsize
        view = torch.empty(0, dtype=desc.dtype.torch, device=self.torch_storage.device)
        strides = [stride // itemsize for stride in desc.strides]
        return view.set_(self._whole(), desc.offset // itemsize, desc.shape, strides)

    def _host_bytes(self, mode: MapMode) -> Array:
        if self.torch_storage.device.type != "cpu":
            raise DeviceError(f"The host cannot map memory on {self._device}. Call cpu() first.")
        # numpy() also marks the storage as not resizable, which protects the array.
        array: Array = self.tensor(Description(TensorDType.UInt8, (self._size,), (1,))).numpy()
        return array

    def _as_writable(self) -> TensorBuffer:
        return TorchBuffer(_bytes_in(self.torch_storage), self._device) if self._read_only else self


def _bytes_in(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def allocate_on(torch_device: Any, size: int, device: Device, pinned: bool = False) -> TorchBuffer:
    """Allocate on a torch device, to serve as the memory of `device`."""
    try:
        block = torch.empty(size, dtype=torch.uint8, device=torch_device, pin_memory=pinned)
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"{device} refused {size:,} bytes. Free some of its memory."
        ) from error
    except (AssertionError, ImportError, RuntimeError) as error:
        wanted = "pinned memory" if pinned else f"memory on {torch_device}"
        reason = str(error).partition("\n")[0]
        raise DeviceError(
            f"torch cannot allocate {wanted} here ({reason}). Use a device that this machine has."
        ) from error
    return TorchBuffer(block, device, owned=True)


def allocate_shared(size: int) -> TorchBuffer:
    """Allocate host memory that other processes can map."""
    try:
        # The public share_memory_() would allocate twice and copy; default_collate does this too.
        storage = torch.UntypedStorage._new_shared(max(size, 1))
    except RuntimeError as error:
        raise OutOfMemoryError(
            f"The system refused {size:,} bytes of shared memory. Free some, or enlarge /dev/shm."
        ) from error
    return from_torch_storage(storage)


def from_torch_storage(storage: Any) -> TorchBuffer:
    """Wrap a torch storage in host memory."""
    return TorchBuffer(_bytes_in(storage), CPU, owned=True)
