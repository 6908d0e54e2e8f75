"""Exceptions. Each derives from `BridgeError` and from the builtin that fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class BridgeError(Exception):
    """Base of every error that this library raises."""


class BridgeValueError(BridgeError, ValueError):
    """An argument has the right type and a value that cannot work."""


class BridgeTypeError(BridgeError, TypeError):
    """An argument has the wrong type."""


class BridgeIndexError(BridgeError, IndexError):
    """An index lies outside its axis."""


class ReadOnlyError(BridgeValueError):
    """A write was asked of read-only memory."""


class LimitError(BridgeValueError):
    """A rank, image side or output size is past the limits; see `set_limits`."""


class ConstraintError(BridgeValueError):
    """No steps can make a tensor meet a constraint.

    Attributes:
        mismatches: A sentence for each mismatch that would remain.
    """

    def __init__(self, message: str, mismatches: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.mismatches = list(mismatches)


class ExchangeError(BridgeError, BufferError):
    """Memory cannot be exchanged with another library in the form asked for."""


class ConversionError(BridgeError, BufferError):
    """A conversion was refused before it touched any data.

    Attributes:
        trace: The refused `ConversionTrace`.
    """

    def __init__(self, message: str, trace: Any = None) -> None:
        super().__init__(message)
        self.trace = trace


class CopyRequiredError(ConversionError, ValueError):
    """Only a copy would do, under `copy=False` or in `view`. A `ValueError` too, as in NumPy."""


class DeviceError(BridgeError, RuntimeError):
    """A device is missing, or its memory cannot be reached in the way asked for."""


class SourceError(BridgeError, OSError):
    """A file, camera or stream cannot be opened, read or written."""


class MissingDependencyError(BridgeError, ImportError):
    """An optional library is not installed."""


class OutOfMemoryError(BridgeError, MemoryError):
    """The system refused an allocation."""
