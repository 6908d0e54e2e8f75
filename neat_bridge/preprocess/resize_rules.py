"""The resize rules: pure arithmetic from a source size to a placement."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, NamedTuple

from neat_bridge.errors import BridgeValueError, LimitError
from neat_bridge.metadata.meta import restore
from neat_bridge.metadata.parsing import as_int, settle
from neat_bridge.pixels.pass_order import pillow_goes_vertical_first
from neat_bridge.pixels.specs import Axis, Filter, Geometry
from neat_bridge.preprocess.arguments import as_choice, as_flag, as_per_channel, as_side, as_size

_VERSION = 1
# Each name's filter without antialiasing, and with it.
_FILTERS = {
    "nearest": (Filter.CV_NEAREST, Filter.PIL_NEAREST),
    "linear": (Filter.CV_LINEAR, Filter.PIL_BILINEAR),
    "cubic": (Filter.CV_CUBIC, Filter.PIL_BICUBIC),
    "area": (Filter.CV_AREA, Filter.PIL_BOX),
    "hamming": (None, Filter.PIL_HAMMING),
    "lanczos": (None, Filter.PIL_LANCZOS),
}
_FILTER_ALIASES = {"bilinear": "linear", "bicubic": "cubic", "box": "area"}
# A crop keeps the result small however long the resized side is, so `max_side` does not bound that
# side. Pillow's nearest filter walks all of it.
_LONGEST_RESIZED = 1 << 24


class Placement(NamedTuple):
    """The result's size, and where the picture comes from and goes to within it.

    Attributes:
        height: The result's height, padding included.
        width: The result's width, padding included.
        geometry: What is cut out, resized and kept.
        mode: The meta's `resize_mode`.
        pad: The padding's level: one for all channels, or one per output channel.
    """

    height: int
    width: int
    geometry: Geometry
    mode: str = "none"
    pad: tuple[float, ...] = (0.0,)


class Resize:
    """A rule that places a source of any size. This one keeps it as it is.

    A subclass overrides `_place`. It must be a pure function of the size, since plans are cached.
    """

    def _place(self, height: int, width: int) -> Placement:
        """Return where a source of this size goes."""
        rows, columns = whole(height, height), whole(width, width)
        return Placement(height, width, Geometry(rows, columns, Filter.CV_LINEAR))

    def _fixed_size(self) -> tuple[int, int] | None:
        """Return the result's size, if it is the same for every source."""
        return None

    def _pad(self) -> tuple[float, ...]:
        """Return the padding's level: one for all channels, or one per output channel."""
        return (0.0,)


def whole(length: int, resized: int, offset: int = 0) -> Axis:
    """Return an axis that is resized and kept whole."""
    return Axis(0, length, resized, 0, resized, offset)


def centre_cropped(length: int, resized: int, size: int) -> Axis:
    """Return an axis that is resized, then cut or padded to `size` as torchvision does."""
    if resized < size:
        return whole(length, resized, (size - resized) // 2)
    return Axis(0, length, resized, round((resized - size) / 2), size, 0)


def shortest_edge_size(
    height: int, width: int, size: int, max_size: int | None = None
) -> tuple[int, int]:
    """Return the size that torchvision's `Resize(size, max_size=max_size)` gives."""
    short, long = size, int(size * max(height, width) / min(height, width))
    if max_size is not None and long > max_size:
        short, long = max(1, int(max_size * short / long)), max_size
    return (long, short) if width <= height else (short, long)


@dataclass(frozen=True, repr=False)
class _Filtered(Resize):
    size: Any
    _: KW_ONLY
    interpolation: str = "linear"
    antialias: bool = False

    _mode: ClassVar[str]

    def __post_init__(self) -> None:
        name = as_choice(self.interpolation, "interpolation", _FILTERS, _FILTER_ALIASES)
        settle(self, interpolation=name, antialias=as_flag(self.antialias, "antialias"))
        if _FILTERS[name][self.antialias] is None:
            raise BridgeValueError(f"{name!r} is one of Pillow's filters. Add antialias=True.")

    def _placement(self, size: tuple[int, int], rows: Axis, columns: Axis) -> Placement:
        rule: Any = _FILTERS[self.interpolation][self.antialias]
        vertical_first = self.antialias and pillow_goes_vertical_first(rows, columns)
        geometry = Geometry(rows, columns, rule, False, vertical_first)
        return Placement(size[0], size[1], geometry, self._mode, self._pad())

    def __repr__(self) -> str:
        shown = [repr(self.size)]
        for field in sorted(fields(self), key=lambda field: bool(field.kw_only))[1:]:
            if (value := getattr(self, field.name)) != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _VERSION, **vars(self)}

    def __setstate__(self, state: Any) -> None:
        restore(self, state, _VERSION)


