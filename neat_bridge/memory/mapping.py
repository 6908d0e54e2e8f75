"""A window through which the host reads or writes a storage."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.memory.owner import Array, bytes_of, guarded
from neat_bridge.metadata.parsing import Named

if TYPE_CHECKING:
    from typing_extensions import Self


class MapMode(Named):
    """What a mapping will be used for."""

    Read = 0
    Write = 1
    ReadWrite = 2


class Mapping:
    """Mapped bytes, and a context manager that lets go of them.

    The `unmap` callback runs exactly once: when the mapping has been closed or dropped, and the
    last array made from `data` has died too. No view is ever left dangling.

    Args:
        data: A contiguous buffer, or an address.
        size_bytes: Its size; needed with an address.
        unmap: Called with no arguments when the memory is no longer in use.
        keepalive: Any object that must live as long as the memory is in use.

    Attributes:
        size_bytes: The size of the window.
        keepalive: The object given as `keepalive`, until the mapping is closed.
    """

    def __init__(
        self,
        data: Any = b"",
        size_bytes: int | None = None,
        unmap: Callable[[], object] | None = None,
        keepalive: object = None,
    ) -> None:
        if unmap is not None and not callable(unmap):
            raise BridgeTypeError(f"unmap is {unmap!r}. Pass a function of no arguments, or None.")
        given = bytes_of(data, size_bytes)
        self._bytes: Array | None = guarded(given, keepalive, unmap)
        self._data: memoryview | None = None
        self.size_bytes: int = given.size
        self.keepalive = keepalive

    @property
    def data(self) -> memoryview:
        """The bytes; read-only unless they were mapped for writing."""
        if self._data is None:
            self._data = self._array().data
        return self._data

    def unmap(self) -> None:
        """Close the mapping. Closing it again does nothing."""
        if self._data is not None:
            # A consumer that still holds this very memoryview keeps the memory mapped instead.
            with contextlib.suppress(BufferError):
                self._data.release()
        self._data = self._bytes = self.keepalive = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unmap()

    def _array(self) -> Array:
        if self._bytes is None:
            raise BridgeValueError("This mapping is closed. Call map() again.")
        return self._bytes

    def __repr__(self) -> str:
        return f"<Mapping of {self.size_bytes:,} bytes{', closed' * (self._bytes is None)}>"


def take_bytes(mapping: Mapping) -> Array:
    """Close `mapping`, and return the array that alone keeps its memory mapped from now on."""
    array = mapping._array()
    mapping.unmap()
    return array
