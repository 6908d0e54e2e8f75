"""The random steps. Each draws the numbers that its original draws, in the same order."""

from __future__ import annotations

import functools
import math
import random
import sys
from dataclasses import dataclass
from threading import get_ident
from typing import Any

from neat_bridge._lazy import require
from neat_bridge.preprocess.plan import BLACK, PerChannel
from neat_bridge.transforms.picture import Picture
from neat_bridge.transforms.pillow_filters import PILLOW_FILTERS
from neat_bridge.transforms.torchvision.geometric_steps import (
    Move,
    Moving,
    Resizing,
    Size,
)

Span = tuple[float, float]
_ATTEMPTS = 10
_FLIP, _STAY = Move(flip=True), Move()


@functools.lru_cache(maxsize=256)
def _number(thread: int, dtype: Any) -> Any:
    """Return a thread's own tensor of one number.

    Drawing into one gives the numbers of `torch.rand` and `torch.randint`, without their
    allocations, which cost a tenth of a training crop.
    """
    torch = sys.modules["torch"]
    # One that was made in inference mode could not be written outside it.
    with torch.inference_mode(False):
        return torch.empty((), dtype=dtype, device="cpu")


@dataclass(frozen=True, eq=False)
class RandomFlip(Moving):
    """Mirrors with the probability `chance`, which is a float32 like the number drawn."""

    chance: float

    def make_params(self, picture: Picture, draws: bool) -> Move:
        if not draws:
            return _FLIP if self.chance > 0 and not picture.flipped else _STAY
        return _FLIP if _real().uniform_().item() < self.chance else _STAY

    def run_with(self, image: Any, params: Move) -> Any:
        return _functional(self.original).hflip(image) if params.flip else image


@dataclass(frozen=True, eq=False)
class RandomCrop(Moving):
    """Adds a border of (left, top, right, bottom) pixels, and keeps a window at random.

    Attributes:
        always_draws_both: v1 draws for both axes if either has room; v2 only for those that do.
    """

    size: Size
    border: tuple[int, ...]
    pad_if_needed: bool
    fill: PerChannel
    always_draws_both: bool

    def make_params(self, picture: Picture, draws: bool) -> Move | None:
        height, width = self.size
        left, top, right, bottom = self._border(picture.height, picture.width)
        spare_rows = top + picture.height + bottom - height
        spare_columns = left + picture.width + right - width
        pad = picture.pad_for(self.fill) if left or top or right or bottom else BLACK
        if pad is None or spare_rows < 0 or spare_columns < 0:
            return None
        both = self.always_draws_both and (spare_rows or spare_columns)
        y = _up_to(spare_rows) if draws and (spare_rows or both) else 0
        x = _up_to(spare_columns) if draws and (spare_columns or both) else 0
        return Move((y - top, x - left, height, width), pad)

    def run_with(self, image: Any, params: Any) -> Any:
        original: Any = self.original
        functional = _functional(original)
        border = self._border(*require("torchvision.transforms.v2.functional").get_size(image))
        if any(border):
            image = functional.pad(image, list(border), original.fill)
        top, left, *size = params.window
        return functional.crop(image, top + border[1], left + border[0], *size)

    def _border(self, height: int, width: int) -> tuple[int, ...]:
        if not self.pad_if_needed:
            return self.border
        # A side that is short gets the whole shortfall at each end.
        left, top, right, bottom = self.border
        rows = max(0, self.size[0] - top - height - bottom)
        columns = max(0, self.size[1] - left - width - right)
        return left + columns, top + rows, right + columns, bottom + rows


@dataclass(frozen=True, eq=False)
class RandomResizedCrop(Resizing):
    """Cuts out a share `scale` of the area, with an aspect ratio in `ratio`, and resizes it.

    Attributes:
        log_ratio: The logarithms of `ratio`, as torch computes them.
    """

    size: Size
    scale: Span
    ratio: Span
    log_ratio: Span

    def make_params(self, picture: Picture, draws: bool) -> Move | None:
        rule = self.filter_for(picture, self.interpolation)
        if rule is None or 0 in self._largest(picture.height, picture.width):
            return None
        window = self._draw(picture.height, picture.width) if draws else None
        return _resized_crop(window, self.size, rule)

    def run_with(self, image: Any, params: Any) -> Any:
        original: Any = self.original
        how = list(self.size), original.interpolation, original.antialias
        return _functional(original).resized_crop(image, *params.window, *how)

    def _draw(self, height: int, width: int) -> tuple[int, int, int, int]:
        number = _real()
        for _ in range(_ATTEMPTS):
            area = height * width * number.uniform_(*self.scale).item()
            aspect = number.uniform_(*self.log_ratio).exp_().item()
            columns, rows = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < columns <= width and 0 < rows <= height:
                return _up_to(height - rows), _up_to(width - columns), rows, columns
        rows, columns = self._largest(height, width)
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def _largest(self, height: int, width: int) -> Size:
        """Return the largest window whose aspect ratio is allowed."""
        narrowest, widest = self.ratio
        if width / height < narrowest:
            return round(width / narrowest), width
        return height, round(height * widest) if width / height > widest else width


@dataclass(frozen=True, eq=False)
class TimmResizedCrop(Resizing):
    """timm's random crop, which draws from Python's generator, and may draw its filter too.

    Attributes:
        choices: The filters to draw from, or none if it is always `interpolation`.
    """

    size: Size
    choices: tuple[str, ...]

    def make_params(self, picture: Picture, draws: bool) -> Move | None:
        rules = [self.filter_for(picture, name) for name in self.choices or (self.interpolation,)]
        if None in rules:
            return None
        if not draws:
            return _resized_crop(None, self.size, rules[0])
        original: Any = self.original
        # timm reads only the size of what it is given.
        blank = sys.modules["torch"].empty((1, picture.height, picture.width), device="meta")
        top, left, height, width = original.get_params(blank, original.scale, original.ratio)
        rule = random.choice(rules) if self.choices else rules[0]
        # timm can draw a side of 0 from a frame of a few pixels, and then resizes nothing.
        return _resized_crop((top, left, max(height, 1), max(width, 1)), self.size, rule)

    def run_with(self, image: Any, params: Any) -> Any:
        functional = _functional(self.original)
        drawn = (name for name in self.choices if PILLOW_FILTERS[name] is params.filter)
        mode = functional.InterpolationMode(next(drawn, self.interpolation))
        return functional.resized_crop(image, *params.window, list(self.size), mode)


def _resized_crop(window: Any, size: Size, rule: Any) -> Move:
    """With no window drawn, the crop is taken to need a resize, whatever the picture's size."""
    return Move(window, BLACK, None if window and window[2:] == size else size, rule)


def _functional(transform: Any) -> Any:
    in_v2 = type(transform).__module__.startswith("torchvision.transforms.v2")
    return require(f"torchvision.transforms{'.v2' if in_v2 else ''}.functional")


def _real() -> Any:
    return _number(get_ident(), sys.modules["torch"].get_default_dtype())


def _up_to(most: int) -> int:
    return int(_number(get_ident(), sys.modules["torch"].int64).random_(0, most + 1).item())
