"""Which of its two passes Pillow runs first. The rule changed in 12.2, and again in 13."""

from __future__ import annotations

import functools
import re

from neat_bridge.pixels.specs import Axis


def pillow_goes_vertical_first(rows: Axis, columns: Axis) -> bool:
    """Tell what the installed Pillow would do, or Pillow 13 if there is none."""
    lost_rows = rows.length - rows.resized
    if lost_rows <= 0:
        return False
    version = _pillow_version()
    if version >= (13,):
        return lost_rows > 2 * (columns.length - columns.resized)
    return version >= (12, 2) and rows.length > 100 * columns.length


@functools.cache
def _pillow_version() -> tuple[int, ...]:
    try:
        from PIL import __version__
    except ImportError:
        return (13,)
    return tuple(map(int, re.findall(r"\d+", __version__)[:2]))
