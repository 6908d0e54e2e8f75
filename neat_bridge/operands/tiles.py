"""Load and store a tile at a position, whether or not it lies inside its tensor."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeIndexError, BridgeValueError
from neat_bridge.interop import numpy_arrays
from neat_bridge.memory.overlap import overlaps
from neat_bridge.memory.placed import Placed, allocate
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.layout import H, N, W
from neat_bridge.metadata.parsing import Named, as_ints, settle
from neat_bridge.metadata.semantic import Semantic
from neat_bridge.metadata.strides import Ints, overlaps_itself
from neat_bridge.metadata.validation import validate
from neat_bridge.operands.wrapping import same_elements
from neat_bridge.ops.copying import copy_into
from neat_bridge.ops.selection import indexed
from neat_bridge.ops.steps import show


class TensorSamplerAddressMode(Named):
    """What becomes of a tile that crosses the border. No mode ever writes outside the tensor.

    Attributes:
        None_: It is an error. `None` and "none" mean the same.
        OverlappingMin: The tile shifts back inside.
        Skip: What lies outside is neither read nor written, so the loaded tile is smaller.
        ClampToNearest: The edge repeats.
        ClampToBorder: What lies outside reads as zeros.
    """

    None_ = 0
    OverlappingMin = 1
    Skip = 2
    ClampToNearest = 3
    ClampToBorder = 4

    @property
    def label(self) -> str:
        """The lower-case string that stands for this member."""
        return super().label.rstrip("_")


_Mode = TensorSamplerAddressMode


@dataclass(frozen=True)
class TensorTileSampler:
    """How tiles meet the border.

    Attributes:
        address_mode: A `TensorSamplerAddressMode` or its name, for every axis; or one for each of
            the leading axes, which leaves the others at None.
    """

    address_mode: Any = None

    def __post_init__(self) -> None:
        def parse(mode: Any) -> _Mode:
            return _Mode.parse("none" if mode is None else mode)

        given = self.address_mode
        several = isinstance(given, (list, tuple))
        settle(self, address_mode=tuple(map(parse, given)) if several else parse(given))

    def _modes(self, rank: int) -> tuple[_Mode, ...]:
        if not isinstance(self.address_mode, tuple):
            return (self.address_mode,) * rank
        return filled(self.address_mode, (_Mode.None_,) * rank, "address_mode")


def filled(leading: tuple[Any, ...], defaults: tuple[Any, ...], name: str) -> tuple[Any, ...]:
    """Complete values for the leading axes with the defaults of the other axes."""
    if len(leading) > len(defaults):
        raise BridgeValueError(
            f"{name} is {leading}, but there are {len(defaults)} axes. Give at most one for each."
        )
    return leading + defaults[len(leading) :]


class Span(NamedTuple):
    """Where a tile of `size` falls along an axis of `length`."""

    start: int
    size: int
    length: int
    mode: _Mode

    @property
    def in_tensor(self) -> slice:
        """The part that lies inside, counted from the start of the tensor."""
        return _clipped(self.start, self.size, self.length)

    @property
    def in_tile(self) -> slice:
        """The same part, counted from the start of the tile."""
        return _clipped(-self.start, self.length, self.size)

    @property
    def is_padded(self) -> bool:
        """Whether a load makes up values for what lies outside."""
        return self.mode is not _Mode.Skip and not 0 <= self.start <= self.length - self.size


def _clipped(start: int, size: int, length: int) -> slice:
    return slice(min(max(start, 0), length), min(max(start + size, 0), length))


def locate(
    shape: Ints, tile: Ints, sampler: TensorTileSampler, position: Any, operation: str
) -> list[Span]:
    """Place a tile on each axis."""
    starts = filled(as_ints(position, "The position"), (0,) * len(shape), "The position")
    spans = []
    for start, size, length, mode in zip(
        starts, tile, shape, sampler._modes(len(shape)), strict=True
    ):
        if mode is _Mode.OverlappingMin:
            start = min(max(start, 0), length - size)
        spans.append(Span(start, size, length, mode))
        pads = mode is _Mode.ClampToBorder or (mode is _Mode.ClampToNearest and length)
        if spans[-1].is_padded and not pads:
            raise BridgeIndexError(
                f"{operation}: A tile of {tile} at {starts} leaves the shape {shape} on axis "
                f"{len(spans) - 1}, whose address mode is {mode.label!r}. Keep it inside, or give "
                "the sampler a mode such as 'skip' or 'clamp_to_border'."
            )
    return spans


def load(source: Placed, spans: list[Span], operation: str) -> Placed:
    """Return a tile: a View, or one Pack where the border has to be made up."""
    inside = indexed(source.desc, tuple(span.in_tensor for span in spans))
    if not any(span.is_padded for span in spans):
        return show(source, inside, operation)
    shape = tuple(s.size if s.is_padded else n for s, n in zip(spans, inside.shape, strict=True))
    target = validate(inside._replace(shape=shape, semantic=_padded(inside, spans)).packed())
    with convert(ConversionKind.Pack, operation, source.desc, target):
        result = allocate(target)
        for runs in product(*map(_runs, spans)) if target.nbytes else ():
            part = _part(result, [run[0] for run in runs])
            origins = [run[1] for run in runs]
            values = _zero(target) if None in origins else _part(source, origins)
            copy_into(part, _repeated(values, part.desc.shape))
        return result


def store(target: Placed, spans: list[Span], values: Placed, operation: str) -> None:
    """Copy a whole tile, or only the part of it that lies inside, into the tensor."""
    inside = _part(target, [span.in_tensor for span in spans])
    values.desc.require_dense("A store")
    tile, shape, wanted = tuple(s.size for s in spans), values.desc.shape, inside.desc
    fits = len(shape) == len(tile) and all(
        n in sides for n, *sides in zip(shape, tile, wanted.shape, strict=True)
    )
    if not fits or (values.desc.dtype, values.desc.device) != (wanted.dtype, wanted.device):
        raise BridgeValueError(
            f"{operation}: The values are {values.desc}, but the tile is "
            f"{wanted.dtype.label}{list(tile)} on {wanted.device}. "
            "Pass that shape, dtype and device."
        )
    cuts = [s.in_tile if n == s.size else slice(None) for s, n in zip(spans, shape, strict=True)]
    values = _part(values, cuts)
    target.require_writable()
    if not wanted.nbytes or same_elements(inside, values):
        return
    if overlaps_itself(wanted.shape, wanted.strides, wanted.dtype.itemsize):
        raise BridgeValueError(
            f"{operation}: The strides {wanted.strides} make the tile's elements share memory. "
            "Store into a real array, not a broadcast or expanded one."
        )
    if overlaps(inside, values):
        raise BridgeValueError(f"{operation}: The values overlap the tile. Store their clone().")
    with convert(ConversionKind.Pack, operation, values.desc, wanted):
        copy_into(inside, values)


def _runs(span: Span) -> list[tuple[slice, slice | None]]:
    """Cut one axis of a tile into runs, each with the part of the tensor that fills it, if any."""
    if not span.is_padded:
        return [(slice(None), span.in_tensor)]
    edges = span.mode is _Mode.ClampToNearest
    runs = [
        (slice(0, span.in_tile.start), slice(0, 1) if edges else None),
        (span.in_tile, span.in_tensor),
        (slice(span.in_tile.stop, span.size), slice(-1, None) if edges else None),
    ]
    return [run for run in runs if run[0].start < run[0].stop]


def _part(whole: Placed, cuts: list[Any]) -> Placed:
    return whole.viewed(indexed(whole.desc, tuple(cuts)))


def _zero(like: Description) -> Placed:
    zero = numpy_arrays.wrap(np.zeros((1,) * len(like.shape), like.dtype.carrier))
    return zero.viewed(zero.desc._replace(dtype=like.dtype))


def _repeated(values: Placed, shape: Ints) -> Placed:
    desc = values.desc
    strides = tuple(0 if n == 1 else s for n, s in zip(desc.shape, desc.strides, strict=True))
    return values.viewed(desc._replace(shape=shape, strides=strides))


def _padded(inside: Description, spans: list[Span]) -> Semantic:
    """Return the semantics that survive padding. YUV formats pair pixels, and are dropped."""
    padded = {axis for axis, span in enumerate(spans) if span.is_padded}
    pixels = inside.axes and all(inside.axes[axis] in (N, H, W) for axis in padded)
    old = inside.semantic
    return Semantic(
        image=old.image if pixels and not inside.fmt.traits.is_yuv else None,
        tokens=old.tokens,
        quant=old.quant if old.quant and not old.tess and old.quant.axis not in padded else None,
    )
