"""`Placed`: a storage with its description, the one value that the layers under `Tensor` pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from neat_bridge._lazy import torch
from neat_bridge.errors import BridgeValueError, ReadOnlyError
from neat_bridge.memory.devices import allocate_storage
from neat_bridge.memory.host import OwnedBuffer
from neat_bridge.memory.mapping import MapMode
from neat_bridge.memory.owner import Array, force_writable
from neat_bridge.memory.storage import TensorBuffer
from neat_bridge.memory.torch_storage import TorchBuffer, allocate_on
from neat_bridge.metadata.description import Description, Plane
from neat_bridge.metadata.device import CPU, DeviceType
from neat_bridge.metadata.strides import extent

_HOST, _CUDA = DeviceType.CPU, DeviceType.CUDA


class Placed:
    """A storage and a description that lies within it. Never changed once made.

    Nothing here goes through the gate: these are the hands of the operations that do.
    """

    __slots__ = ("desc", "storage")

    def __init__(self, storage: TensorBuffer, desc: Description) -> None:
        self.storage = storage
        self.desc = desc

    def viewed(self, desc: Description) -> Placed:
        """Return the same storage under another description."""
        return Placed(self.storage, desc)

    def plane(self, plane: Plane) -> Placed:
        """Return one plane of a composite as a dense tensor."""
        storage, start, _ = self.storage._locate(plane.segment)
        return Placed(storage, self.desc.of_plane(plane, start))

    def parts(self) -> list[Placed]:
        """Return the planes of a composite, or a dense tensor alone."""
        return [self.plane(plane) for plane in self.desc.planes] or [self]

    @property
    def on_host(self) -> bool:
        """Whether the memory is the CPU's."""
        return self.desc.device.type is _HOST

    @property
    def on_torch_device(self) -> bool:
        """Whether work on it goes through torch. All other memory is reached as NumPy arrays."""
        desc, storage = self.desc, self.storage
        if desc.device.type is _HOST:
            return False
        if desc.planes:
            storage = storage._locate(desc.planes[0].segment)[0]
        return isinstance(storage, TorchBuffer)

    def span(self) -> tuple[int, int]:
        """Return the first byte of a dense tensor in its storage, and the one after the last."""
        low, high = extent(self.desc.shape, self.desc.strides, self.desc.dtype.itemsize)
        return self.desc.offset + low, self.desc.offset + high

    def has_plain_strides(self) -> bool:
        """Tell whether torch can view it: aligned, with whole, non-negative element strides."""
        desc = self.desc
        itemsize = desc.dtype.itemsize
        for stride in desc.strides:
            if stride < 0 or stride % itemsize:
                return False
        return itemsize == 1 or not (desc.offset + self.storage._misalignment(itemsize)) % itemsize

    def array(self, *, write: bool = False) -> Array:
        """Return a dense tensor as an array of its carrier dtype, which keeps it mapped.

        The array may be shared: hand users a `.view()` of it.
        """
        desc = self.desc
        if write and desc.read_only:
            self.require_writable()
        array = self.storage._ready_array(desc)
        if array is None:
            memory = self.storage._access(MapMode.ReadWrite if write else MapMode.Read)
            array = np.ndarray(desc.shape, desc.dtype.carrier, memory, desc.offset, desc.strides)
        return array

    def mapped(self, mode: MapMode) -> Placed:
        """Return the tensor as plain host memory, through one mapping of its storage."""
        if mode is not MapMode.Read:
            self.require_writable()
        storage = self.storage
        memory = storage._access(mode)
        host = TensorBuffer(storage.kind, data=memory, sima_segments=storage.sima_segments)
        return Placed(host, self.desc._replace(device=CPU, read_only=mode is MapMode.Read))

    def tensor(self, *, write: bool = False) -> Any:
        """Return a dense tensor with plain strides as a torch view.

        torch has no read-only tensors: without `write`, the caller must only read. On a GPU the
        view is good for work on the current stream; for another stream, ask again there.
        """
        if write and self.desc.read_only:
            self.require_writable()
        if isinstance(self.storage, TorchBuffer):
            return self.storage.tensor(self.desc, write)
        array = self.array(write=write)
        view = torch.from_numpy(array if write else force_writable(array))
        return view if self.desc.dtype.in_numpy else view.view(self.desc.dtype.torch)

    def address(self, *, write: bool = False) -> int:
        """Return where a dense tensor on a torch device starts, for work on the current stream."""
        if write and self.desc.read_only:
            self.require_writable()
        assert isinstance(self.storage, TorchBuffer)
        start: int = self.storage.use(write).data_ptr()
        return start + self.desc.offset

    def require_writable(self) -> None:
        """Raise if the tensor is read-only."""
        if self.desc.read_only:
            raise ReadOnlyError(
                f"{self.desc} cannot be written. Work on a clone(), or call assume_writable() if "
                "you know that the memory can be."
            )

    def check(self) -> Placed:
        """Return `self` if the description reaches no byte outside the storage."""
        desc = self.desc
        if self.storage.read_only and not desc.read_only:
            raise ReadOnlyError(f"{self.storage!r} is read-only. Pass read_only=True.")
        whole = (desc.shape, desc.strides, desc.offset, "")
        pieces = [(p.shape, p.strides_bytes, p.byte_offset, p.segment) for p in desc.planes]
        for shape, strides, offset, segment in pieces or [whole]:
            low, high = extent(shape, strides, desc.dtype.itemsize)
            size = self.storage._locate(segment)[2]
            if offset + low < 0 or offset + high > size:
                raise BridgeValueError(
                    f"The shape {shape} with strides {strides} at offset {offset} reaches bytes "
                    f"{offset + low:,} to {offset + high:,}, but there are only {size:,}. "
                    "Describe what the storage holds."
                )
        return self


def allocate(desc: Description) -> Placed:
    """Allocate, without initialising, the memory of a packed description."""
    if desc.device.type is _CUDA:
        return Placed(allocate_on(desc.device.id, desc, desc.device), desc)
    storage = allocate_storage(desc.nbytes, desc.device)
    if storage.device.emulated != desc.device.emulated:
        desc = desc._replace(device=storage.device)
    return Placed(storage, desc)


def allocate_view(desc: Description, nbytes: int) -> tuple[Placed, Any]:
    """Allocate as `allocate` does, and also give the ndarray or torch tensor to write through.

    `desc` is dense, and `nbytes` is its size. On a GPU the view is for this call alone: it must be
    neither handed on nor reshaped in place.
    """
    device = desc.device
    if device.type is _HOST:
        host = OwnedBuffer(nbytes)
        array = np.ndarray(desc.shape, desc.dtype.carrier, host._bytes)
        host._view = desc, array
        return Placed(host, desc), array
    if device.type is _CUDA:
        storage = allocate_on(device.id, desc, device)
        return Placed(storage, desc), storage._alias
    result = allocate(desc)
    return result, result.tensor(write=True) if result.on_torch_device else result.array(write=True)


def allocate_pinned(desc: Description) -> Placed:
    """Allocate page-locked host memory. torch reuses it only once every copy from it has run."""
    return Placed(allocate_on("cpu", desc, CPU, pinned=True), desc)
