"""Storage whose segments were allocated apart, as decoders do with planes."""

from __future__ import annotations

from neat_bridge.errors import ExchangeError
from neat_bridge.memory.mapping import MapMode
from neat_bridge.memory.owner import Array
from neat_bridge.memory.storage import StorageKind, TensorBuffer
from neat_bridge.metadata.description import Segment


class ScatteredBuffer(TensorBuffer):
    """One storage per segment, all on one device. It has no address of its own."""

    def __init__(
        self, parts: dict[str, TensorBuffer], kind: StorageKind | None = None, holder: object = None
    ) -> None:
        first = next(iter(parts.values()))
        self._parts = parts
        self._kind, self._device = kind or first.kind, first.device
        self._holder = tuple(part.holder for part in parts.values()) if holder is None else holder
        self._segments = tuple(Segment(name, part.size_bytes) for name, part in parts.items())
        self._size = sum(segment.size_bytes for segment in self._segments)
        self._read_only = any(part.read_only for part in parts.values())

    def _host_bytes(self, mode: MapMode) -> Array:
        raise self._apart()

    def _locate(self, segment: str) -> tuple[TensorBuffer, int, int]:
        if not segment:
            raise self._apart()
        size = super()._locate(segment)[2]
        return self._parts[segment], 0, size

    def _as_writable(self) -> TensorBuffer:
        parts = {name: part._as_writable() for name, part in self._parts.items()}
        return ScatteredBuffer(parts, self._kind, self._holder)

    def _apart(self) -> ExchangeError:
        return ExchangeError(
            f"The segments {list(self._parts)} lie apart in memory. Take one with "
            "plane_tensor(role), or join them with contiguous()."
        )
