"""DLPack: device codes, the fields of a capsule, and producers other than NumPy and torch.

NumPy and torch make every capsule that goes out, so their deleters own the memory. One that comes
in is read here and kept unconsumed, so that its own destructor releases it. No version of NumPy
takes them all: the old ones drop the right to write, and none has bfloat16.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import struct
from typing import Any

import numpy as np

from neat_bridge._lazy import torch
from neat_bridge.errors import BridgeError, BridgeTypeError, DeviceError, ExchangeError
from neat_bridge.interop import capsules, numpy_arrays, pointers, torch_tensors
from neat_bridge.memory import streams
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.torch_storage import TorchBuffer
from neat_bridge.metadata.device import CPU, Device, DeviceType
from neat_bridge.metadata.dtype import TensorDType

HOST = (1, 0)
EXTENSION_DEVICE = 12
VERSION = (1, 0)
NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

_READ_ONLY, _IS_COPIED = 1, 2
_CUDA, _ROCM, _MANAGED = 2, 10, 13
GPUS = (_CUDA, _ROCM)
# The CPU's own memory, memory that CUDA or ROCm has pinned, and CUDA's managed memory.
HOST_READS = (1, 3, 11, _MANAGED)
_VERSIONED, _LEGACY = b"dltensor_versioned", b"dltensor"
_REFUSALS = (AssertionError, BufferError, RuntimeError, TypeError, ValueError)

_CODES = {
    "int": 0,
    "uint": 1,
    "float": 2,
    "bfloat": 4,
    "complex": 5,
    "bool": 6,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


def _code_of(dtype: TensorDType) -> int:
    """Return a DLDataType as one word: a byte for the kind, one for the bits, and the lanes."""
    kind = _CODES.get(dtype.label) or _CODES[dtype.label.rstrip("0123456789")]
    return int(struct.unpack("=I", struct.pack("=BBH", kind, 8 * dtype.itemsize, 1))[0])


_DTYPES = {_code_of(dtype): dtype for dtype in TensorDType}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _opened(capsule: Any) -> tuple[_Tensor, _VersionedTensor | None]:
    if capsules.is_valid(capsule, _VERSIONED):
        managed = _VersionedTensor.from_address(capsules.pointer(capsule, _VERSIONED))
        if managed.major > VERSION[0]:
            raise BufferError(f"it gave version {managed.major}, and {VERSION[0]} was asked for")
        return managed.tensor, managed
    if capsules.is_valid(capsule, _LEGACY):
        return _Tensor.from_address(capsules.pointer(capsule, _LEGACY)), None
    raise BufferError(f"__dlpack__ gave {capsule!r}, which is no unused capsule")


def device_of(code: Any) -> Device:
    """Return the device that a consumer's `dl_device` asks for."""
    if isinstance(code, tuple) and len(code) == 2:
        if code == HOST:
            return CPU
        if code[0] in GPUS and isinstance(code[1], int) and code[1] >= 0:
            return Device(DeviceType.CUDA, code[1])
    raise ExchangeError(f"dl_device is {code!r}. Ask for the CPU, {HOST}, or a CUDA device.")


def code_of(storage: TorchBuffer) -> tuple[int, int]:
    """Return the (type, id) of the torch device that a storage is on."""
    if storage.order is not None:
        return _ROCM if torch.version.hip else _CUDA, storage.order.device
    return device_code(storage.holder)


def is_producer(value: Any) -> bool:
    """Tell whether `value` exports through DLPack."""
    return hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__")


def device_code(producer: Any) -> tuple[int, int]:
    """Return the (type, id) of a producer's device."""
    try:
        kind, index = producer.__dlpack_device__()
        return int(kind), int(index or 0)
    except _REFUSALS as error:
        raise _unshared(producer, error) from error


def wrap(producer: Any, layout: Any, fmt: Any, *, written_on: int | None = None) -> Placed:
    """Wrap any DLPack producer. A legacy capsule cannot say that it is writable, so it is not.

    A producer on a GPU makes the current stream wait for it. For one that takes no stream,
    `written_on` is the stream on which it writes; the default one is assumed.
    """
    if not is_producer(producer):
        raise BridgeTypeError(
            f"from_dlpack was given a {type(producer).__name__}, which has no __dlpack__. "
            "Pass the array itself, not a capsule."
        )
    kind, index = device_code(producer)
    try:
        if kind in GPUS:
            capsule, written_on = _from_gpu(producer, index, written_on)
        elif kind in HOST_READS:
            capsule = _from_host(producer, kind)
        else:
            return _through_torch(producer, layout, fmt)
        return _placed(capsule, layout, fmt, written_on)
    except _REFUSALS as error:
        if isinstance(error, BridgeError) and not isinstance(error, DeviceError):
            raise
        raise _unshared(producer, error) from error


def copy_to_host(producer: Any, layout: Any, fmt: Any) -> Placed:
    """Have the producer copy itself to the CPU, and wrap that."""
    try:
        capsule = producer.__dlpack__(max_version=VERSION, dl_device=HOST, copy=True)
        if _opened(capsule)[0].device_type not in HOST_READS:
            raise BufferError("its copy is not on the CPU")
        return _placed(capsule, layout, fmt, copied=True)
    except _REFUSALS as error:
        if isinstance(error, BridgeError):
            raise
        raise ExchangeError(
            f"A {type(producer).__name__} can be neither shared through DLPack nor copied to the "
            f"CPU ({error}). Make it an ndarray in its own library."
        ) from error


