"""CUDA streams: the order of work on one piece of GPU memory, and when it may be given back.

A stream is its raw handle, since comparing two integers is all that the usual case needs. Nothing
here makes the host wait, or calls what a graph capture forbids.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from neat_bridge._lazy import private, torch
from neat_bridge.errors import DeviceError, ExchangeError

DEFAULT = 0
_FIRST_PAGE = 4096


def _first_current(device: int) -> int:
    global current
    if not torch.cuda.is_available():
        raise DeviceError(
            f"torch {torch.__version__} sees no GPU here, so it cannot reach memory on "
            f"cuda:{device}. Install a CUDA build of torch, or copy the array to the host."
        )
    torch.cuda.init()
    current = private("torch._C:_cuda_getCurrentRawStream") or _public_current
    return current(device)


def _public_current(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


# torch's current stream on a device. Call it as `streams.current`: the first call replaces it.
current: Callable[[int], int] = _first_current


@functools.lru_cache(maxsize=256)
def _in_torch(device: int, stream: int) -> Any:
    if stream == DEFAULT:
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(stream, device)


def from_protocol(stream: int | None) -> int:
    """Read a stream as DLPack and the array interface write it.

    They write 1 for the default stream, and 2 for the per-thread one, which CUDA orders with it.
    """
    if stream is None or (type(stream) is int and 0 <= stream <= 2):
        return DEFAULT
    # A handle is an address, and the driver would follow any other number into a crash.
    if type(stream) is not int or not _FIRST_PAGE <= stream < 1 << 63:
        raise ExchangeError(f"stream is {stream!r}. Pass 1, 2, or the handle of a CUDA stream.")
    return stream


def to_protocol(stream: int) -> int:
    """Write a stream as DLPack and the array interface read it."""
    return 1 if stream == DEFAULT and not torch.version.hip else stream


def capturing(device: int, stream: int | None = None) -> bool:
    """Tell whether a stream, by default the current one, is being captured in a CUDA graph."""
    here = current(device)
    if (here if stream is None else stream) == DEFAULT:
        return False
    if stream in (None, here) and torch.cuda.current_device() == device:
        return bool(torch.cuda.is_current_stream_capturing())
    with torch.cuda.stream(_in_torch(device, here if stream is None else stream)):
        return bool(torch.cuda.is_current_stream_capturing())


def wait(device: int, stream: int, earlier: int) -> None:
    """Make later work on `stream` wait for all that has been queued on `earlier`."""
    if stream == earlier:
        return
    if capturing(device):
        inside = capturing(device, earlier)
        # A graph cannot depend on work outside it, which torch lets finish before it captures.
        # And any stream but the default one can join a capture.
        if (not inside and capturing(device, stream)) or (inside and stream == DEFAULT):
            return
    _in_torch(device, stream).wait_stream(_in_torch(device, earlier))


def mark(device: int, stream: int) -> Any:
    """Return an event that is done once all that has been queued on `stream` has run."""
    return _in_torch(device, stream).record_event()


def cupy_current(device: int) -> int | None:
    """Return CuPy's current stream, if CuPy is in use."""
    stream = _cupy_stream(device)
    return None if stream is None else from_protocol(stream.ptr)


def _cupy_stream(device: int) -> Any:
    cupy = getattr(sys.modules.get("cupy"), "cuda", None)
    return cupy and cupy.get_current_stream(device)


class StreamOrder:
    """Who last wrote one storage, and who has read it since.

    Attributes:
        device: The GPU's number.
        writer: The stream of the last write.
        readers: The other streams that have read it since.
        lease: What holds the memory if torch's allocator does not own it.
    """

    __slots__ = ("device", "lease", "readers", "writer")

    def __init__(self, device: int, writer: int, lease: Lease | None = None) -> None:
        self.device = device
        self.writer = writer
        self.readers: tuple[int, ...] = ()
        self.lease = lease

    def use(self, tensor: Any, write: bool) -> None:
        """Make the current stream safe to read, or to write, the storage of `tensor`."""
        stream = current(self.device)
        if stream == self.writer and not (write and self.readers):
            return
        # At each read, not only the first: the owner may have refilled the memory on that stream.
        wait(self.device, stream, self.writer)
        if write:
            for reader in self.readers:
                wait(self.device, stream, reader)
            self.writer, self.readers = stream, ()
        elif stream not in self.readers:
            self.readers += (stream,)
        self.hold(tensor, stream)

    def share(self, tensor: Any, stream: int) -> None:
        """Count another library's stream among the readers, if its handle can be kept valid.

        CuPy needs this, as it drops an array while its kernels still run. JAX waits for them.
        """
        if stream == self.writer or stream in self.readers:
            return
        if stream != DEFAULT:
            theirs = _cupy_stream(self.device)
            if theirs is None or theirs.ptr != stream:
                return
            # torch keeps a storage's attributes for as long as any tensor on it lives.
            kept = vars(tensor.untyped_storage()).setdefault("_neat_bridge_streams", {})
            if stream not in kept:
                kept[stream] = Lease(theirs)
                kept[stream].streams.add((self.device, stream))
        self.readers += (stream,)
        self.hold(tensor, stream)

    def hold(self, tensor: Any, stream: int) -> None:
        """Once the storage of `tensor` is freed, keep it from reuse until `stream` gets there."""
        if self.lease is None:
            tensor.record_stream(_in_torch(self.device, stream))
        else:
            self.lease.streams.add((self.device, stream))


class Lease:
    """Holds another library's memory while it lives, and then until its streams have finished.

    torch does this for its own memory. Other allocators know nothing of torch's streams, and hand
    memory out again as soon as its owner is dropped.

    Attributes:
        streams: The (device, stream) pairs on which the memory has been used.
    """

    # The finaliser is a builtin, since Python discards a Ctrl-C that lands in one of its own.
    __slots__ = ("__cuda_array_interface__", "__del__", "streams")
    __cuda_array_interface__: dict[str, Any]
    __del__: Callable[[], object]

    def __init__(self, owner: object) -> None:
        self.streams: set[tuple[int, int]] = set()
        self.__del__ = functools.partial(_ended.append, (owner, self.streams))


_ended: deque[tuple[object, set[tuple[int, int]]]] = deque()
# For each stream, the owners that wait for an event on it, oldest first.
_waiting: dict[tuple[int, int], deque[tuple[Any, list[object]]]] = {}
_polling = threading.Lock()


def release_finished() -> None:
    """Drop the owners of leases that have ended, if the GPU has finished with their memory."""
    if not (_ended or _waiting) or not _polling.acquire(blocking=False):
        return
    try:
        # A capture forbids asking about any stream or event.
        if not torch.cuda.is_current_stream_capturing():
            _mark_ended()
            _drop_finished()
    finally:
        _polling.release()


def _mark_ended() -> None:
    owners: dict[tuple[int, int], list[object]] = {}
    while _ended:
        owner, used = _ended.popleft()
        for key in used:
            owners.setdefault(key, []).append(owner)
    for key, held in owners.items():
        if not _in_torch(*key).query():
            _waiting.setdefault(key, deque()).append((mark(*key), held))


def _drop_finished() -> None:
    for key, queue in list(_waiting.items()):
        while queue and queue[0][0].query():
            queue.popleft()
        if not queue:
            del _waiting[key]
