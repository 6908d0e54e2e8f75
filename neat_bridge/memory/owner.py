"""Arrays over raw memory, and the object that keeps that memory alive for them.

NumPy collapses `.base` to the first object that is no ndarray. An `_Owner` is such an object, so
every slice, reshape, memoryview and torch tensor made from its array refers to it, and it dies with
the last of them.
"""

from __future__ import annotations

import ctypes
import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neat_bridge.errors import BridgeTypeError, BridgeValueError, ReadOnlyError
from neat_bridge.metadata.parsing import as_int

Array = NDArray[Any]

# NumPy takes a null pointer as a request to allocate, so empty memory points here instead.
_NOWHERE = np.zeros(1, np.uint8)

# ctypes gives the base of its typed pointers no public name.
_POINTERS: Any = (ctypes.c_void_p, ctypes.c_char_p, *ctypes.POINTER(ctypes.c_char).__bases__)


class _Owner:
    """Has no finaliser, since Python discards a Ctrl-C that lands in one."""

    def __init__(self, interface: dict[str, Any], pin: Array | None, keepalive: object) -> None:
        self.__array_interface__ = interface
        self._pin = pin
        self._keepalive = keepalive


class _Releaser(_Owner):
    release: Callable[[], object] | None = None

    def __del__(self) -> None:
        # The pin goes first, or `release` could not close the buffer that it pins.
        self._pin = None
        if self.release is not None:
            self.release()


class _Borrower(_Owner):
    """Each has a finaliser of its own, which can be a builtin and so out of a Ctrl-C's reach."""

    __slots__ = ("__del__",)
    __del__: Callable[[], object]


def _owned(
    interface: dict[str, Any],
    pin: Array | None,
    keepalive: object = None,
    release: Callable[[], object] | None = None,
) -> Array:
    if release is None:
        return np.asarray(_Owner(interface, pin, keepalive))
    owner = _Releaser(interface, pin, keepalive)
    owner.release = release
    return np.asarray(owner)


def address_of(array: Array) -> int:
    """Return the address of an array's first element."""
    return int(array.__array_interface__["data"][0])


def wrap_pointer(
    address: int,
    size: int,
    *,
    writable: bool,
    keepalive: object,
    release: Callable[[], object] | None = None,
) -> Array:
    """Return `size` bytes at `address` as a 1-D array.

    `keepalive` lives as long as anything made from the array does. Then `release` runs, once.
    """
    pointer = (address or address_of(_NOWHERE), not writable)
    interface = {"version": 3, "typestr": "|u1", "shape": (size,), "data": pointer}
    return _owned(interface, None, keepalive, release)


def guarded(array: Array, keepalive: object, release: Callable[[], object] | None = None) -> Array:
    """Return the same memory as an array with an owner, as `wrap_pointer` does."""
    return _owned(array.__array_interface__, array, keepalive, release)


def lent(block: Array, spares: deque[Array]) -> Array:
    """Return the same memory. `block` joins `spares` when nothing refers to it any more."""
    owner = _Borrower(block.__array_interface__, block, None)
    owner.__del__ = partial(spares.append, block)
    return np.asarray(owner)


def force_writable(array: Array) -> Array:
    """Return the same memory as an array that claims to be writable."""
    if array.flags.writeable:
        return array
    interface = array.__array_interface__ | {"data": (address_of(array), False)}
    return _owned(interface, array)


def read_only(array: Array) -> Array:
    """Return a view that cannot be written through."""
    view = array.view()
    view.setflags(write=False)
    return view


def as_address(data: Any) -> int | None:
    """Return the address that `data` stands for, or None if it is no pointer.

    A ctypes pointer and a NumPy integer are buffers too, but of the address's own bytes.
    """
    if isinstance(data, _POINTERS):
        return ctypes.cast(data, ctypes.c_void_p).value or 0
    return int(data) if isinstance(data, (int, np.integer)) else None


def bytes_of(data: Any, size_bytes: Any = None) -> Array:
    """Return a contiguous buffer, or `size_bytes` at an address, as a 1-D array of bytes."""
    size = None if size_bytes is None else as_int(size_bytes, "size_bytes", 0)
    if (address := as_address(data)) is not None:
        if size is None or not (0 < address < 1 << 64 or address == size == 0) or size >= 1 << 63:
            raise BridgeValueError(
                f"The pointer is {address:#x}, and size_bytes {size}. Give an address and its size."
            )
        return wrap_pointer(address, size, writable=True, keepalive=data)
    try:
        # A record's format has the names of its fields between colons.
        if "O" in re.sub(":[^:]*:", "", memoryview(data).format):
            raise TypeError("it holds Python objects")
        # frombuffer pins an mmap or a SharedMemory, which could otherwise close under the array.
        array = np.frombuffer(data, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise BridgeTypeError(
            f"A {type(data).__name__} cannot serve as raw bytes ({error}). "
            "Pass a contiguous buffer, such as a bytearray, an mmap or a packed ndarray."
        ) from None
    if size is not None and size > array.size:
        raise BridgeValueError(
            f"{size:,} bytes are needed, but the buffer has {array.size:,}. Pass a larger buffer."
        )
    return array[:size]


def require_writable(array: Array, what: str) -> Array:
    """Return `array`, which is `what`, if it can be written."""
    if not array.flags.writeable:
        raise ReadOnlyError(f"{what} is read-only. Pass writable memory, such as a bytearray.")
    return array
