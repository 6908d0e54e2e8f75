"""The steps that move pixels, in the same way on every call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.pixels.specs import Filter
from neat_bridge.transforms.picture import BLACK, Kind, Levels, Picture
from neat_bridge.transforms.torchvision.steps import Step

Size = tuple[int, int]

PILLOW_FILTERS = {
    "nearest": Filter.PIL_NEAREST,
    "nearest-exact": Filter.PIL_NEAREST,
    "bilinear": Filter.PIL_BILINEAR,
    "bicubic": Filter.PIL_BICUBIC,
    "box": Filter.PIL_BOX,
    "hamming": Filter.PIL_HAMMING,
    "lanczos": Filter.PIL_LANCZOS,
}
# Pillow's own numbers for them.
FILTER_NAMES = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")

# By name and `antialias`. Floats are not clamped between passes, so the filters that overshoot
# give other pixels there than on uint8. "nearest-exact" is left to torch, whose kernels break its
# ties differently according to the size of the result.
_FLOAT_FILTERS = {
    ("nearest", False): Filter.TORCH_NEAREST,
    ("nearest", True): Filter.TORCH_NEAREST,
    ("bilinear", False): Filter.CV_LINEAR,
    ("bilinear", True): Filter.PIL_BILINEAR,
}
_UINT8_FILTERS = {
    **_FLOAT_FILTERS,
    ("bicubic", True): Filter.PIL_BICUBIC,
    ("lanczos", True): Filter.PIL_LANCZOS,
}


@dataclass(frozen=True, eq=False)
class Moving(Step):
    """A step that moves pixels in a way that a meta can follow."""

    moves_pixels: ClassVar[bool] = True


@dataclass(frozen=True, eq=False)
class Resizing(Moving):
    """A step that resizes."""

    interpolation: str
    antialias: bool

    def filter_for(self, picture: Picture, interpolation: str) -> Filter | None:
        """Return the filter that gives the original's pixels, if the pass can still take it."""
        rule: Filter | None
        if picture.kind is Kind.PIL:
            rule = PILLOW_FILTERS[interpolation]
        elif picture.recipe.dtype is TensorDType.UInt8:
            rule = _UINT8_FILTERS.get((interpolation, self.antialias))
        else:
            rule = _FLOAT_FILTERS.get((interpolation, self.antialias))
        return rule if rule is not None and picture.can_resize(rule) else None

    def size_for(self, height: int, width: int) -> Size:
        """Return the size of the result."""
        raise NotImplementedError

    def fold(self, picture: Picture) -> bool:
        """Resize, unless that leaves a side of 0, which is the original's to refuse."""
        height, width = self.size_for(picture.height, picture.width)
        rule = self.filter_for(picture, self.interpolation)
        if rule is None or height < 1 or width < 1:
            return False
        picture.resize(height, width, rule)
        return True


@dataclass(frozen=True, eq=False)
class Resize(Resizing):
    """torchvision's `Resize`. `size` is both sides, the shorter one, or empty."""

    size: tuple[int, ...]
    max_size: int | None

    def size_for(self, height: int, width: int) -> Size:
        """Return the size of the result."""
        if len(self.size) == 2:
            return self.size
        short, long = (width, height) if width <= height else (height, width)
        if self.size:
            short, long = self.size[0], int(self.size[0] * long / short)
        if self.max_size is not None and (long > self.max_size or not self.size):
            short, long = int(self.max_size * short / long), self.max_size
        return (long, short) if width <= height else (short, long)


@dataclass(frozen=True, eq=False)
class ResizeKeepRatio(Resizing):
    """timm's resize. It covers `size` if `longest` is 0, and fits inside it if that is 1."""

    size: Size
    longest: float

    def size_for(self, height: int, width: int) -> Size:
        """Return the size of the result."""
        low, high = sorted((height / self.size[0], width / self.size[1]))
        ratio = high * self.longest + low * (1.0 - self.longest)
        return round(height / ratio), round(width / ratio)


@dataclass(frozen=True, eq=False)
class CenterCrop(Moving):
    """Keeps the middle, and pads a side that is short."""

    size: Size
    fill: Levels = BLACK

    def fold(self, picture: Picture) -> bool:
        """Crop or pad."""
        height, width = self.size
        spare_rows, spare_columns = picture.height - height, picture.width - width
        pad = picture.level_of(self.fill) if spare_rows < 0 or spare_columns < 0 else BLACK
        if pad is None:
            return False
        picture.window(_middle(spare_rows), _middle(spare_columns), height, width, pad)
        return True


def _middle(spare: int) -> int:
    return round(spare / 2) if spare >= 0 else -(-spare // 2)


@dataclass(frozen=True, eq=False)
class Border(Moving):
    """Adds a border of (left, top, right, bottom) pixels, or with negative numbers trims one."""

    border: tuple[int, ...]
    fill: Levels = BLACK

    def fold(self, picture: Picture) -> bool:
        """Pad or trim."""
        left, top, right, bottom = self.border
        height, width = top + picture.height + bottom, left + picture.width + right
        pad = picture.level_of(self.fill) if max(self.border) > 0 else BLACK
        if pad is None or height < 1 or width < 1:
            return False
        picture.window(-top, -left, height, width, pad)
        return True
