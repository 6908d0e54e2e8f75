"""NumPy's copies: its allocator gives the bytes, and the running instruction gives the name."""

from __future__ import annotations

import copy
import importlib
import sys
import threading
import warnings
from contextlib import ExitStack
from types import BuiltinFunctionType, FrameType, ModuleType

from neat_bridge.auditing import bytecode, opencv_hook
from neat_bridge.auditing.findings import Copy, Hint, kinds_by_name, names
from neat_bridge.auditing.frames import AUDITOR, calling_frame, entry_point, owner
from neat_bridge.auditing.watch import record
from neat_bridge.conversion.kinds import ConversionKind

try:
    _allocator: ModuleType | None = importlib.import_module("neat_bridge.auditing._allocator")
except (ImportError, AttributeError):  # It was not built, or NumPy has moved its C API.
    _allocator = None

_PACKS = """
    array asarray asanyarray ascontiguousarray asfortranarray require copy deepcopy reshape ravel
    flatten concatenate concat stack hstack vstack dstack column_stack block append insert delete
    repeat tile roll take take_along_axis compress index
"""
_CONVERTS = "astype pad byteswap float16 float32 float64 uint8 uint16 int8 int16 int32 int64"
_KINDS = kinds_by_name(_PACKS, _CONVERTS)
_DTYPE_SECOND = names("array asarray asanyarray ascontiguousarray asfortranarray")
_UNKNOWN_CALL = bytecode.Activity(())
# These make new data, or room for it, so that there is nothing that they could have shared.
_SOURCES = names("""
    empty zeros ones full empty_like zeros_like ones_like full_like ndarray arange linspace eye
    identity indices meshgrid load loadtxt genfromtxt fromfile fromiter read read_array retrieve
    rand randn randint random random_sample integers normal standard_normal uniform
""")


def on_allocation(address: int, size: int) -> None:
    """Record a block that NumPy has just allocated for the caller's current instruction."""
    if opencv_hook.claim(address, size):
        return
    frame = calling_frame()
    if frame is None or owner(frame.f_code.co_filename) == AUDITOR:
        return
    if (seen := _classify(frame, size)) is not None:
        record(seen, by_allocation=True)


def _classify(frame: FrameType, size: int) -> Copy | None:
    call = _UNKNOWN_CALL
    # The copy module calls an array's method under the name of a local variable.
    in_copy = frame.f_globals is vars(copy)
    if (name := frame.f_code.co_name if in_copy else entry_point(frame, "numpy")) is None:
        call = bytecode.activity(frame.f_code, frame.f_lasti)
        name, in_opencv = _resolve(frame, call.path)
        if in_opencv or (name in opencv_hook.METHODS and "cv2" in sys.modules):
            return opencv_hook.from_allocation(name, size)
    if name in _SOURCES:
        return None
    kind, hint = _KINDS.get(name), None
    has_dtype = "dtype" in call.keywords or (name in _DTYPE_SECOND and call.positional > 1)
    if kind is not None and has_dtype:
        kind = ConversionKind.Convert
    elif name == "flatten":
        hint = Hint.Flattened
    elif name == "array" and call.argument != bytecode.DISPLAY:
        is_list = isinstance(frame.f_globals.get(call.argument), (list, tuple))
        hint = None if is_list else Hint.ArrayCalled
    return Copy("numpy", name, kind, size, hint=hint)


def _resolve(frame: FrameType, path: tuple[str, ...]) -> tuple[str, bool]:
    """Return the function's own name, whatever it was imported as, and whether it is OpenCV's."""
    root = frame.f_globals.get(path[0])
    if isinstance(root, ModuleType):
        is_random = "random" in (*root.__name__.split("."), *path[1:-1])
        return "random" if is_random else path[-1], root.__name__.startswith("cv2")
    if len(path) == 1 and isinstance(root, BuiltinFunctionType):
        return root.__name__, opencv_hook.is_function(root)
    return path[-1], type(root).__module__.startswith("cv2")


def observe(min_bytes: int | None) -> None:
    """Be told of allocations of at least this size, wherever `install` is in force."""
    if _allocator is not None:
        callback = None if min_bytes is None else on_allocation
        size = min(min_bytes or 1, sys.maxsize)
        _allocator.observe(callback, size, threading.main_thread().ident or 0)


def install(undo: ExitStack) -> None:
    """Watch the allocations of the current thread or task until `undo` closes."""
    if _allocator is not None:
        undo.callback(_allocator.restore, _allocator.install())
    else:
        warnings.warn(
            "This audit cannot see NumPy's copies, nor OpenCV's copies of its inputs: the "
            "allocation hook was not built, or does not load with this NumPy. Install a C++17 "
            "compiler, then reinstall the newest neat_bridge.",
            RuntimeWarning,
            stacklevel=1,
        )
