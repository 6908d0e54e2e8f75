"""Choose between the C++ kernels and their torch fallback."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from neat_bridge.pixels import fallback, native
from neat_bridge.pixels.specs import Image, Job, Levels

_UINT8 = np.dtype(np.uint8)


def kernel_name() -> str:
    """Return the instruction set of the kernels in use, or "torch" if they were not built."""
    return native.isa() if native.available() else "torch"


def resample(jobs: Sequence[Job], levels: Levels, threads: int) -> None:
    """Fill each job's output. The fallback runs on torch's own threads, whatever `threads` is."""
    compiled = []
    for job in jobs:
        if levels.dtype in native.OUTPUT_DTYPES and _suits_kernels(job.source, job.out):
            compiled.append(job)
        else:
            fallback.resample(job, levels)
    if compiled:
        native.resample(compiled, levels, threads)


def convert(source: Image, target: Image) -> None:
    """Write `source` into `target`, which has the same size and another pixel format."""
    if _suits_kernels(source, target.planes[0]):
        native.convert(source, target)
    else:
        fallback.convert(source, target)


def copy(target: np.ndarray[Any, Any], source: np.ndarray[Any, Any]) -> None:
    """Copy between arrays of one shape and dtype, with any strides."""
    if not native.copy(target, source):
        np.copyto(target, source)


def _suits_kernels(source: Image, out: Any) -> bool:
    first = source.planes[0]
    if not (isinstance(first, np.ndarray) and isinstance(out, np.ndarray)):
        return False
    if first.dtype != _UINT8 and not source.fmt.traits.is_yuv:
        return False
    if native.available():
        return True
    _warn_of_missing_kernels()
    return False


@functools.cache
def _warn_of_missing_kernels() -> None:
    warnings.warn(
        "neat_bridge's C++ kernels were not built, so pixels go through torch operations, which "
        "are slower. Install a C++17 compiler and Python's headers (python3-dev), then reinstall "
        "neat_bridge from its source.",
        RuntimeWarning,
        stacklevel=1,
    )
