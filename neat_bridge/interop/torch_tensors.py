"""torch tensors."""

from __future__ import annotations

from typing import Any

from neat_bridge._lazy import is_instance, torch
from neat_bridge.errors import BridgeTypeError, ExchangeError
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import TorchBuffer
from neat_bridge.model.device import CPU, Device
from neat_bridge.model.labelling import describe


def is_lazy(tensor: Any) -> bool:
    """Tell whether a pending conjugation or negation makes the memory differ from the values."""
    return bool(tensor.is_conj() or tensor.is_neg())


def wrap(tensor: Any, layout: Any = None, fmt: Any = None, *, read_only: bool = False) -> Placed:
    """Wrap a tensor's memory as it lies; see `is_lazy`."""
    _check(tensor)
    itemsize = tensor.element_size()
    device = CPU if tensor.is_cpu else Device.parse(tensor.device)
    desc = describe(
        tensor.dtype,
        tensor.shape,
        [stride * itemsize for stride in tensor.stride()],
        tensor.storage_offset() * itemsize if tensor.numel() else 0,
        read_only=read_only,
        device=device,
        layout=layout,
        fmt=fmt,
    )
    try:
        storage = TorchBuffer(tensor, device, read_only=read_only)
        reachable = storage.data or not tensor.numel()
    except (NotImplementedError, RuntimeError):
        reachable = False
    if not reachable:
        raise ExchangeError(
            f"This {type(tensor).__name__} has no memory of its own, as under vmap, tracing or "
            "torch.compile. Pass an ordinary tensor."
        )
    return Placed(storage, desc).check()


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
