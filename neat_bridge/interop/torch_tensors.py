"""torch tensors."""

from __future__ import annotations

import sys
from typing import Any

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeTypeError, ExchangeError
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import TorchBuffer
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU, Device
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.strides import Ints, extent
from neat_bridge.metadata.torch_memory import missing_bytes, require_memory


def is_lazy(tensor: Any) -> bool:
    """Tell whether a pending conjugation or negation makes the memory differ from the values."""
    return bool(tensor.is_conj() or tensor.is_neg())


def host_array(tensor: Any) -> Array | None:
    """Return a CPU tensor as an ndarray, for the length of one call; None if only `wrap` can."""
    if tensor.requires_grad or not tensor.is_cpu or sys.modules["torch"].jit.is_tracing():
        return None
    try:
        # Checked first, since numpy() would forbid the resize that mends a shrunken storage.
        if missing_bytes(tensor):
            return None
        array: Array = tensor.numpy()
    except (RuntimeError, TypeError):
        return None
    return array


def wrap(tensor: Any, layout: Any = None, fmt: Any = None, *, read_only: bool = False) -> Placed:
    """Wrap a tensor's memory as it lies; see `is_lazy`."""
    ordinary = _check(tensor)
    layout = None if layout is None else TensorLayout.parse(layout)
    fmt = None if fmt is None else PixelFormat.parse(fmt)
    form = (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.device)
    try:
        desc, needed = _describe(*form, read_only, layout, fmt)
        plain = desc if ordinary else None
        storage = TorchBuffer(tensor, desc.device, read_only=read_only, desc=plain)
        reachable = not needed or (storage._size >= needed and storage.torch_storage.data_ptr())
    except (NotImplementedError, RuntimeError):
        reachable = False
    if not reachable:
        require_memory(tensor, "the input")
        raise ExchangeError(
            f"This {type(tensor).__name__} has no memory of its own, as under vmap or "
            "torch.compile. Pass an ordinary tensor."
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


def _check(tensor: Any) -> bool:
    """Raise if `tensor` cannot be wrapped. Tell whether it is an ordinary view of its memory."""
    module = sys.modules.get("torch")
    exact = type(tensor) is getattr(module, "Tensor", None)
    if module is None or not (exact or is_instance(tensor, "torch", "Tensor")):
        raise BridgeTypeError(
            f"from_torch takes a torch.Tensor, and was given a {type(tensor).__name__}. "
            "Use from_numpy or from_dlpack."
        )
    if tensor.requires_grad:
        problem, remedy = "needs grad", "Call detach() first"
    elif module.jit.is_tracing():
        problem = "is read under torch.jit.trace, which would freeze its values into the graph"
        remedy = "Prepare the input outside the traced function"
    elif tensor.is_meta:
        problem, remedy = "is on the meta device, and has no data", "Pass a real tensor"
    elif tensor.is_nested:
        problem, remedy = "is nested", "Call unbind() or to_padded_tensor() first"
    elif tensor.layout is not module.strided:
        problem, remedy = f"has the layout {tensor.layout}", "Call to_dense() first"
    elif tensor.is_quantized:
        problem, remedy = "is quantised", "Call int_repr() or dequantize() first"
    else:
        return exact and not is_lazy(tensor)
    raise ExchangeError(f"This torch tensor {problem}. {remedy}.")
