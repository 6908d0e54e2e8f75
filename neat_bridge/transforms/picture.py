"""A picture that is not computed yet: frames, and all that one pass will do to them."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence

from neat_bridge.pixels.pass_order import pillow_goes_vertical_first
from neat_bridge.pixels.specs import Axis, Filter, Geometry
from neat_bridge.preprocess.direct import Frame, Placement, Recipe

Levels = tuple[float, ...]
BLACK = (0.0,)


class Kind(enum.Enum):
    """The type that the original would be holding at this point."""

    PIL = enum.auto()
    ARRAY = enum.auto()
    TENSOR = enum.auto()
    TV_IMAGE = enum.auto()

    # Enum's own hash runs in Python.
    __hash__ = object.__hash__


class Picture:
    """Cut, resize once, crop or pad, mirror, and map the levels: what one pass can do.

    Attributes:
        frames: The sources, all of one size. There are none in a dry run.
        batch: The leading axes of the result, which hold the frames.
        recipe: The result's channels and type, and the map of its levels.
        height: The height so far, padding included.
        width: The width so far.
        filter: The filter, once there is a resize.
        pad: The padding's level before the recipe's map, once there is any.
    """

    __slots__ = (
        *("_vertical_first", "batch", "columns", "filter", "flipped", "frames"),
        *("height", "kind", "pad", "recipe", "rows", "width"),
    )

    def __init__(
        self,
        height: int,
        width: int,
        kind: Kind,
        recipe: Recipe,
        frames: Sequence[Frame] = (),
        batch: tuple[int, ...] = (),
    ) -> None:
        self.frames, self.batch, self.kind, self.recipe = frames, batch, kind, recipe
        self.height, self.width = height, width
        self.rows = Axis(0, height, height, 0, height, 0)
        self.columns = Axis(0, width, width, 0, width, 0)
        self.filter: Filter | None = None
        self.pad: Levels | None = None
        self.flipped = self._vertical_first = False

    def is_unchanged(self) -> bool:
        """Tell whether every pixel is still where it was, and as it was."""
        if self.recipe.dtype.is_float or self.recipe.color is not self.frames[0].form.fmt:
            return False
        kept = self.rows.count == self.rows.length and self.columns.count == self.columns.length
        return kept and self.filter is None and self.pad is None and not self.flipped

    def can_resize(self, rule: Filter) -> bool:
        """Tell whether a resize can still join the pass."""
        if self.filter is not None or self.pad is not None:
            return False
        # The pass mirrors last, which is the same only if the filter takes no side in a tie.
        return not self.flipped or rule in _SYMMETRIC

    def resize(self, height: int, width: int, rule: Filter) -> None:
        """Resize what has been kept so far."""
        if height == self.height and width == self.width:
            return
        self.rows = Axis(self.rows.first, self.height, height, 0, height, 0)
        self.columns = Axis(self.columns.first, self.width, width, 0, width, 0)
        self.height, self.width, self.filter = height, width, rule
        if self.kind is Kind.PIL and rule in _TWO_PASS:
            self._vertical_first = pillow_goes_vertical_first(self.rows, self.columns)

    def level_of(self, fill: Levels) -> Levels | None:
        """Return the padding that ends up as `fill`, or None if the pass cannot pad with it."""
        level = _before_mapping(fill, self.recipe)
        return level if self.pad in (None, level) else None

    def window(self, top: int, left: int, height: int, width: int, pad: Levels = BLACK) -> None:
        """Keep a window. Where it reaches outside, there is padding of the level `pad`."""
        if top < 0 or left < 0 or top + height > self.height or left + width > self.width:
            self.pad = pad
        if top or height != self.height:
            self.rows = _seen_through(self.rows, top, height, False)
        if left or width != self.width:
            self.columns = _seen_through(self.columns, left, width, self.flipped)
        self.height, self.width = height, width

    def flip(self) -> None:
        """Mirror from left to right."""
        self.flipped = not self.flipped
        if self.pad is not None:
            *cut, count, offset = self.columns
            self.columns = Axis._make((*cut, count, self.width - offset - count))

    def placement(self, mode: str = "none") -> Placement:
        """Return the geometry as the kernels take it."""
        rule = Filter.CV_LINEAR if self.filter is None else self.filter
        geometry = Geometry(self.rows, self.columns, rule, self.flipped, self._vertical_first)
        return Placement(self.height, self.width, geometry, mode, self.pad or BLACK)


_SYMMETRIC = frozenset(
    (Filter.PIL_BILINEAR, Filter.PIL_BICUBIC, Filter.PIL_HAMMING, Filter.PIL_LANCZOS)
)
_TWO_PASS = _SYMMETRIC | {Filter.PIL_BOX}


@functools.lru_cache(maxsize=64)
def _before_mapping(fill: Levels, recipe: Recipe) -> Levels | None:
    count = max(len(fill), len(recipe.mean))
    if count > recipe.channels:
        return None
    spread = (values * (count // len(values)) for values in (fill, recipe.std, recipe.mean))
    scale = recipe.scale or 1.0
    return tuple((value * std + mean) / scale for value, std, mean in zip(*spread, strict=True))


def _seen_through(axis: Axis, begin: int, size: int, flipped: bool) -> Axis:
    start, length, resized, first, count, offset = axis
    low, high = max(offset, begin), min(offset + count, begin + size)
    if high <= low:
        return Axis(start, length, resized, first, 0, 0)
    first += offset + count - high if flipped else low - offset
    return Axis(start, length, resized, first, high - low, low - begin)
