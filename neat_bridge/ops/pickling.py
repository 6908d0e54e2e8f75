"""Pickling: a description as plain state, and the elements as one buffer."""

from __future__ import annotations

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

from neat_bridge._lazy import require
from neat_bridge._shortages import naming_shortages
from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeValueError
from neat_bridge.memory.devices import resolve_device
from neat_bridge.memory.host import make_cpu_external_storage
from neat_bridge.memory.mapping import MapMode
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import TorchBuffer, from_torch_storage
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.serialization import from_state, to_state
from neat_bridge.ops.copying import clone
from neat_bridge.ops.imports import adopt
from neat_bridge.ops.payload import copy_bytes


def dump(source: Placed, protocol: int) -> tuple[dict[str, Any], Any]:
    """Return the state and the buffer. Under protocol 5, contiguous host memory goes as it is."""
    desc = source.desc
    state = to_state(desc.packed()._replace(read_only=desc.read_only))
    if protocol < 5 or not (source.on_host and desc.is_contiguous()):
        data = copy_bytes(source, "pickle")
        return state, data if protocol < 5 else pickle.PickleBuffer(data)
    with convert(ConversionKind.View, "pickle", desc, "PickleBuffer"):
        first = source.parts()[0]
        memory = first.storage._access(MapMode.Read if desc.read_only else MapMode.ReadWrite)
        return state, pickle.PickleBuffer(memory[first.desc.offset :][: desc.nbytes].data)


def load(state: Any, buffer: Any) -> Placed:
    """Rebuild a tensor over `buffer`, copying only to reach its device or to be writable."""
    desc = from_state(state)
    try:
        read_only = desc.read_only or memoryview(buffer).readonly
    except (TypeError, ValueError):
        raise BridgeValueError(
            f"This pickled Tensor's data is a {type(buffer).__name__}, not bytes. Save it again."
        ) from None
    storage = make_cpu_external_storage(buffer, read_only=read_only)
    wrapped = Placed(storage, desc._replace(device=CPU, read_only=read_only)).check()
    copy = read_only and not desc.read_only
    result = adopt(wrapped, "unpickle", "pickle", copy, resolve_device(desc.device))
    return _as_read_only(result) if desc.read_only else result


def dump_shared(source: Placed) -> tuple[dict[str, Any], bytes]:
    """Return the state, and a handle by which one other process can map the storage."""
    assert isinstance(source.storage, TorchBuffer)
    # Importing it teaches multiprocessing to send a torch storage as a handle.
    require("torch.multiprocessing")
    with convert(ConversionKind.View, "pickle", source.desc, "shared memory"):
        with naming_shortages("Sending a shared Tensor"):
            handle = bytes(ForkingPickler.dumps(source.storage.use()))
        return to_state(source.desc), handle


def load_shared(state: Any, handle: bytes) -> Placed:
    """Rebuild a tensor over the shared memory of another process."""
    with naming_shortages("Receiving a shared Tensor"):
        storage = from_torch_storage(ForkingPickler.loads(handle))
    return adopt(Placed(storage, from_state(state)).check(), "unpickle", "shared memory")


def deep_copy(source: Placed) -> Placed:
    """Copy the elements and every label, read-only included."""
    result = clone(source, "deepcopy")
    return _as_read_only(result) if source.desc.read_only else result


def _as_read_only(source: Placed) -> Placed:
    return source.viewed(source.desc._replace(read_only=True))
