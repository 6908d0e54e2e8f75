"""Strided memory that another library gives by its address, on the host or on a GPU."""

from __future__ import annotations

from typing import Any

from neat_bridge.errors import ExchangeError
from neat_bridge.memory import owner
from neat_bridge.memory.host import ArrayBuffer
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import borrow
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU, Device, DeviceType
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.strides import Ints, extent

# A dtype, a shape, strides in bytes or None if they are tight, and whether it is read-only.
Form = tuple[TensorDType, Ints, Ints | None, bool]


def on_host(address: int, form: Form, keep: object, layout: Any = None, fmt: Any = None) -> Placed:
    """Wrap host memory whose first element is at `address`, and which lives as long as `keep`."""
    desc, size = _described(address, form, None, layout, fmt)
    memory = owner.wrap_pointer(address - desc.offset, size, writable=not form[3], keepalive=keep)
    return Placed(ArrayBuffer(memory, desc), desc)


def on_gpu(
    address: int,
    form: Form,
    keep: object,
    layout: Any = None,
    fmt: Any = None,
    *,
    index: int | None = None,
    written_on: int | None = None,
) -> Placed:
    """Wrap CUDA memory likewise; see `borrow`."""
    desc, size = _described(address, form, index or 0, layout, fmt)
    storage = borrow(
        address - desc.offset, size, keep, read_only=form[3], index=index, written_on=written_on
    )
    if storage.device.id != desc.device.id:
        desc = desc._replace(device=storage.device)
    return Placed(storage, desc)


def _described(
    address: int, form: Form, index: int | None, layout: Any, fmt: Any
) -> tuple[Description, int]:
    layout = None if layout is None else TensorLayout.parse(layout)
    fmt = None if fmt is None else PixelFormat.parse(fmt)
    desc, size = _describe(form, index, layout, fmt)
    if size and not desc.offset < address < 1 << 64:
        raise ExchangeError(
            f"{desc} is said to lie at {address:#x}, where no memory can be. Pass an array whose "
            "memory has not been released."
        )
    return desc, size


@cached_within_limits(256)
def _describe(
    form: Form, index: int | None, layout: TensorLayout | None, fmt: PixelFormat | None
) -> tuple[Description, int]:
    dtype, shape, strides, read_only = form
    device = CPU if index is None else Device(DeviceType.CUDA, index)
    desc = describe(
        dtype, shape, strides, read_only=read_only, device=device, layout=layout, fmt=fmt
    )
    low, high = extent(desc.shape, desc.strides, dtype.itemsize)
    return desc._replace(offset=-low), high - low
