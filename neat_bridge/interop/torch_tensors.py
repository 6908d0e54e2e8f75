"""torch tensors."""

from __future__ import annotations

from typing import Any

from neat_bridge._lazy import is_instance, torch
from neat_bridge.errors import BridgeTypeError, ExchangeError
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import TorchBuffer
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU, Device
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.strides import Ints, extent


def is_lazy(tensor: Any) -> bool:
    """Tell whether a pending conjugation or negation makes the memory differ from the values."""
    return bool(tensor.is_conj() or tensor.is_neg())


def wrap(tensor: Any, layout: Any = None, fmt: Any = None, *, read_only: bool = False) -> Placed:
    """Wrap a tensor's memory as it lies; see `is_lazy`."""
    _check(tensor)
    layout = None if layout is None else TensorLayout.parse(layout)
    fmt = None if fmt is None else PixelFormat.parse(fmt)
    form = (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.device)
    try:
        desc, needed = _describe(*form, read_only, layout, fmt)
        storage = TorchBuffer(tensor, desc.device, read_only=read_only)
        reachable = not needed or (storage.data and storage.size_bytes >= needed)
    except (NotImplementedError, RuntimeError):
        reachable = False
    if not reachable:
        raise ExchangeError(
            f"This {type(tensor).__name__} has no memory of its own, as under vmap or "
            "torch.compile, or once its storage has shrunk. Pass an ordinary tensor."
        )
    return Placed(storage, desc)


@cached_within_limits(256)
def _describe(
    dtype: Any,
    shape: Ints,
    strides: Ints,
    offset: int,
    device: Any,
    read_only: bool,
    layout: TensorLayout | None,
    fmt: PixelFormat | None,
) -> tuple[Description, int]:
    """Return the description, and how many bytes of storage it needs."""
    itemsize = dtype.itemsize
    desc = describe(
        dtype,
        shape,
        [stride * itemsize for stride in strides],
        0 if 0 in shape else offset * itemsize,
        read_only=read_only,
        device=CPU if device.type == "cpu" else Device.parse(device),
        layout=layout,
        fmt=fmt,
    )
    return desc, desc.offset + extent(desc.shape, desc.strides, itemsize)[1]


def _check(tensor: Any) -> None:
    if not is_instance(tensor, "torch", "Tensor"):
        raise BridgeTypeError(
            f"from_torch takes a torch.Tensor, and was given a {type(tensor).__name__}. "
            "Use from_numpy or from_dlpack."
        )
    if tensor.requires_grad:
        problem, remedy = "needs grad", "Call detach() first"
    elif tensor.is_meta:
        problem, remedy = "is on the meta device, and has no data", "Pass a real tensor"
    elif tensor.is_nested:
        problem, remedy = "is nested", "Call unbind() or to_padded_tensor() first"
    elif tensor.layout is not torch.strided:
        problem, remedy = f"has the layout {tensor.layout}", "Call to_dense() first"
    elif tensor.is_quantized:
        problem, remedy = "is quantised", "Call int_repr() or dequantize() first"
    else:
        return
    raise ExchangeError(f"This torch tensor {problem}. {remedy}.")
