"""The steps that move pixels, in the same way on every call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.pixels.specs import Filter
from neat_bridge.preprocess.plan import BLACK, PerChannel
from neat_bridge.preprocess.resize_rules import centre_offset, shortest_edge_size
from neat_bridge.transforms.picture import Kind, Picture
from neat_bridge.transforms.pillow_filters import PILLOW_FILTERS
from neat_bridge.transforms.torchvision.steps import Step

Size = tuple[int, int]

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


class Move(NamedTuple):
    """The parameters of a step that moves pixels: a window, then a resize, then a flip.

    Attributes:
        window: (top, left, height, width). Where it reaches outside, there is `pad`.
    """

    window: tuple[int, int, int, int] | None = None
    pad: PerChannel = BLACK
    size: Size | None = None
    filter: Any = None
    flip: bool = False


class Moving(Step):
    """A step that moves pixels in a way that a meta can follow."""

    def apply(self, picture: Picture, params: Move) -> None:
        window, pad, size, rule, flip = params
        if window:
            picture.window(*window, pad)
        if size:
            picture.resize(*size, rule, picture.kind is Kind.PIL)
        if flip:
            picture.flip()

    def run_with(self, image: Any, params: Move) -> Any:
        """Do to an image what the original would, had it drawn `params`."""
        return self.original(image)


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
        elif picture.settings.dtype is TensorDType.UInt8 and not picture.resizes_floats:
            rule = _UINT8_FILTERS.get((interpolation, self.antialias))
        else:
            rule = _FLOAT_FILTERS.get((interpolation, self.antialias))
        return rule if rule is not None and picture.can_resize(rule) else None

    def size_for(self, height: int, width: int) -> Size:
        """Return the size of the result."""
        raise NotImplementedError

    def make_params(self, picture: Picture, draws: bool) -> Move | None:
        size = self.size_for(picture.height, picture.width)
        rule = self.filter_for(picture, self.interpolation)
        # A side of 0 is the original's to refuse.
        if rule is None or min(size) < 1:
            return None
        return Move() if size == (picture.height, picture.width) else Move(size=size, filter=rule)


@dataclass(frozen=True, eq=False)
class Resize(Resizing):
    """torchvision's `Resize`. `size` is both sides, the shorter one, or empty."""

    size: tuple[int, ...]
    max_size: int | None

    def size_for(self, height: int, width: int) -> Size:
        if len(self.size) == 2:
            return self.size
        if self.size:
            return shortest_edge_size(height, width, self.size[0], self.max_size)
        longest: Any = self.max_size
        short = int(longest * min(height, width) / max(height, width))
        return (longest, short) if width <= height else (short, longest)


@dataclass(frozen=True, eq=False)
class ResizeKeepRatio(Resizing):
    """timm's resize. It covers `size` if `longest` is 0, and fits inside it if that is 1."""

    size: Size
    longest: float

    def size_for(self, height: int, width: int) -> Size:
        low, high = sorted((height / self.size[0], width / self.size[1]))
        ratio = high * self.longest + low * (1.0 - self.longest)
        return round(height / ratio), round(width / ratio)


@dataclass(frozen=True, eq=False)
class CenterCrop(Moving):
    """Keeps the middle, and pads a side that is short."""

    size: Size
    fill: PerChannel = BLACK

    def make_params(self, picture: Picture, draws: bool) -> Move | None:
        height, width = self.size
        pads = picture.height < height or picture.width < width
        pad = picture.pad_for(self.fill) if pads else BLACK
        top, left = centre_offset(picture.height, height), centre_offset(picture.width, width)
        return None if pad is None else Move((top, left, height, width), pad)


@dataclass(frozen=True, eq=False)
class Border(Moving):
    """Adds a border of (left, top, right, bottom) pixels, or with negative numbers trims one."""

    border: tuple[int, ...]
    fill: PerChannel = BLACK

    def make_params(self, picture: Picture, draws: bool) -> Move | None:
        left, top, right, bottom = self.border
        height, width = top + picture.height + bottom, left + picture.width + right
        pad = picture.pad_for(self.fill) if max(self.border) > 0 else BLACK
        if pad is None or height < 1 or width < 1:
            return None
        return Move((-top, -left, height, width), pad)
