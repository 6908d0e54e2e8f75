"""Arithmetic on shapes and byte strides.

The stride of an axis of length 1, and every stride of an empty shape, addresses nothing.
Libraries rewrite them freely, so nothing here depends on them.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

Ints = tuple[int, ...]


def packed_strides(shape: Ints, itemsize: int) -> Ints:
    """Return the strides of tight row-major order."""
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length or 1
    return tuple(reversed(strides))


def tidy_strides(shape: Ints, strides: Ints, itemsize: int) -> Ints:
    """Replace the strides that address nothing and that torch would still reject."""
    if 0 in shape:
        return packed_strides(shape, itemsize)
    return tuple(
        itemsize if length == 1 and (stride < 0 or stride % itemsize) else stride
        for length, stride in zip(shape, strides, strict=True)
    )


def is_packed(shape: Ints, strides: Ints, itemsize: int) -> bool:
    """Tell whether the elements lie in tight row-major order."""
    axes = zip(shape, strides, packed_strides(shape, itemsize), strict=True)
    return 0 in shape or all(length == 1 or stride == tight for length, stride, tight in axes)


def extent(shape: Ints, strides: Ints, itemsize: int) -> tuple[int, int]:
    """Return the first byte addressed and the one after the last, from the first element."""
    if 0 in shape:
        return 0, 0
    low, high = 0, itemsize
    for length, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high


def overlaps_itself(shape: Ints, strides: Ints, itemsize: int) -> bool:
    """Tell whether two elements may share a byte. Axes that interleave count as overlapping."""
    if 0 in shape:
        return False
    covered = itemsize
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < covered:
            return True
        covered += (length - 1) * stride
    return False


def reshaped_strides(shape: Ints, strides: Ints, target: Ints, itemsize: int) -> Ints | None:
    """Return the strides that show the same elements as `target`, or None if there are none."""
    if is_packed(shape, strides, itemsize):
        return packed_strides(target, itemsize)
    # Neighbouring axes that step as one form a run. Each new axis must lie inside a single run.
    runs: list[tuple[int, int]] = []
    for length, stride in zip(shape, strides, strict=True):
        if length == 1:
            continue
        if runs and runs[-1][1] == length * stride:
            length *= runs.pop()[0]
        runs.append((length, stride))
    result = []
    left, stride = 1, itemsize
    for length in reversed(target):
        if left == 1 and length > 1:
            left, stride = runs.pop()
        if left % length:
            return None
        result.append(stride)
        left, stride = left // length, stride * length
    return tidy_strides(target, tuple(reversed(result)), itemsize)


def blocks(shape: Ints, most: int) -> Iterator[tuple[slice, ...]]:
    """Cut `shape` into row-major blocks of at most `most` elements, each of the same rank."""
    steps = []
    for length in reversed(shape):
        steps.append(max(1, min(length, most)))
        most //= steps[-1]
    cuts = (
        [slice(start, start + step) for start in range(0, length, step)]
        for length, step in zip(shape, reversed(steps), strict=True)
    )
    return product(*cuts)
