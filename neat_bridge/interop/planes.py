"""Planes that someone else allocated, put together as one composite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from neat_bridge.errors import BridgeValueError
from neat_bridge.interop import numpy_arrays
from neat_bridge.memory.owner import Array, address_of
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.scattered import ScatteredBuffer
from neat_bridge.memory.storage import StorageKind, TensorBuffer
from neat_bridge.memory.torch_storage import TorchBuffer
from neat_bridge.metadata.description import Plane
from neat_bridge.metadata.formats import PixelFormat, PlaneRole
from neat_bridge.metadata.labels import describe


def wrap_arrays(arrays: Sequence[Array]) -> list[Placed]:
    """Wrap arrays; on one storage if they are views of one block, so that offsets are real."""
    planes = [numpy_arrays.wrap(array) for array in arrays]
    block = arrays[0].base if arrays else None
    shared = all(array.base is block for array in arrays)
    if not shared or not isinstance(block, np.ndarray) or not block.flags.c_contiguous:
        return planes
    storage = numpy_arrays.wrap(np.frombuffer(block, np.uint8)).storage
    return [
        Placed(
            storage,
            plane.desc._replace(
                offset=address_of(array) - address_of(block) if array.size else 0,
                read_only=plane.desc.read_only or storage.read_only,
            ),
        )
        for plane, array in zip(planes, arrays, strict=True)
    ]


def compose(
    fmt: PixelFormat,
    planes: Sequence[Placed],
    color_space: Any = None,
    *,
    kind: StorageKind | None = None,
    holder: object = None,
) -> Placed:
    """Describe dense planes, in the format's order, as one frame where they lie.

    `kind` and `holder` label the storage that is made if the planes lie in different ones.
    """
    roles = fmt.traits.planes
    if not roles or len(planes) != len(roles):
        wanted = f"the planes {[role.name for role in roles]}" if roles else "no separate planes"
        raise BridgeValueError(
            f"{fmt.name} has {wanted}, and {len(planes)} were given. "
            "Pass a planar format and each of its planes; from_numpy takes packed frames."
        )
    first = planes[0]
    form = (first.desc.dtype, first.desc.device)
    if any(p.desc.planes or (p.desc.dtype, p.desc.device) != form for p in planes):
        raise BridgeValueError(
            f"The planes are {[str(plane.desc) for plane in planes]}. "
            "Pass dense planes of one dtype on one device."
        )
    apart = any(not _same_memory(plane.storage, first.storage) for plane in planes)
    named = dict(zip(roles, planes, strict=True))
    parts = {role.label: plane.storage for role, plane in named.items()}
    desc = describe(
        first.desc.dtype,
        first.desc.shape,
        planes=[_as_plane(role, plane, role.label * apart) for role, plane in named.items()],
        read_only=any(plane.desc.read_only for plane in planes),
        device=first.desc.device,
        fmt=fmt,
        color_space=color_space,
    )
    return Placed(ScatteredBuffer(parts, kind, holder) if apart else first.storage, desc).check()


def _same_memory(first: TensorBuffer, second: TensorBuffer) -> bool:
    if isinstance(first, TorchBuffer) and isinstance(second, TorchBuffer):
        return first.torch_storage is second.torch_storage
    return first is second


def _as_plane(role: PlaneRole, source: Placed, segment: str) -> Plane:
    shape, strides = source.desc.shape, source.desc.strides
    if role is PlaneRole.UV and len(shape) == 2 and shape[1] % 2 == 0:
        # Rows of interleaved samples, as decoders describe them.
        shape, strides = (shape[0], shape[1] // 2, 2), (strides[0], 2 * strides[1], strides[1])
    return Plane(role, shape, strides, source.desc.offset, segment)
