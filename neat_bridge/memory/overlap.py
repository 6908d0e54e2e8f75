"""Whether two tensors share memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from neat_bridge.memory.placed import Placed

# The exact test is exponential at worst. Real frames take a handful of steps.
_MOST_WORK: Any = 10_000


def overlaps(first: Placed, second: Placed) -> bool:
    """Tell whether a byte may belong to both. Exact for plain host memory, else by byte range."""
    if first.desc.device != second.desc.device:
        return False
    return any(_dense_overlap(a, b) for a in first.parts() for b in second.parts())


def _dense_overlap(first: Placed, second: Placed) -> bool:
    same = first.storage is second.storage
    # Each mapping of one storage can have an address of its own, so those are compared by offset.
    if (same and first.storage.map_fn) or first.on_torch_device or second.on_torch_device:
        (a_low, a_high), (b_low, b_high) = first.span(), second.span()
        shift = 0 if same else (second.storage.data or 0) - (first.storage.data or 0)
        return max(a_low, b_low + shift) < min(a_high, b_high + shift)
    try:
        return np.shares_memory(first.array(), second.array(), max_work=_MOST_WORK)
    except (np.exceptions.TooHardError, OverflowError):
        return True
