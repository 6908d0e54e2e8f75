"""The resize rules: where a frame of any size is placed in the result."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

from neat_bridge.errors import BridgeValueError, LimitError
from neat_bridge.metadata.meta import restore
from neat_bridge.metadata.parsing import as_int, settle
from neat_bridge.pixels.specs import Filter
from neat_bridge.preprocess.arguments import as_choice, as_flag, as_per_channel, as_side, as_size
from neat_bridge.preprocess.plan import BLACK, PerChannel, Plan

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


class Resize:
    """A rule that places a source of any size. This one keeps it as it is.

    A subclass overrides `_place`. It must be a pure function of the size, since plans are cached.
    """

    _mode: ClassVar[str] = "none"

    def _apply(self, plan: Plan) -> None:
        """Add this rule to a plan. An empty region gives padding, if the rule has a fixed size."""
        if not plan.width and (size := self._fixed_size()):
            plan.window(0, 0, *size)
        else:
            self._place(plan)
        plan.mode, plan.pad = self._mode, self._pad()

    def _place(self, plan: Plan) -> None:
        """Resize, and crop or pad."""

    def _fixed_size(self) -> tuple[int, int] | None:
        """Return the result's size, if it is the same for every source."""
        return None

    def _pad(self) -> PerChannel:
        return BLACK


def centre_offset(length: int, size: int) -> int:
    """Return where torchvision starts a centred window of `size`, which may overhang."""
    return round((length - size) / 2) if length >= size else -((size - length) // 2)


def shortest_edge_size(
    height: int, width: int, size: int, max_size: int | None = None
) -> tuple[int, int]:
    """Return the size that torchvision's `Resize(size, max_size=max_size)` gives. It can be 0."""
    short, long = size, int(size * max(height, width) / min(height, width))
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


@dataclass(frozen=True, repr=False)
class _Filtered(Resize):
    size: Any
    _: KW_ONLY
    interpolation: str = "linear"
    antialias: bool = False

    def __post_init__(self) -> None:
        name = as_choice(self.interpolation, "interpolation", _FILTERS, _FILTER_ALIASES)
        settle(self, interpolation=name, antialias=as_flag(self.antialias, "antialias"))
        if _FILTERS[name][self.antialias] is None:
            raise BridgeValueError(f"{name!r} is one of Pillow's filters. Add antialias=True.")

    def _resize(self, plan: Plan, height: int, width: int) -> None:
        rule: Any = _FILTERS[self.interpolation][self.antialias]
        plan.resize(max(1, height), max(1, width), rule, self.antialias)

    def _fixed_size(self) -> tuple[int, int] | None:
        return self.size if isinstance(self.size, tuple) else None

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

    def _place(self, plan: Plan) -> None:
        self._resize(plan, *self.size)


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

    def _place(self, plan: Plan) -> None:
        ratio = min(self.size[0] / plan.height, self.size[1] / plan.width)
        ratio = ratio if self.upscale else min(ratio, 1.0)
        self._resize(plan, round(plan.height * ratio), round(plan.width * ratio))
        top, height = self._padded(plan.height, self.size[0])
        left, width = self._padded(plan.width, self.size[1])
        plan.window(-top, -left, height, width)

    def _pad(self) -> PerChannel:
        return self.pad_value if isinstance(self.pad_value, tuple) else (self.pad_value,)

    def _fixed_size(self) -> tuple[int, int] | None:
        return None if self.stride else self.size

    def _padded(self, length: int, side: int) -> tuple[int, int]:
        """Return the padding before an axis, and its length with all of its padding."""
        padding = (side - length) % self.stride if self.stride else side - length
        return padding // 2 if self.align == "center" else 0, length + padding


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

    def _place(self, plan: Plan) -> None:
        self._resize(plan, *shortest_edge_size(plan.height, plan.width, self.size, self.max_size))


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

    def _place(self, plan: Plan) -> None:
        height, width, edge = plan.height, plan.width, self.shortest_edge
        resized = shortest_edge_size(height, width, edge) if edge else (height, width)
        if max(resized) > _LONGEST_RESIZED:
            raise LimitError(
                f"shortest_edge={edge} would stretch a frame {width} wide and {height} high to a "
                f"side of {max(resized):,}, and the most is {_LONGEST_RESIZED:,}. "
                "Pass a roi around its middle."
            )
        self._resize(plan, *resized)
        top, left = map(centre_offset, resized, self.size)
        plan.window(top, left, *self.size)
