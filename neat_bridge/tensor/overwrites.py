"""Keep metas true when a result's memory is written again, through `out=`.

A meta tells where one frame's pixels lie. So each tensor that shows rewritten memory gets the new
frame's meta, or none.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakSet

from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.layout import N
from neat_bridge.metadata.strides import extent


class _Place(NamedTuple):
    """Where one frame's result lies in a storage, whatever the order of its axes."""

    low: int
    high: int
    axes: frozenset[tuple[int, int]]


def link(tensor: Any, view: Any) -> None:
    """Have a write through either of two tensors on one storage reach the other's metas."""
    vars(tensor.storage).setdefault("_linked", WeakSet()).update((tensor, view))


def overwritten(out: Any, result: Placed) -> None:
    """Bring up to date the Tensor `out`, and those linked with it, now that it holds `result`."""
    if out._placed.desc.semantic._has_meta():
        out._placed = result
    others = [each for each in vars(result.storage).get("_linked", ()) if each is not out]
    written = _metas(result.desc) if others else {}
    for tensor in others:
        desc = tensor._placed.desc
        old = _metas(desc)
        new = [
            written.get(place) if any(_meet(place, other) for other in written) else meta
            for place, meta in old.items()
        ]
        if any(first is not second for first, second in zip(old.values(), new, strict=True)):
            if desc.semantic.preprocess:
                semantic = replace(desc.semantic, preprocess=new[0])
            else:
                whole = None not in new and len(new) == len(desc.semantic.preprocess_batch)
                semantic = replace(desc.semantic, preprocess_batch=new if whole else ())
            tensor._placed = tensor._placed.viewed(desc._replace(semantic=semantic))


def _metas(desc: Description) -> dict[_Place, Any]:
    single, batch = desc.semantic.preprocess, desc.semantic.preprocess_batch
    shape, strides, step = list(desc.shape), list(desc.strides), 0
    if batch and not single:
        axis = desc.axes.index(N)
        shape[axis], step = 1, strides[axis]
    low, high = extent(tuple(shape), tuple(strides), desc.dtype.itemsize)
    axes = frozenset(axis for axis in zip(shape, strides, strict=True) if axis[0] > 1)
    return {
        _Place(desc.offset + index * step + low, desc.offset + index * step + high, axes): meta
        for index, meta in enumerate((single,) if single else batch)
    }


def _meet(first: _Place, second: _Place) -> bool:
    return first.low < second.high and second.low < first.high