@dataclass(frozen=True, repr=False)
class Stretch(_Filtered):
    """Resize to exactly `size`, whatever that does to the aspect ratio.

    Args:
        size: (height, width), or one int for a square.
        interpolation: "linear", "nearest", "cubic" or "area". With `antialias`, also "lanczos"
            and "hamming".
        antialias: False gives OpenCV's pixels. True gives Pillow's, as torchvision does.
    """

    size: Any
    _mode = "stretch"

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, size=as_size(self.size, "size"))

    def _place(self, height: int, width: int) -> Placement:
        return self._placement(self.size, whole(height, self.size[0]), whole(width, self.size[1]))

    def _fixed_size(self) -> tuple[int, int] | None:
        return self.size  # type: ignore[no-any-return]


@dataclass(frozen=True, repr=False)
class Letterbox(_Filtered):
    """Fit inside `size` with the aspect ratio kept, and pad the rest, as Ultralytics does.

    Args:
        size: (height, width), or one int for a square.
        pad_value: The padding, in the source's levels: one number, or one per output channel.
        stride: Pad only by the remainder modulo `stride`, which gives the smallest rectangle that
            a model of this stride takes.
        align: "center", or "top_left" to put all the padding right and below.
        upscale: Whether a smaller source is enlarged.
        interpolation: As for `Stretch`.
        antialias: As for `Stretch`.
    """

    size: Any
    pad_value: Any = 114
    stride: int | None = None
    align: str = "center"
    upscale: bool = True
    _mode = "letterbox"

    def __post_init__(self) -> None:
        super().__post_init__()
        pad = as_per_channel(self.pad_value, "pad_value")
        settle(
            self,
            size=as_size(self.size, "size"),
            pad_value=pad[0] if len(pad) == 1 else pad,
            stride=None if self.stride is None else as_int(self.stride, "stride", 1),
            align=as_choice(self.align, "align", ("center", "top_left"), _ALIGN_ALIASES),
            upscale=as_flag(self.upscale, "upscale"),
        )

    def _place(self, height: int, width: int) -> Placement:
        ratio = min(self.size[0] / height, self.size[1] / width)
        ratio = ratio if self.upscale else min(ratio, 1.0)
        new_height, rows = self._fit(height, self.size[0], ratio)
        new_width, columns = self._fit(width, self.size[1], ratio)
        return self._placement((new_height, new_width), rows, columns)

    def _pad(self) -> tuple[float, ...]:
        return self.pad_value if isinstance(self.pad_value, tuple) else (self.pad_value,)

    def _fixed_size(self) -> tuple[int, int] | None:
        return None if self.stride else self.size

    def _fit(self, length: int, side: int, ratio: float) -> tuple[int, Axis]:
        resized = max(1, round(length * ratio))
        padding = (side - resized) % self.stride if self.stride else side - resized
        before = padding // 2 if self.align == "center" else 0
        return resized + padding, whole(length, resized, before)


_ALIGN_ALIASES = {"centre": "center", "topleft": "top_left", "top-left": "top_left"}


@dataclass(frozen=True, repr=False)
class ShortestEdge(_Filtered):
    """Resize so that the shorter side is `size`, as torchvision's `Resize` does with one int.

    Args:
        size: The shorter side of the result.
        max_size: The most that the longer side may be. Both sides shrink to keep to it.
        interpolation: As for `Stretch`.
        antialias: As for `Stretch`.
    """

    size: int
    max_size: int | None = None
    _mode = "shortest_edge"

    def __post_init__(self) -> None:
        super().__post_init__()
        longest = None if self.max_size is None else as_int(self.max_size, "max_size", 1)
        settle(self, size=as_side(self.size, "size"), max_size=longest)

    def _place(self, height: int, width: int) -> Placement:
        size = shortest_edge_size(height, width, self.size, self.max_size)
        return self._placement(size, whole(height, size[0]), whole(width, size[1]))


@dataclass(frozen=True, repr=False)
class CenterCrop(_Filtered):
    """Keep the middle `size` pixels, as torchvision does. A side that is short is padded with 0.

    Args:
        size: (height, width), or one int for a square.
        shortest_edge: Resize the shorter side to this first. Only the pixels that survive the crop
            are computed.
        interpolation: As for `Stretch`.
        antialias: As for `Stretch`.
    """

    size: Any
    shortest_edge: int | None = None
    _mode = "center_crop"

    def __post_init__(self) -> None:
        super().__post_init__()
        edge = None if self.shortest_edge is None else as_side(self.shortest_edge, "shortest_edge")
        settle(self, size=as_size(self.size, "size"), shortest_edge=edge)

    def _place(self, height: int, width: int) -> Placement:
        edge = self.shortest_edge
        resized = shortest_edge_size(height, width, edge) if edge else (height, width)
        if max(resized) > _LONGEST_RESIZED:
            raise LimitError(
                f"shortest_edge={edge} would stretch a frame {width} wide and {height} high to a "
                f"side of {max(resized):,}, and the most is {_LONGEST_RESIZED:,}. "
                "Pass a roi around its middle."
            )
        rows = centre_cropped(height, resized[0], self.size[0])
        return self._placement(self.size, rows, centre_cropped(width, resized[1], self.size[1]))

    def _fixed_size(self) -> tuple[int, int] | None:
        return self.size  # type: ignore[no-any-return]