def _unshared(producer: Any, error: Exception) -> ExchangeError:
    return ExchangeError(
        f"A {type(producer).__name__} cannot be shared through DLPack ({error}). Make it "
        "contiguous in its own library, or have it copied with Tensor.from_dlpack(x, copy=True)."
    )


def _ask(producer: Any, **options: Any) -> Any:
    """Ask for a capsule of the producer's own memory. One that has no `copy` never copies."""
    try:
        return producer.__dlpack__(max_version=VERSION, copy=False, **options)
    except TypeError:
        try:
            return producer.__dlpack__(max_version=VERSION, **options)
        except TypeError:
            return producer.__dlpack__(**options)


def _from_host(producer: Any, kind: int) -> Any:
    if kind == _MANAGED:
        # Told that the host will read it, CuPy first lets its kernels finish.
        with contextlib.suppress(*_REFUSALS):
            return _ask(producer, dl_device=HOST)
    return _ask(producer)


def _from_gpu(producer: Any, index: int, written_on: int | None) -> tuple[Any, int]:
    stream = streams.current(index)
    if written_on is None and not streams.capturing(index):
        with contextlib.suppress(NotImplementedError, OverflowError, TypeError):
            return _ask(producer, stream=streams.to_protocol(stream)), stream
    return _ask(producer), written_on or streams.DEFAULT


def _placed(
    capsule: Any, layout: Any, fmt: Any, written_on: int | None = None, copied: bool = False
) -> Placed:
    tensor, managed = _opened(capsule)
    if managed is not None and managed.flags & _IS_COPIED and not copied:
        raise BufferError("it made a copy")
    dtype, rank = _DTYPES.get(tensor.dtype), tensor.ndim
    if dtype is None:
        kind, bits, lanes = struct.unpack("=BBH", struct.pack("=I", tensor.dtype))
        raise BridgeTypeError(
            f"The DLPack type {kind}, of {lanes} x {bits} bits, is no dtype that a Tensor can "
            "hold. Cast it in its own library."
        )
    steps, itemsize = tensor.strides, dtype.itemsize
    # CuPy 14 divides a negative stride as an unsigned number. In 64 bits, this undoes that.
    strides = tuple([ctypes.c_int64(n * itemsize).value for n in steps[:rank]]) if steps else None
    read_only = not copied if managed is None else bool(managed.flags & _READ_ONLY)
    form = (dtype, tuple(tensor.shape[:rank]), strides, read_only)
    address = (tensor.data or 0) + tensor.byte_offset
    if tensor.device_type in HOST_READS:
        return pointers.on_host(address, form, capsule, layout, fmt)
    if tensor.device_type not in GPUS:
        raise BufferError(f"its capsule is on the device type {tensor.device_type}")
    return pointers.on_gpu(
        address, form, capsule, layout, fmt, index=tensor.device_id, written_on=written_on
    )


def _through_torch(producer: Any, layout: Any, fmt: Any) -> Placed:
    """Wrap memory on a device that only torch can reach."""
    capsule = _ask(producer)
    tensor, managed = _opened(capsule)
    # torch drops the read-only flag, and may abort on a negative stride.
    if tensor.strides and any(stride < 0 for stride in tensor.strides[: tensor.ndim]):
        raise BufferError("it has a negative stride, and is on a device that needs torch")
    read_only = managed is None or bool(managed.flags & _READ_ONLY)
    return torch_tensors.wrap(torch.from_dlpack(capsule), layout, fmt, read_only=read_only)


def has_versions(source: Placed) -> bool:
    """Tell whether the library that would export `source` makes capsules that carry flags."""
    return _torch_has_versions() if source.on_torch_device else NUMPY_HAS_VERSIONS


@functools.cache
def _torch_has_versions() -> bool:
    return "max_version" in inspect.signature(torch.Tensor.__dlpack__).parameters


def unwrap(source: Placed, stream: int | None, versioned: bool, copied: bool) -> Any:
    """Return a capsule of a dense tensor with plain strides, which is ready on `stream`."""
    desc, storage = source.desc, source.storage
    options: dict[str, Any] = {"max_version": VERSION} if versioned and has_versions(source) else {}
    if source.on_host:
        capsule = numpy_arrays.unwrap(source).__dlpack__(**options)
    else:
        assert isinstance(storage, TorchBuffer)
        view = source.tensor(write=not desc.read_only)
        if desc.dtype.itemsize == 1 and not desc.dtype.in_numpy:
            view = view.view(torch.uint8)  # An old torch exports no float8.
        if storage.order is not None:
            if stream != -1:
                storage.share(streams.from_protocol(stream))
            stream = -1
        # torch exports only from the current GPU.
        with torch.cuda.device_of(view):
            capsule = view.__dlpack__(stream=stream, **options)
    tensor, managed = _opened(capsule)
    if not desc.dtype.in_numpy:
        tensor.dtype = _code_of(desc.dtype)
    if managed is not None:
        managed.flags |= _READ_ONLY * desc.read_only | _IS_COPIED * copied
    return capsule
