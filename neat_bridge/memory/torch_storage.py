"""Storage that is reached through torch, on any of its devices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from neat_bridge._lazy import private, torch
from neat_bridge._shortages import OutOfDescriptorsError, shortage
from neat_bridge.errors import BridgeError, DeviceError, ExchangeError, OutOfMemoryError
from neat_bridge.memory import streams
from neat_bridge.memory.mapping import MapMode
from neat_bridge.memory.owner import Array
from neat_bridge.memory.storage import StorageKind, TensorBuffer
from neat_bridge.memory.streams import Lease, StreamOrder
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU, Device, DeviceType
from neat_bridge.metadata.dtype import TensorDType

_HOST, _HANDLE = DeviceType.CPU, StorageKind.DeviceHandle


class TorchBuffer(TensorBuffer):
    """The whole storage of a torch tensor.

    `resize_`, `share_memory_` and even `Queue.put` move that storage, so its address is read anew
    at each use. `set_` gives the tensor another storage, so this one is held apart from it.

    On a GPU, each way to the memory first puts torch's current stream in order with earlier work.

    Args:
        tensor: Any tensor on the storage.
        device: The device that it serves as.
        read_only: Refuse writes.
        owned: `tensor` was just allocated, and nobody else has it.
        desc: How `tensor` lies, if it is a plain one. Views of that form then cost the least.
        order: What is known of its streams; by default, it was written on the current one.
    """

    order: StreamOrder | None = None
    # For each stream, the event after its last copy from this pinned memory.
    _uploads: dict[tuple[int, int], Any] | None = None
    # A tensor that is never handed out, so that nobody can reshape it or give it other memory.
    _alias: Any = None
    _form: tuple[Any, ...] | None = None
    _inference = False

    def __init__(
        self,
        tensor: Any,
        device: Device,
        *,
        read_only: bool = False,
        owned: bool = False,
        desc: Description | None = None,
        order: StreamOrder | None = None,
    ) -> None:
        self._device, self._read_only = device, read_only
        self.torch_storage = storage = tensor.untyped_storage()
        self._size = storage.nbytes()
        if not owned:
            self._holder = tensor
        if desc is not None:
            self._alias = tensor if owned else tensor.detach()
            self._form, self._inference = desc[:4], tensor.is_inference()
        if device.type is not _HOST:
            self._kind = _HANDLE
            if tensor.is_cuda:
                if desc is None:
                    self._alias = _bytes_in(storage)
                self.order = order or self._new_order(tensor.get_device(), owned)
        elif owned:
            self._kind = StorageKind.CpuOwned

    def _new_order(self, index: int, owned: bool) -> StreamOrder:
        order = StreamOrder(index, streams.current(index))
        if not owned:
            # Only memory that torch has taken from another library cannot be resized.
            if not self.torch_storage.resizable():
                streams.release_finished()
                order.lease = Lease(self.torch_storage)
            # It may have been allocated on any stream.
            order.hold(self._alias, order.writer)
        return order

    @property
    def holder(self) -> Any:
        if self._holder is None:
            self._holder = _bytes_in(self.torch_storage)
        return self._holder

    @property
    def data(self) -> int:
        if self.torch_storage.nbytes() < self._size:
            raise self._shrank()
        return int(self.torch_storage.data_ptr())

    def _shrank(self) -> DeviceError:
        return DeviceError(
            f"The torch storage behind this tensor shrank from {self._size:,} to "
            f"{self.torch_storage.nbytes():,} bytes. Wrap the torch tensor again."
        )

    def use(self, write: bool = False) -> Any:
        """Return the storage, once it is safe to read or write: on a GPU, on the current stream."""
        storage = self.torch_storage
        if storage.nbytes() < self._size:
            raise self._shrank()
        if self.order is not None:
            self.order.use(self._alias, write)
        elif write and self._uploads:
            for event in [*self._uploads.values()]:
                event.synchronize()
            self._uploads = None
        return storage

    def absorb(self, other: TensorBuffer) -> None:
        """Take in what another wrapper of the same GPU memory knows of the stream that wrote it."""
        if not (self.order and isinstance(other, TorchBuffer) and other.order):
            return
        if other.order.writer != self.order.writer:
            other.use()
            self.use(write=True)

    def is_pinned(self) -> bool:
        """Tell whether this is page-locked host memory."""
        return bool((self.holder if self._alias is None else self._alias).is_pinned())

    def uploading(self, device: int) -> None:
        """Make later writes wait for the copy from this memory that has just been queued."""
        stream = streams.current(device)
        self._uploads = {**(self._uploads or {}), (device, stream): streams.mark(device, stream)}
        if self._kind is not StorageKind.CpuOwned:
            # Another library may have pinned it, and then torch would not keep it for the copy.
            Lease(self.torch_storage).streams.add((device, stream))

    def tensor(self, desc: Description, write: bool = False) -> Any:
        """Return a new torch view. Offset and strides must be whole elements, and not negative."""
        storage, form = self.use(write), self._form
        # What was made in inference mode could not be written, or trained on, after it.
        if self._inference and not torch.is_inference_mode_enabled():
            form = None
        if desc[:4] == form:
            return self._alias.detach()
        itemsize = desc.dtype.itemsize
        strides = [stride // itemsize for stride in desc.strides]
        if form is not None and desc.dtype is form[0]:
            return self._alias.as_strided(desc.shape, strides, desc.offset // itemsize).detach()
        view = torch.empty(0, dtype=desc.dtype.torch, device=storage.device)
        return view.set_(storage, desc.offset // itemsize, desc.shape, strides)

    def share(self, stream: int | None, *, wait: bool = True) -> int:
        """Let another library read GPU memory on `stream`, after `use`. Return the current one."""
        order = self.order
        assert order is not None
        here = streams.current(order.device)
        if stream is not None and stream != here:
            if wait:
                streams.wait(order.device, stream, here)
            if not streams.capturing(order.device):
                order.share(self._alias, stream)
        return here

    def _host_bytes(self, mode: MapMode) -> Array:
        if self.torch_storage.device.type != "cpu":
            raise DeviceError(f"The host cannot map memory on {self._device}. Call cpu() first.")
        # numpy() also marks the storage as not resizable, which protects the array.
        array: Array = self.tensor(_bytes(self._size), mode is not MapMode.Read).numpy()
        return array

    def _as_writable(self) -> TensorBuffer:
        if not self._read_only:
            return self
        twin = object.__new__(TorchBuffer)
        vars(twin).update(vars(self), _read_only=False)
        return twin


def _bytes_in(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _bytes(size: int) -> Description:
    return Description(TensorDType.UInt8, (size,), (1,))


@functools.lru_cache(maxsize=256)
def _empty(dtype: str, torch_device: str | int, pinned: bool) -> Callable[[Any], Any]:
    options = {"pin_memory": True} if pinned else {}
    where = torch.device("cuda", torch_device) if isinstance(torch_device, int) else torch_device
    return functools.partial(torch.empty, dtype=getattr(torch, dtype), device=where, **options)


def allocate_on(
    torch_device: str | int, form: Description | int, device: Device, pinned: bool = False
) -> TorchBuffer:
    """Allocate on a torch device, or on the GPU of that number, to serve as `device`'s memory.

    `form` is a size in bytes, or a packed description.
    """
    if isinstance(form, int):
        form = _bytes(form)
    elif form.planes:
        form = _bytes(form.nbytes)
    streams.release_finished()
    try:
        block = _empty(form.dtype.label, torch_device, pinned)(form.shape)
    except BridgeError:
        raise
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"{device} refused {form.nbytes:,} bytes. Free some of its memory."
        ) from error
    except (AssertionError, ImportError, RuntimeError) as error:
        name = device.name if isinstance(torch_device, int) else torch_device
        wanted = "pinned memory" if pinned else f"memory on {name}"
        reason = str(error).partition("\n")[0]
        raise DeviceError(
            f"torch cannot allocate {wanted} here ({reason}). Use a device that this machine has."
        ) from error
    return TorchBuffer(block, device, owned=True, desc=form)


def borrow(
    address: int,
    size: int,
    owner: object,
    *,
    read_only: bool,
    index: int | None = None,
    written_on: int | None = None,
) -> TorchBuffer:
    """Wrap GPU memory that lives as long as `owner`, which is held until the GPU is done with it.

    `index` is the GPU's number, if it is known. `written_on` is the stream that wrote it, which
    must stay valid, or None for the current one.
    """
    on = None if index is None else torch.device("cuda", index)
    streams.release_finished()
    lease = Lease(owner)
    # torch holds the object that it takes this from for as long as any view of the storage lives.
    lease.__cuda_array_interface__ = {
        "version": 2,
        "typestr": "|u1",
        "shape": (size,),
        "data": (address if size else 0, False),
    }
    try:
        block = torch.as_tensor(lease, device=on)
    except (AssertionError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise ExchangeError(
            f"torch cannot reach {size:,} bytes of GPU memory at {address:#x} ({reason}). "
            "Pass an array that is on a GPU which torch sees."
        ) from error
    if size and block.data_ptr() != address:
        raise ExchangeError(
            f"The GPU memory at {address:#x} is not on {block.device}, where torch puts new "
            "tensors. Wrap it outside torch.set_default_device(), or through DLPack."
        )
    index = block.get_device()
    order = StreamOrder(index, streams.current(index) if written_on is None else written_on, lease)
    order.hold(block, order.writer)
    device = _gpu(index)
    buffer = TorchBuffer(
        block, device, read_only=read_only, owned=True, desc=_bytes(size), order=order
    )
    buffer._holder = owner
    return buffer


@functools.cache
def _gpu(index: int) -> Device:
    return Device(DeviceType.CUDA, index)


def allocate_shared(size: int) -> TorchBuffer:
    """Allocate host memory that other processes can map."""
    # The public share_memory_() allocates twice and copies; default_collate avoids it too.
    make = private("torch:UntypedStorage._new_shared") or _shared_by_copy
    try:
        storage = make(max(size, 1))
    except (OSError, RuntimeError) as error:
        if isinstance(ours := shortage(error, "Sharing memory"), OutOfDescriptorsError):
            raise ours from None
        raise OutOfMemoryError(
            f"The system refused {size:,} bytes of shared memory. Free some, or enlarge /dev/shm."
        ) from error
    return from_torch_storage(storage)


def _shared_by_copy(size: int) -> Any:
    return torch.UntypedStorage(size).share_memory_()


def from_torch_storage(storage: Any) -> TorchBuffer:
    """Wrap a torch storage in host memory."""
    return TorchBuffer(_bytes_in(storage), CPU, owned=True)
