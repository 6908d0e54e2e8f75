"""A step of a torchvision pipeline, and the steps that change types and values."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from neat_bridge.errors import BridgeError
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.preprocess.plan import PerChannel
from neat_bridge.preprocess.settings import Settings
from neat_bridge.transforms.normalisation import cast, changed, normalised
from neat_bridge.transforms.picture import Kind, Picture

_UINT8, _FLOAT32 = TensorDType.UInt8, TensorDType.Float32
# The parameters of a step that moves no pixel: the picture's next type and settings.
Values = tuple[Kind, Settings]


@dataclass(frozen=True, eq=False)
class Step:
    """One of the original's steps. This base class never joins a pass.

    Attributes:
        original: What runs where the step cannot join a pass.
        takes: The types of input on which it can join one.
    """

    original: Callable[..., Any]
    takes: frozenset[Kind]

    def make_params(self, picture: Picture, draws: bool) -> Any:
        """Decide what to do to a picture, or return None, with no number drawn, if no pass can.

        Without `draws`, a random step draws nothing, and is taken to change the picture.
        """
        return None

    def apply(self, picture: Picture, params: Any) -> None:
        """Add to the pass what `make_params` decided."""
        picture.kind, picture.settings = params


@dataclass(frozen=True, eq=False)
class ToTensor(Step):
    """A change of type to `kind`, with or without a division by 255."""

    kind: Kind
    to_floats: bool = False

    def make_params(self, picture: Picture, draws: bool) -> Values | None:
        if picture.kind not in (Kind.PIL, Kind.ARRAY):
            return self.kind if self.kind is Kind.TV_IMAGE else picture.kind, picture.settings
        if not self.to_floats:
            return self.kind, picture.settings
        torch = sys.modules["torch"]
        if torch.get_default_dtype() is not torch.float32:
            return None
        return self.kind, cast(picture.settings, _FLOAT32, 255.0)


class ToPureTensor(Step):
    """Drops torchvision's `Image` type."""

    def make_params(self, picture: Picture, draws: bool) -> Values:
        return Kind.TENSOR, picture.settings


@dataclass(frozen=True, eq=False)
class ToDtype(Step):
    """A cast from uint8 or float32 to a float type. With `scale`, 255 becomes 1."""

    dtype: TensorDType
    scale: bool

    def make_params(self, picture: Picture, draws: bool) -> Values | None:
        dtype = picture.settings.dtype
        if dtype is self.dtype:
            return picture.kind, picture.settings
        if dtype not in (_UINT8, _FLOAT32) or self.dtype is _UINT8:
            return None
        divisor = 255.0 if self.scale and dtype is _UINT8 else 1.0
        return picture.kind, cast(picture.settings, self.dtype, divisor)


@dataclass(frozen=True, eq=False)
class Normalize(Step):
    """Subtracts `mean`, and divides by `std`."""

    mean: PerChannel
    std: PerChannel

    def make_params(self, picture: Picture, draws: bool) -> Values | None:
        # In 16-bit floats the original's own rounding would show.
        if picture.settings.dtype is not _FLOAT32:
            return None
        try:
            return picture.kind, normalised(picture.settings, self.mean, self.std)
        except BridgeError:
            return None


class ToRGB(Step):
    """Repeats a grey channel three times."""

    def make_params(self, picture: Picture, draws: bool) -> Values:
        return picture.kind, changed(picture.settings, color=PixelFormat.RGB)
