"""A step of a torchvision pipeline, and the steps that change types and levels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from neat_bridge.errors import BridgeError
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.preprocess.direct import Recipe
from neat_bridge.transforms.picture import Kind, Levels, Picture

_UINT8, _FLOAT32 = TensorDType.UInt8, TensorDType.Float32


@dataclass(frozen=True, eq=False)
class Step:
    """One of the original's steps. This base class never joins a pass.

    Attributes:
        original: What runs where the step cannot join a pass.
        takes: The types of input on which it can join one.
    """

    original: Callable[..., Any]
    takes: frozenset[Kind]

    moves_pixels: ClassVar[bool] = False

    def fold(self, picture: Picture) -> bool:
        """Add this step to the pass, or return False with nothing changed and no number drawn."""
        return False

    def foresee(self, picture: Picture) -> bool:
        """Do as `fold` does, and draw nothing: a random step is taken to change the picture."""
        return self.fold(picture)


@dataclass(frozen=True, eq=False)
class ToTensor(Step):
    """A change of type to `kind`, with or without a division by 255."""

    kind: Kind
    to_floats: bool = False

    def fold(self, picture: Picture) -> bool:
        """Change the type."""
        if picture.kind in (Kind.PIL, Kind.ARRAY):
            if self.to_floats:
                torch = sys.modules["torch"]
                if torch.get_default_dtype() is not torch.float32:
                    return False
                picture.recipe = cast(picture.recipe, _FLOAT32, 255.0)
            picture.kind = self.kind
        elif self.kind is Kind.TV_IMAGE:
            picture.kind = self.kind
        return True


@dataclass(frozen=True, eq=False)
class ToPureTensor(Step):
    """Drops torchvision's `Image` type."""

    def fold(self, picture: Picture) -> bool:
        """Change the type."""
        picture.kind = Kind.TENSOR
        return True


@dataclass(frozen=True, eq=False)
class ToDtype(Step):
    """A cast. With `scale`, 8-bit levels become floats from 0 to 1."""

    dtype: TensorDType
    scale: bool

    def fold(self, picture: Picture) -> bool:
        """Cast from uint8 or float32 to a float type."""
        dtype = picture.recipe.dtype
        if dtype is self.dtype:
            return True
        if dtype not in (_UINT8, _FLOAT32) or self.dtype is _UINT8:
            return False
        divisor = 255.0 if self.scale and dtype is _UINT8 else 1.0
        picture.recipe = cast(picture.recipe, self.dtype, divisor)
        return True


@dataclass(frozen=True, eq=False)
class Normalize(Step):
    """Subtracts `mean`, and divides by `std`."""

    mean: Levels
    std: Levels

    def fold(self, picture: Picture) -> bool:
        """Normalise float32. In 16-bit floats the original's own rounding would show."""
        if picture.recipe.dtype is not _FLOAT32:
            return False
        try:
            picture.recipe = normalised(picture.recipe, self.mean, self.std)
        except BridgeError:
            return False
        return True


@dataclass(frozen=True, eq=False)
class ToRGB(Step):
    """Repeats a grey channel three times."""

    def fold(self, picture: Picture) -> bool:
        """Ask for three channels."""
        picture.recipe = _in_colour(picture.recipe)
        return True


# A recipe's hash is its identity, so each of these costs one look-up after the first call.
@functools.lru_cache(maxsize=256)
def cast(recipe: Recipe, dtype: TensorDType, divisor: float) -> Recipe:
    """Return `recipe`, then a division and a cast."""
    return replace(recipe, dtype=dtype, std=tuple(std * divisor for std in recipe.std))


@functools.lru_cache(maxsize=256)
def normalised(recipe: Recipe, mean: Levels, std: Levels) -> Recipe:
    """Return `recipe`, then a normalisation."""
    mean, std = in_turn((recipe.mean, recipe.std), (mean, std))
    return replace(recipe, mean=mean, std=std)


def in_turn(first: tuple[Levels, Levels], second: tuple[Levels, Levels]) -> tuple[Levels, Levels]:
    """Return the (mean, std) of two normalisations in turn. Each has one number or three."""
    terms = (*first, *second)
    count = max(map(len, terms))
    channels = list(zip(*(term * (count // len(term)) for term in terms), strict=True))
    return (
        tuple(old_mean + old_std * new_mean for old_mean, old_std, new_mean, _ in channels),
        tuple(old_std * new_std for _, old_std, _, new_std in channels),
    )


@functools.lru_cache(maxsize=256)
def _in_colour(recipe: Recipe) -> Recipe:
    return replace(recipe, color=PixelFormat.RGB)
