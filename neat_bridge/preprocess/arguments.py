"""Check what callers pass to `Preprocess` and its resize rules."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.limits import check_limit
from neat_bridge.metadata.meta import require_coordinates
from neat_bridge.metadata.parsing import as_finite, as_int, as_ints
from neat_bridge.metadata.torch_memory import require_memory

# (x1, y1, x2, y2) in whole pixels.
Box = tuple[int, int, int, int]


def as_side(value: Any, name: str) -> int:
    """Return the length of one side of a result."""
    side = as_int(value, name, 1)
    check_limit("max_side", side, name)
    return side


def as_size(value: Any, name: str) -> tuple[int, int]:
    """Return (height, width) from that pair or from one int."""
    require_memory(value, name)
    sides = _listed(value)
    if len(sides) not in (1, 2):
        raise BridgeValueError(f"{name} is {value!r}. Pass (height, width), or one int.")
    return as_side(sides[0], name), as_side(sides[-1], name)


def as_per_channel(value: Any, name: str) -> tuple[float, ...]:
    """Return one finite number, or three."""
    require_memory(value, name)
    items = _listed(value.reshape(-1) if _is_array(value) else value)
    if len(items) not in (1, 3):
        raise BridgeValueError(f"{name} is {value!r}. Pass one number, or one per channel.")
    return tuple(as_finite(item, name) for item in items)


def as_flag(value: Any, name: str) -> bool:
    """Return a boolean. Strings and None are refused, since "false" would count as true."""
    require_memory(value, name)
    if isinstance(value, numbers.Integral) or getattr(value, "shape", None) in ((), (1,)):
        return bool(value)
    raise BridgeTypeError(f"{name} is {value!r}. Pass True or False.")


def as_choice(value: Any, name: str, choices: Collection[str], aliases: Mapping[str, str]) -> str:
    """Return the one of `choices` that `value` names."""
    choice = aliases.get(value.lower(), value.lower()) if isinstance(value, str) else ""
    if choice not in choices:
        error = BridgeValueError if isinstance(value, str) else BridgeTypeError
        raise error(f"{name} is {value!r}. Use one of {', '.join(map(repr, choices))}.")
    return choice


def as_roi(value: Any, height: int, width: int) -> Box:
    """Return a region that lies inside the frame and is not empty."""
    if type(value) is not tuple:
        require_coordinates(value, "roi")
    try:
        x1, y1, x2, y2 = as_ints(value, "roi")
    except (TypeError, ValueError):
        raise BridgeTypeError(
            f"roi is {value!r}. Pass four integers (x1, y1, x2, y2); crops() takes float boxes."
        ) from None
    if not (0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height):
        raise BridgeValueError(
            f"roi is {(x1, y1, x2, y2)}, in a frame {width} wide and {height} high. Pass "
            "(x1, y1, x2, y2) inside the frame, with x1 < x2 and y1 < y2; crops() clips boxes."
        )
    return x1, y1, x2, y2


def as_boxes(value: Any, height: int, width: int) -> list[Box]:
    """Return a detector's (n, 4 or more) boxes, rounded outward and clipped. Some may be empty."""
    require_coordinates(value, "boxes")
    try:
        rows = value.tolist() if hasattr(value, "tolist") else np.asarray(value).tolist()
        corners = [(x1, y1, x2, y2) for x1, y1, x2, y2, *_ in _listed(rows)]
        return [_outward(box, height, width) for box in corners]
    except (TypeError, ValueError, RuntimeError):
        shape = getattr(value, "shape", None)
        given = f"has the shape {tuple(shape)}" if shape is not None else f"is {value!r:.200}"
        raise BridgeValueError(
            f"boxes {given}. Pass one row (x1, y1, x2, y2, ...) of numbers per box, with no NaN."
        ) from None


def _outward(box: Sequence[float], height: int, width: int) -> Box:
    x1, y1, x2, y2 = box
    x1, x2 = min(max(x1, 0), width), min(max(x2, 0), width)
    y1, y2 = min(max(y1, 0), height), min(max(y2, 0), height)
    left, top, right, bottom = math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)
    return (left, top, right, bottom) if x1 < x2 and y1 < y2 else (left, top, left, top)


def one_each(values: Any, count: int, name: str, default: Any) -> Sequence[Any]:
    """Return one of `values` per frame of a batch."""
    if values is None:
        return [default] * count
    require_coordinates(values, name)
    # An endless iterator, such as itertools.repeat(True), gives as many as are needed.
    items = list(islice(values, count)) if isinstance(values, Iterator) else _listed(values)
    if len(items) != count:
        raise BridgeValueError(f"{name} has {len(items)} items for {count} frames. Pass one each.")
    return items


def _listed(value: Any) -> Sequence[Any]:
    if _is_array(value):
        value = value.tolist()
    several = isinstance(value, Sequence) and not isinstance(value, (str, bytes))
    return value if several else [value]


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor")
