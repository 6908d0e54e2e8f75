"""The random steps. Each draws the numbers that its original draws, in the same order."""

from __future__ import annotations

import math
import random
import sys
import threading
from dataclasses import dataclass
from typing import Any

from neat_bridge.pixels.specs import Filter
from neat_bridge.transforms.picture import BLACK, Levels, Picture
from neat_bridge.transforms.torchvision.geometric_steps import Moving, Resizing, Size

Span = tuple[float, float]
_ATTEMPTS = 10


class _Dice(threading.local):
    """Each thread's tensors of one number, by dtype.

    Drawing into one gives the numbers of `torch.rand` and `torch.randint`, without their
    allocations, which cost a tenth of a training crop.
    """

    def __init__(self) -> None:
        self._numbers: dict[Any, Any] = {}

    def of(self, dtype: Any) -> Any:
        number = self._numbers.get(dtype)
        if number is None:
            torch = sys.modules["torch"]
            # One that was made in inference mode could not be written outside it.
            with torch.inference_mode(False):
                number = self._numbers[dtype] = torch.empty((), dtype=dtype, device="cpu")
        return number


_DICE = _Dice()


@dataclass(frozen=True, eq=False)
class RandomFlip(Moving):
    """Mirrors with the probability `chance`, which is a float32 like the number drawn."""

    chance: float

    def fold(self, picture: Picture) -> bool:
        """Draw, and perhaps mirror."""
        if _real().uniform_().item() < self.chance:
            picture.flip()
        return True

    def foresee(self, picture: Picture) -> bool:
        """Mirror, if that can happen."""
        if self.chance > 0 and not picture.flipped:
            picture.flip()
        return True


@dataclass(frozen=True, eq=False)
class RandomCrop(Moving):
    """Adds a border of (left, top, right, bottom) pixels, and keeps a window at random.

    Attributes:
        always_draws_both: v1 draws for both axes if either has room; v2 only for those that do.
    """

    size: Size
    border: tuple[int, ...]
    pad_if_needed: bool
    fill: Levels
    always_draws_both: bool

    def fold(self, picture: Picture, draws: bool = True) -> bool:
        """Draw, and crop."""
        height, width = self.size
        left, top, right, bottom = self.border
        spare_rows = top + picture.height + bottom - height
        spare_columns = left + picture.width + right - width
        if self.pad_if_needed:
            # A side that is short gets the whole shortfall at each end.
            top, left = top + max(0, -spare_rows), left + max(0, -spare_columns)
            spare_rows, spare_columns = abs(spare_rows), abs(spare_columns)
        pad = picture.level_of(self.fill) if left or top or right or bottom else BLACK
        if pad is None or spare_rows < 0 or spare_columns < 0:
            return False
        both = self.always_draws_both and (spare_rows or spare_columns)
        y = _up_to(spare_rows) if draws and (spare_rows or both) else 0
        x = _up_to(spare_columns) if draws and (spare_columns or both) else 0
        picture.window(y - top, x - left, height, width, pad)
        return True

    def foresee(self, picture: Picture) -> bool:
        """Crop at the top left corner."""
        return self.fold(picture, draws=False)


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

    def fold(self, picture: Picture) -> bool:
        """Draw, crop and resize."""
        rule = self.filter_for(picture, self.interpolation)
        if rule is None or not self._has_fallback(picture.height, picture.width):
            return False
        picture.window(*self._draw(picture.height, picture.width))
        picture.resize(*self.size, rule)
        return True

    def foresee(self, picture: Picture) -> bool:
        """Resize."""
        rules = [self.filter_for(picture, self.interpolation)]
        fits = self._has_fallback(picture.height, picture.width)
        return fits and _foresee_resize(picture, self.size, rules)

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

    def _has_fallback(self, height: int, width: int) -> bool:
        return 0 not in self._largest(height, width)


@dataclass(frozen=True, eq=False)
class TimmResizedCrop(Resizing):
    """timm's random crop, which draws from Python's generator, and may draw its filter too.

    Attributes:
        choices: The filters to draw from, or none if it is always `interpolation`.
    """

    size: Size
    choices: tuple[str, ...]

    def fold(self, picture: Picture) -> bool:
        """Let timm draw, then crop and resize."""
        rules = self._rules(picture)
        if None in rules:
            return False
        original: Any = self.original
        # timm reads only the size of what it is given.
        blank = sys.modules["torch"].empty((1, picture.height, picture.width), device="meta")
        top, left, height, width = original.get_params(blank, original.scale, original.ratio)
        rule: Any = random.choice(rules) if self.choices else rules[0]
        # timm can draw a side of 0 from a frame of a few pixels, and then resizes nothing.
        picture.window(top, left, max(height, 1), max(width, 1))
        picture.resize(*self.size, rule)
        return True

    def foresee(self, picture: Picture) -> bool:
        """Resize."""
        return _foresee_resize(picture, self.size, self._rules(picture))

    def _rules(self, picture: Picture) -> list[Filter | None]:
        return [self.filter_for(picture, name) for name in self.choices or (self.interpolation,)]


def _foresee_resize(picture: Picture, size: Size, rules: list[Any]) -> bool:
    if None in rules:
        return False
    picture.resize(*size, rules[0])
    # The crop is resized even where the whole picture has the size already.
    picture.filter = rules[0]
    return True


def _real() -> Any:
    return _DICE.of(sys.modules["torch"].get_default_dtype())


def _up_to(most: int) -> int:
    return int(_DICE.of(sys.modules["torch"].int64).random_(0, most + 1).item())
