"""torch's copies, seen by a function mode. Import this only once torch has been imported.

A function mode sees the calls that Python makes, alike in every grad mode. A dispatch mode would
also see the copies inside matmul, attention and the backward pass, which are a model's arithmetic.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from neat_bridge.auditing.findings import Copy, Hint, describe, names
from neat_bridge.auditing.frames import outward
from neat_bridge.auditing.watch import open_watches, record
from neat_bridge.conversion.kinds import ConversionKind

_FROM_DATA = frozenset({"tensor", "as_tensor", "asarray", "new_tensor"})
_JOINS = names("cat concat concatenate stack hstack vstack dstack column_stack row_stack")
# Each returns either its input's memory or a copy of it, and only the pointers tell which.
_MOVES = names("""
    contiguous clone __deepcopy__ reshape reshape_as flatten ravel resolve_conj resolve_neg
    to type type_as cpu cuda xpu pin_memory numpy
    float double half bfloat16 cfloat cdouble long int short char byte bool
    flip fliplr flipud __reversed__ rot90 roll repeat tile repeat_interleave
    __getitem__ index_select gather take take_along_dim masked_select
""")
# These change their first argument. The number is the position of the source.
_WRITES = {"copy_": 1, "__setitem__": 2, "share_memory_": 0}
# Conversions of a picture when a script calls them, and arithmetic when a model does.
_RESAMPLES = frozenset({"interpolate", "pad", "grid_sample"})
_PROMOTES = frozenset({"div", "divide", "true_divide", "mul", "multiply", "sub", "add"})
_WATCHED = _FROM_DATA | _JOINS | _MOVES | _WRITES.keys() | _RESAMPLES | _PROMOTES
_SOURCE_KEYWORDS = ("input", "tensors", "data", "obj", "src", "other")
_NAMES = {"__getitem__": "index", "__setitem__": "assign", "__deepcopy__": "deepcopy"}


class _Mode(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name not in _WATCHED or torch.compiler.is_compiling():
            return func(*args, **kwargs)
        # A tracer would record the questions that follow as part of the user's graph.
        if not open_watches() or torch._C._is_tracing():
            return func(*args, **kwargs)
        if name == "share_memory_" and args[0].is_shared():
            return func(*args, **kwargs)
        start_ns = time.perf_counter_ns()
        result = func(*args, **kwargs)
        # Neither a subclass nor another mode should see these questions.
        with torch._C.DisableTorchFunction():
            copy = _examine(name, _in_order(args, kwargs), result)
        if copy is not None:
            record(copy, start_ns)
        return result


def _in_order(args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """Return the positional arguments, then any source that was passed by keyword."""
    return [*args, *(kwargs[name] for name in _SOURCE_KEYWORDS if name in kwargs), None]


def _examine(name: str, args: list[Any], result: Any) -> Copy | None:
    if name in _WRITES:
        return _written(name, args)
    first = args[1 if name == "new_tensor" else 0]
    if name in _PROMOTES:
        first = next((arg for arg in args if isinstance(arg, torch.Tensor)), None)
        is_picture = first is not None and first.dtype in (torch.uint8, torch.uint16)
        if not is_picture or not _is_array(result) or not result.is_floating_point():
            return None
    sources = first if isinstance(first, (tuple, list)) else [first]
    if not sources or not _is_array(sources[0]) or not _is_array(result):
        return None
    memory = _memory(result)
    if not memory or _memory(sources[0]) is None or _shares(sources[0], result, memory):
        return None
    kind = _kind(sources[0], result)
    if name in _RESAMPLES or name in _PROMOTES:
        if _in_model():
            return None
        kind = ConversionKind.Convert
    elif name == "pin_memory":
        kind = ConversionKind.Transfer
    return _copy(name, kind, sources[0], result)._replace(hint=_hint(name, kind, first, result))


def _written(name: str, args: list[Any]) -> Copy | None:
    target, source = args[0], args[_WRITES[name]]
    if not _is_array(source) or not _memory(target) or not _memory(source):
        return None
    if name == "share_memory_":
        return _copy(name, ConversionKind.Transfer, source, target)
    if name == "__setitem__":
        target = target.detach()[args[1]]
    # One value fills; `x[i] += 1` ends by assigning a view to itself.
    if not source.ndim or not target.numel() or _address(source) == _address(target):
        return None
    return _copy(name, _kind(source, target), source, target)


def _is_array(value: object) -> bool:
    return isinstance(value, (torch.Tensor, np.ndarray))


def _address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())


def _memory(array: Any) -> int | None:
    """Return where the storage begins: 0 if nothing is stored, None if it cannot be reached."""
    if isinstance(array, np.ndarray):
        return _address(array) if array.size else 0
    if array.is_nested or array.is_meta or array.layout is not torch.strided:
        return None
    if not array.numel():
        return 0
    try:
        return int(array.data_ptr() - array.storage_offset() * array.element_size())
    except RuntimeError:  # The wrappers that vmap makes have no storage.
        return None


def _shares(source: Any, result: Any, memory: int) -> bool:
    return _memory(source) == memory or _address(source) == _address(result)


def _dtype(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _kind(source: Any, target: Any) -> ConversionKind:
    if str(source.device) != str(target.device):
        return ConversionKind.Transfer
    return ConversionKind.Pack if _dtype(source) == _dtype(target) else ConversionKind.Convert


def _describe(array: Any) -> str:
    packed = array.flags.c_contiguous if isinstance(array, np.ndarray) else array.is_contiguous()
    return describe(array.dtype, array.shape, packed, array.device)


def _copy(name: str, kind: ConversionKind, source: Any, target: Any) -> Copy:
    sides = _describe(source), _describe(target)
    return Copy("torch", _NAMES.get(name, name), kind, int(target.nbytes), *sides)


def _hint(name: str, kind: ConversionKind, first: Any, result: Any) -> Hint | None:
    if kind is ConversionKind.Convert:
        narrows = _is_array(first) and (_dtype(first), _dtype(result)) == ("float64", "float32")
        return Hint.FromFloat64 if narrows else None
    if kind is not ConversionKind.Pack:
        return None
    if name in _FROM_DATA and isinstance(first, np.ndarray) and first.flags.writeable:
        return Hint.ArrayCouldBeShared
    if name == "stack" and len(first) == 1 and result.shape[0] == 1:
        return Hint.BatchOfOne
    if name == "contiguous":
        order = sorted(range(first.ndim), key=lambda axis: -first.stride(axis))
        return Hint.OnlyPermuted if first.permute(order).is_contiguous() else None
    return None


def _in_model() -> bool:
    """Tell whether a module's forward is running, other than a torchvision transform's."""
    for frame in outward(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("torchvision.transforms"):
            return False
        if module == "torch.nn.modules.module":
            return True
    return False


def _stack() -> list[Any]:
    return list(_get_current_function_mode_stack())  # type: ignore[no-untyped-call]


def enter() -> None:
    """Watch this thread, if it is not watched yet."""
    if not any(isinstance(mode, _Mode) for mode in _stack()):
        torch._C._push_on_torch_function_stack(_Mode())


def leave() -> None:
    """Take the mode off this thread's stack, even from under one that was entered later."""
    modes = [torch._C._pop_torch_function_stack() for _ in _stack()]
    for mode in reversed(modes):
        if not isinstance(mode, _Mode):
            torch._C._push_on_torch_function_stack(mode)
