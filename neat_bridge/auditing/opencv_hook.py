"""OpenCV's conversions, and its silent copies of inputs that a Mat cannot describe."""

from __future__ import annotations

import pkgutil
import sys
import threading
import time
from contextlib import ExitStack
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from neat_bridge.auditing.advice import INPUT_COPY
from neat_bridge.auditing.findings import Copy, describe, kinds_by_name, names
from neat_bridge.auditing.patching import patch
from neat_bridge.auditing.watch import is_watched, record
from neat_bridge.conversion.kinds import ConversionKind

_PACKS = """
    flip flipND rotate transpose transposeND split merge hconcat vconcat repeat copyTo
    extractChannel
"""
_CONVERTS = """
    cvtColor cvtColorTwoPlane demosaicing resize pyrDown pyrUp copyMakeBorder warpAffine
    warpPerspective remap getRectSubPix convertScaleAbs convertFp16 normalize blobFromImage
    blobFromImages blobFromImageWithParams blobFromImagesWithParams
"""
_KINDS = kinds_by_name(_PACKS, _CONVERTS)
_CODECS = names("imread imreadmulti imdecode imdecodemulti imencode read retrieve")
# Methods cannot be wrapped. These return no array, so whatever they allocate is a copy of an input.
METHODS = frozenset({"write", "setInput"})


class _Call(threading.local):
    blocks: list[tuple[int, int]] | None = None


_call = _Call()


def claim(address: int, size: int) -> bool:
    """Take an allocation if a wrapped function is running on this thread."""
    if _call.blocks is None:
        return False
    _call.blocks.append((address, size))
    return True


def is_function(function: BuiltinFunctionType) -> bool:
    """Tell whether this is one of OpenCV's own functions, unwrapped."""
    current = getattr(sys.modules.get("cv2"), function.__name__, None)
    return getattr(current, "__wrapped__", current) is function


def from_allocation(name: str, size: int) -> Copy | None:
    """Class an allocation made by a method, or by a function imported before the audit began."""
    if name in METHODS or name in ("imwrite", "imshow"):
        return Copy("opencv", name + INPUT_COPY, ConversionKind.Pack, size)
    return None if name in _CODECS else Copy("opencv", name, _KINDS.get(name), size)


def _arrays(value: object) -> list[np.ndarray[Any, Any]]:
    items = value if isinstance(value, (tuple, list)) else (value,)
    return [item for item in items if isinstance(item, np.ndarray)]


def _describe(arrays: list[np.ndarray[Any, Any]]) -> str:
    if not arrays:
        return ""
    first = arrays[0]
    text = describe(first.dtype, first.shape, first.flags.c_contiguous)
    return text if len(arrays) == 1 else f"{len(arrays)} x {text}"


class _Wrapped:
    """Stands for a builtin. Like one, and unlike a Python function, it does not bind to a class."""

    def __init__(self, module: str, name: str, function: BuiltinFunctionType) -> None:
        self.__wrapped__ = function
        self.__doc__ = function.__doc__
        self._module, self._name = module, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self._module}:{self._name}",)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # waitKey runs the user's callbacks, whose allocations are their own.
        if self._name.startswith(("waitKey", "pollKey")) or not is_watched():
            return self.__wrapped__(*args, **kwargs)
        blocks: list[tuple[int, int]] = []
        outer, start_ns = _call.blocks, time.perf_counter_ns()
        try:
            _call.blocks = blocks
            result = self.__wrapped__(*args, **kwargs)
        finally:
            _call.blocks = outer
        if blocks or self._name in _KINDS:
            self._record((*args, *kwargs.values()), result, blocks, start_ns)
        return result

    def _record(
        self, args: tuple[Any, ...], result: Any, blocks: list[tuple[int, int]], start_ns: int
    ) -> None:
        name, outputs = self._name, _arrays(result)
        inputs = [array for value in args for array in _arrays(value)]
        is_known = name in _KINDS or name in _CODECS
        # Asking for addresses is slow, and the usual call allocates nothing but its result.
        if (
            not is_known
            or len(blocks) > len(outputs)
            or not all(a.flags.c_contiguous for a in inputs)
        ):
            returned = {array.ctypes.data for array in outputs}
            for address, size in blocks:
                if address not in returned:
                    record(_temporary(name, size, inputs), start_ns, by_allocation=True)
                elif not is_known:
                    record(Copy("opencv", name, None, size), by_allocation=True)
        if name in _KINDS and outputs:
            size = sum(array.nbytes for array in outputs)
            sides = _describe(inputs[:1]), _describe(outputs)
            record(Copy("opencv", name, _KINDS[name], size, *sides), start_ns)


def _temporary(name: str, size: int, inputs: list[np.ndarray[Any, Any]]) -> Copy:
    """Class a block that a function allocated and did not return."""
    for array in inputs:
        if size == array.nbytes and not (array.flags.c_contiguous and array.flags.aligned):
            return Copy("opencv", name + INPUT_COPY, ConversionKind.Pack, size, _describe([array]))
    return Copy("opencv", name, None, size)


def install(undo: ExitStack, cv2: Any) -> None:
    """Wrap the functions of `cv2` and `cv2.dnn` until `undo` closes."""
    for path, module in (("cv2", cv2), ("cv2.dnn", getattr(cv2, "dnn", None))):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if isinstance(value, BuiltinFunctionType):
                patch(undo, module, name, _Wrapped(path, name, value))
