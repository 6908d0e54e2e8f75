"""Mapping a tensor's bytes, and the planes of NV12 and I420 frames."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeValueError, DeviceError
from neat_bridge.memory.mapping import MapMode, Mapping
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.scattered import ScatteredBuffer
from neat_bridge.metadata.formats import PixelFormat

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class Mapped:
    """Arrays with their mapping. A `with` block closes the mapping at its end."""

    mapping: Mapping

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.mapping.unmap()


@dataclass(frozen=True)
class Nv12View:
    """Read-only arrays over the planes of an NV12 frame, and their row strides in bytes."""

    width: int
    height: int
    y: Array
    y_stride: int
    uv: Array
    uv_stride: int


@dataclass(frozen=True)
class I420View:
    """Read-only arrays over the planes of an I420 frame, and their row strides in bytes."""

    width: int
    height: int
    y: Array
    y_stride: int
    u: Array
    u_stride: int
    v: Array
    v_stride: int


@dataclass(frozen=True)
class Nv12Mapped(Mapped):
    """An `Nv12View` and its mapping."""

    view: Nv12View


@dataclass(frozen=True)
class I420Mapped(Mapped):
    """An `I420View` and its mapping."""

    view: I420View


def mapped(source: Placed, mode: MapMode) -> tuple[Mapping, Placed]:
    """Map the storage once. Return the tensor's window on it, and the tensor as host memory.

    A dense tensor's window runs from its lowest byte to its highest. A composite's is the whole
    storage, in which the planes' offsets count.
    """
    host = source.mapped(mode)
    memory = host.storage._access(mode)
    start, stop = (0, memory.size) if source.desc.planes else source.span()
    return Mapping(memory[start:stop], keepalive=source.storage.holder), host


def map_bytes(source: Placed, mode: Any) -> Mapping:
    """Map a tensor's bytes."""
    mode = MapMode.parse(mode)
    with convert(ConversionKind.View, "map", source.desc, f"Mapping ({mode.name})"):
        return mapped(source, mode)[0]


def _map_planes(source: Placed, operation: str) -> tuple[Mapping, list[Any]]:
    with convert(ConversionKind.View, operation, source.desc, "Mapping (Read)"):
        if isinstance(source.storage, ScatteredBuffer):
            mappings, parts = zip(*(mapped(p, MapMode.Read) for p in source.parts()), strict=True)
        else:
            mapping, host = mapped(source, MapMode.Read)
            mappings, parts = (mapping,), tuple(host.parts())
        fields: list[Any] = [source.desc.shape[1], source.desc.shape[0]]
        for part in parts:
            fields += [part.array(), part.desc.strides[0]]
        return mappings[0], fields


def map_nv12(source: Placed) -> Nv12Mapped | None:
    """Map an NV12 frame for reading; None for any other format."""
    if source.desc.fmt is not PixelFormat.NV12:
        return None
    mapping, fields = _map_planes(source, "map_nv12_read")
    return Nv12Mapped(mapping, Nv12View(*fields))


def map_i420(source: Placed) -> I420Mapped | None:
    """Map an I420 frame for reading; None for any other format."""
    if source.desc.fmt is not PixelFormat.I420:
        return None
    mapping, fields = _map_planes(source, "map_i420_read")
    return I420Mapped(mapping, I420View(*fields))


def data_ptr(source: Placed, write: bool) -> int:
    """Return the address of a dense, contiguous host tensor."""
    desc = source.desc
    if not source.on_host or (not desc.planes and source.storage.data is None):
        raise DeviceError(f"{desc} has no host address. Use map(), or call cpu() or clone() first.")
    desc.require_dense("data_ptr")
    if not desc.is_contiguous():
        raise BridgeValueError(f"{desc} is not one run of bytes. Call contiguous() first.")
    if write:
        source.require_writable()
    return (source.storage.data or 0) + desc.offset
