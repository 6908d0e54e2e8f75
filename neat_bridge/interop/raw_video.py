"""Raw video as decoders lay it out: a format, a size, and a pitch for each plane in memory."""

from __future__ import annotations

from typing import Any, NamedTuple

from neat_bridge.metadata.description import Description, Plane
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat, PlaneRole
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.strides import Ints, extent


class RawFormat(NamedTuple):
    """How one of a decoder's formats is a view in one of ours.

    Attributes:
        fmt: Our format.
        wide: Whether the samples of an RGB or grey format are uint16.
        padded: Whether each pixel has a fourth, unused sample.
        first: Which sample of a pixel is the first channel.
        backwards: Whether the channels, or the U and V planes, lie in reverse.
    """

    fmt: PixelFormat
    wide: bool = False
    padded: bool = False
    first: int = 0
    backwards: bool = False

    @property
    def dtype(self) -> TensorDType:
        """The type of a sample."""
        return TensorDType.UInt16 if self.wide or self.fmt.traits.bits > 8 else TensorDType.UInt8

    @property
    def roles(self) -> tuple[PlaneRole, ...]:
        """What each plane in memory holds. A packed format has one plane, of no role."""
        luma, *chroma = self.fmt.traits.planes or (PlaneRole.Unknown,)
        return (luma, *(reversed(chroma) if self.backwards else chroma))


@cached_within_limits(64)
def plane_extents(raw: RawFormat, size: Ints, pitches: Ints) -> tuple[tuple[int, int], ...]:
    """Return the bytes that each plane spans, from its first sample. A pitch may be negative."""
    traits, (height, width) = raw.fmt.traits, size
    if traits.planes:
        shapes = [traits.plane_shape(role, height, width) for role in raw.roles]
        grids = [(shape[0], shape[1] * (2 if len(shape) == 3 else 1)) for shape in shapes]
    else:
        columns = width + width % 2 if traits.is_yuv else width
        grids = [(height, columns * (traits.channels + raw.padded))]
    item = raw.dtype.itemsize
    return tuple(extent(grid, (n, item), item) for grid, n in zip(grids, pitches, strict=True))


@cached_within_limits(64)
def describe_frame(
    raw: RawFormat, size: Ints, pitches: Ints, starts: Ints, apart: bool, color_space: str
) -> Description:
    """Describe a read-only frame of `size` (height, width).

    `starts` says where each plane's first sample lies: in the one storage, or, if the planes are
    `apart`, in a segment named after its role.
    """
    traits, item = raw.fmt.traits, raw.dtype.itemsize
    labels: dict[str, Any] = {"fmt": raw.fmt, "color_space": color_space, "read_only": True}
    if traits.planes:
        planes = []
        for role, pitch, start in zip(raw.roles, pitches, starts, strict=True):
            strides = (pitch, 2 * item, item) if role is PlaneRole.UV else (pitch, item)
            shape = traits.plane_shape(role, *size)
            planes.append(Plane(role, shape, strides, start, role.label * apart))
        return describe(raw.dtype, size, planes=planes, **labels)
    (pitch,), (start,) = pitches, starts
    if traits.is_yuv and size[1] % 2:
        # The last pair has chroma and one pixel, which no (height, width, 2) array can hold.
        labels["fmt"] = PixelFormat.I422
        return describe(raw.dtype, size, planes=_unpair(traits.order, size, pitch, start), **labels)
    if traits.channels == 1:
        return describe(raw.dtype, size, (pitch, item), start, layout="hw", **labels)
    strides = (pitch, (traits.channels + raw.padded) * item, -item if raw.backwards else item)
    shape = (*size, traits.channels)
    return describe(raw.dtype, shape, strides, start + raw.first * item, layout="hwc", **labels)


def _unpair(order: str, size: Ints, pitch: int, start: int) -> list[Plane]:
    traits = PixelFormat.I422.traits
    return [
        Plane(
            role,
            traits.plane_shape(role, *size),
            (pitch, 2 if role is PlaneRole.Y else 4),
            start + order.index(role.name),
        )
        for role in traits.planes
    ]


def name_color_space(matrix: str, full_range: bool) -> str:
    """Join a frame's two tags. Full range with no matrix is JPEG's convention, BT.601."""
    return f"{matrix or 'bt601'}-full" if full_range else matrix
