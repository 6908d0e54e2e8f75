"""Pixel formats, the planes that each one has, and colour spaces."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.parsing import Named


class PlaneRole(Named):
    """What a plane of a composite holds. NV21's chroma plane is `UV` too, with V first."""

    Unknown = 0
    Y = 1
    U = 2
    V = 3
    UV = 4


class PixelFormat(Named):
    """The meaning of a frame's channels or planes."""

    RGB = 0
    BGR = 1
    GRAY8 = 2
    NV12 = 3
    I420 = 4
    UNKNOWN = 5
    BGRA = 6
    RGBA = 7
    NV21 = 8
    YUYV = 9
    UYVY = 10
    I422 = 11
    I444 = 12
    P010 = 13
    I420P10 = 14
    I422P10 = 15
    I444P10 = 16

    @classmethod
    def _aliases(cls) -> Mapping[str, str]:
        return {
            "gray": "GRAY8",
            "grey": "GRAY8",
            "yuy2": "YUYV",
            "yuv420p": "I420",
            "yuv422p": "I422",
            "yuv444p": "I444",
            "p010le": "P010",
            "yuv420p10le": "I420P10",
            "yuv422p10le": "I422P10",
            "yuv444p10le": "I444P10",
        }

    @cached_property
    def traits(self) -> FormatTraits:
        """How this format lies in memory."""
        return _TRAITS[self]


@dataclass(frozen=True, slots=True)
class FormatTraits:
    """How a format lies in memory.

    Attributes:
        order: One letter per channel of a packed RGB format, or "L" for grey. For YUV, the order
            of interleaved samples: "UV", "VU", "YUYV", "UYVY", or "" if each has its own plane.
        channels: Length of the channel axis of a dense frame; 0 for a composite.
        planes: The planes of a composite, in memory order.
        subsampling: Luma samples per chroma sample, as (rows, columns); None unless YUV.
        bits: Significant bits per YUV sample. Samples of more than 8 bits are uint16.
        shift: Unused low bits under each sample.
    """

    order: str
    channels: int = 0
    planes: tuple[PlaneRole, ...] = ()
    subsampling: tuple[int, int] | None = None
    bits: int = 8
    shift: int = 0

    @property
    def is_yuv(self) -> bool:
        """Whether the samples are luma and chroma."""
        return self.subsampling is not None

    def step(self, role: PlaneRole) -> tuple[int, int]:
        """Return how many (rows, columns) of pixels one sample of this plane covers."""
        return (1, 1) if role is PlaneRole.Y or self.subsampling is None else self.subsampling

    def plane_shape(self, role: PlaneRole, height: int, width: int) -> tuple[int, ...]:
        """Return the shape of one plane of a frame. Chroma of an odd side rounds up."""
        rows, columns = self.step(role)
        shape = (-(-height // rows), -(-width // columns))
        return (*shape, 2) if role is PlaneRole.UV else shape


_TWO = (PlaneRole.Y, PlaneRole.UV)
_THREE = (PlaneRole.Y, PlaneRole.U, PlaneRole.V)
_TRAITS = {
    PixelFormat.UNKNOWN: FormatTraits(""),
    PixelFormat.RGB: FormatTraits("RGB", 3),
    PixelFormat.BGR: FormatTraits("BGR", 3),
    PixelFormat.RGBA: FormatTraits("RGBA", 4),
    PixelFormat.BGRA: FormatTraits("BGRA", 4),
    PixelFormat.GRAY8: FormatTraits("L", 1),
    PixelFormat.YUYV: FormatTraits("YUYV", 2, subsampling=(1, 2)),
    PixelFormat.UYVY: FormatTraits("UYVY", 2, subsampling=(1, 2)),
    PixelFormat.NV12: FormatTraits("UV", planes=_TWO, subsampling=(2, 2)),
    PixelFormat.NV21: FormatTraits("VU", planes=_TWO, subsampling=(2, 2)),
    PixelFormat.I420: FormatTraits("", planes=_THREE, subsampling=(2, 2)),
    PixelFormat.I422: FormatTraits("", planes=_THREE, subsampling=(1, 2)),
    PixelFormat.I444: FormatTraits("", planes=_THREE, subsampling=(1, 1)),
    PixelFormat.P010: FormatTraits("UV", planes=_TWO, subsampling=(2, 2), bits=10, shift=6),
    PixelFormat.I420P10: FormatTraits("", planes=_THREE, subsampling=(2, 2), bits=10),
    PixelFormat.I422P10: FormatTraits("", planes=_THREE, subsampling=(1, 2), bits=10),
    PixelFormat.I444P10: FormatTraits("", planes=_THREE, subsampling=(1, 1), bits=10),
}

COLOR_SPACES = ("bt601", "bt601-full", "bt709", "bt709-full", "bt2020", "bt2020-full")
ASSUMED_COLOR_SPACE = "bt601"


def parse_color_space(value: Any) -> str:
    """Return one of `COLOR_SPACES`, or "" for an untagged frame."""
    if value is None:
        return ""
    if not isinstance(value, str) or value.lower() not in ("", *COLOR_SPACES):
        raise BridgeValueError(
            f"color_space is {value!r}. Use one of {', '.join(map(repr, COLOR_SPACES))}."
        )
    return value.lower()
