"""Read the call stack: whose code is running, and which of the user's lines is behind it."""

from __future__ import annotations

import inspect
import os
import re
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

from neat_bridge.auditing.findings import Site

_AUDITING = os.path.dirname(__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_INSTALLED = re.compile(r".*[\\/](?:site|dist)-packages[\\/]([^\\/.]+)")
_GENERATED_BY_TORCH = re.compile(r"^<eval_with_key>|[\\/]torchinductor_[^\\/]+[\\/]")
# These report copies under their own names, so they are never the library in between.
_WATCHED = frozenset({"torch", "numpy", "cv2", "PIL", "neat_bridge"})

USER, AUDITOR, PYTHON, IMPORTER = "<user>", "<auditor>", "<python>", "<importer>"


@lru_cache(maxsize=4096)
def owner(file: str) -> str:
    """Return the installed package that a file belongs to, or one of the four marks above."""
    if file.startswith(_PACKAGE):
        return AUDITOR if file.startswith(_AUDITING) else "neat_bridge"
    if installed := _INSTALLED.match(file):
        return installed[1]
    if _GENERATED_BY_TORCH.search(file):
        return "torch"
    if file.startswith("<frozen importlib"):
        return IMPORTER
    return PYTHON if file.startswith(_STANDARD) else USER


def home_of(file: str) -> str:
    """Return the installed package that counts as the user's code when `file` is theirs."""
    package = owner(file)
    return USER if package.startswith("<") or package == "neat_bridge" else package


def calling_frame() -> FrameType | None:
    """Return the frame that called the function which calls this."""
    frame = inspect.currentframe()
    return frame and frame.f_back and frame.f_back.f_back


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame, then each of its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def entry_point(frame: FrameType | None, package: str) -> str | None:
    """Return the function by which `package` was entered, if `frame` is inside that package."""
    name = None
    for caller in outward(frame):
        if owner(caller.f_code.co_filename) != package:
            break
        name = caller.f_code.co_name
    return name


def user_site(frame: FrameType | None, home: str, fallback: Site, foreign: bool) -> Site | None:
    """Return the nearest line of the user's code, or of the installed package `home`.

    None means that the work is not the user's: a library did it while being imported, or it is
    `foreign` work done for this library, which records its own.
    """
    via = ""
    for caller in outward(frame):
        file = caller.f_code.co_filename
        package = owner(file)
        if package in (USER, home):
            return Site(file, caller.f_lineno or 0, via)
        if package == AUDITOR:
            continue
        # Under a drop-in transform, a step that could not be fused is still its library's copy.
        if foreign and (package == IMPORTER or (package == "neat_bridge" and not via)):
            return None
        if not package.startswith("<") and package not in _WATCHED:
            via = package
    return fallback._replace(via=via)
