"""Whether two tensors share memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from neat_bridge.memory.placed import Placed

# The exact test is exponential at worst. Real frames take a handful of steps.
_MOST_WORK: Any = 10_000


def overlaps(first: Placed, second: Placed) -> bool:
    """Tell whether a byte may belong to both. Exact on the host, and by byte range elsewhere."""
    if first.desc.device != second.desc.device:
        return False
    return any(_dense_overlap(a, b) for a in first.parts() for b in second.parts())


def _dense_overlap(first: Placed, second: Placed) -> bool:
    if first.on_torch_device or second.on_torch_device:
        (a_low, a_high), (b_low, b_high) = first.span(), second.span()
        shift = (second.storage.data or 0) - (first.storage.data or 0)
        return max(a_low, b_low + shift) < min(a_high, b_high + shift)
    try:
        return np.shares_memory(first.array(), second.array(), max_work=_MOST_WORK)
    except (np.exceptions.TooHardError, OverflowError):
        return True
