"""DLPack: device codes, the fields of a capsule, and producers other than NumPy and torch.

NumPy and torch make and consume every capsule, so their deleters own the memory. This module only
reads a capsule that it holds, and sets flags on one that it has just been given.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from neat_bridge._lazy import torch
from neat_bridge.errors import BridgeTypeError, ExchangeError
from neat_bridge.interop import capsules, numpy_arrays, torch_tensors
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.device import CPU, Device, DeviceType

HOST = (1, 0)
EXTENSION_DEVICE = 12
READ_ONLY, IS_COPIED = 1, 2

_CUDA, _ROCM = 2, 10
_VERSIONED = b"dltensor_versioned"


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def add_flags(capsule: Any, flags: int) -> None:
    """Set flags on a fresh capsule. A legacy capsule has none."""
    if capsules.is_valid(capsule, _VERSIONED):
        _VersionedTensor.from_address(capsules.pointer(capsule, _VERSIONED)).flags |= flags


def device_of(code: Any) -> Device:
    """Return the device that a consumer's `dl_device` asks for."""
    if isinstance(code, tuple) and len(code) == 2:
        if code == HOST:
            return CPU
        if code[0] in (_CUDA, _ROCM) and isinstance(code[1], int) and code[1] >= 0:
            return Device(DeviceType.CUDA, code[1])
    raise ExchangeError(f"dl_device is {code!r}. Ask for the CPU, {HOST}, or a CUDA device.")


class _Inspected:
    """Stands for a producer: it asks for no copy, and looks at the capsule on its way.

    torch drops the read-only flag, and may abort on a negative stride.
    """

    def __init__(self, producer: Any, *, for_torch: bool) -> None:
        self._producer, self._for_torch = producer, for_torch
        self.read_only = True

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, stream: Any = None, **ignored: Any) -> Any:
        options = {} if stream is None else {"stream": stream}
        try:
            capsule = self._producer.__dlpack__(max_version=(1, 0), copy=False, **options)
        except TypeError:  # A producer from before DLPack 1.0, which never copies.
            capsule = self._producer.__dlpack__(**options)
        if capsules.is_valid(capsule, _VERSIONED):
            managed = _VersionedTensor.from_address(capsules.pointer(capsule, _VERSIONED))
            tensor, self.read_only = managed.tensor, bool(managed.flags & READ_ONLY)
        else:
            tensor = _Tensor.from_address(capsules.pointer(capsule, b"dltensor"))
        strides = tensor.strides[: tensor.ndim] if tensor.strides else []
        if self._for_torch and any(stride < 0 for stride in strides):
            raise BufferError("it has a negative stride, and a dtype or device that needs torch")
        return capsule


def wrap(producer: Any, layout: Any, fmt: Any) -> Placed:
    """Wrap any DLPack producer. A legacy capsule cannot say that it is writable, so it is not."""
    if not hasattr(producer, "__dlpack__") or not hasattr(producer, "__dlpack_device__"):
        raise BridgeTypeError(
            f"from_dlpack was given a {type(producer).__name__}, which has no __dlpack__. "
            "Pass the array itself, not a capsule."
        )
    if tuple(producer.__dlpack_device__()) == HOST:
        try:
            array = np.from_dlpack(_Inspected(producer, for_torch=False))
        except (BufferError, RuntimeError, ValueError):
            pass  # A dtype that NumPy lacks. Any other trouble comes up again below.
        else:
            return numpy_arrays.wrap(array, layout, fmt)
    inspected = _Inspected(producer, for_torch=True)
    try:
        tensor = torch.from_dlpack(inspected)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ExchangeError(
            f"A {type(producer).__name__} cannot be shared through DLPack ({error}). "
            "Make it contiguous, or an ndarray, in its own library."
        ) from error
    return torch_tensors.wrap(tensor, layout, fmt, read_only=inspected.read_only)
