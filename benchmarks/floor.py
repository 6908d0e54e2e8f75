"""The memory floor: read the source rows that a filter needs and write the output, nothing more.

NumPy cannot read scattered rows without also writing them, so this is a few lines of C, compiled
on first use.
"""

from __future__ import annotations

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import neat_bridge as nb
from neat_bridge.pixels.fallback.taps import taps_of
from neat_bridge.pixels.specs import Geometry
from neat_bridge.preprocess.plan import Form

_SOURCE = """
#include <stdint.h>
#include <string.h>

/* One load brings in a whole cache line. Reads and writes take turns, as they do in a kernel. */
int64_t touch(const uint8_t* source, const int64_t* starts, int64_t rows, int64_t row_bytes,
              uint8_t* out, int64_t out_bytes) {
    int64_t sum = 0, written = 0;
    for (int64_t row = 0; row < rows; ++row) {
        const uint8_t* ahead = source + starts[row + 2 < rows ? row + 2 : row];
        for (int64_t at = 0; at < row_bytes; at += 64) {
            sum += source[starts[row] + at];
            __builtin_prefetch(ahead + at);
        }
        const int64_t due = row + 1 == rows ? out_bytes : out_bytes * (row + 1) / rows / 64 * 64;
        memset(out + written, 1, due - written);
        written = due;
    }
    return sum;
}
"""


@functools.cache
def _touch() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "floor.so")
        command = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-shared", "-fPIC", "-xc", "-"]
        subprocess.run([*command, "-o", library], input=_SOURCE, text=True, check=True)
        touch = ctypes.CDLL(str(library)).touch
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    touch.argtypes = (pointer, pointer, count, count, pointer, count)
    return touch


def floor(
    like: np.ndarray, geometry: Geometry, out_bytes: int, *, nv12: bool = False
) -> Callable[[np.ndarray], object]:
    """Return a call that moves the memory of this geometry, for any frame laid out as `like`.

    Args:
        like: A contiguous (height, width, channels) frame, or with `nv12` a (3h/2, w) one.
        geometry: What is resampled. Rows whose every weight is 0 are not read.
        out_bytes: The size of the output, which is kept between calls.
        nv12: Read the chroma rows under those luma rows too.
    """
    down, across = taps_of(geometry)
    rows = np.unique(down.index[abs(down.weight) > 1e-9])
    if nv12:
        rows = np.concatenate([rows, len(like) // 3 * 2 + np.unique(rows // 2)])
    pitch, step = like.strides[:2]
    first, last = int(across.index.min()), int(across.index.max())
    starts, out = rows * pitch + first * step, np.empty(out_bytes, np.uint8)
    fixed = (starts.ctypes, len(starts), (last + 1 - first) * step, out.ctypes, out_bytes)
    touch = _touch()
    return lambda frame: touch(frame.ctypes.data, *fixed)


def geometry_of(rule: Any, size: tuple[int, int]) -> Geometry:
    """Return what a resize rule does to a frame of this (height, width)."""
    form = Form(*size, nb.PixelFormat.RGB, nb.TensorDType.UInt8, nb.Device())
    return nb.Preprocess(rule)._pass(form, None, False).geometry
