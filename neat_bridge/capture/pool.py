"""Buffers that are used again, but only once nothing refers to them."""

from __future__ import annotations

import math
from collections import deque

from neat_bridge.memory import owner
from neat_bridge.memory.host import aligned_bytes
from neat_bridge.memory.owner import Array


class BufferPool:
    """Lends uint8 arrays, and keeps at most `spares` of those that come back.

    A buffer comes back when the last array, slice or torch tensor over it dies. That can be on any
    thread, in the middle of a garbage collection, so there is no lock: a deque's ends are atomic.
    """

    def __init__(self, spares: int) -> None:
        self._free: deque[Array] = deque(maxlen=spares)

    def take(self, shape: tuple[int, ...]) -> Array:
        """Return an array that nothing else refers to. An empty pool allocates."""
        size, free = math.prod(shape), self._free
        try:
            while (block := free.pop()).size != size:
                pass  # Left over from before the frames changed size.
        except IndexError:
            block = aligned_bytes(size)
        return owner.lent(block.reshape(shape), free)

    def close(self) -> None:
        """Free the spares. Buffers on loan stay valid, and are freed with the last of them."""
        self._free.clear()
        self._free = deque(maxlen=0)
