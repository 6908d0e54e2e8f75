"""The values that describe a pass over pixels, shared by every back end."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat


class Image(NamedTuple):
    """A frame as bare arrays, of any strides: all NumPy arrays, or all torch tensors.

    Attributes:
        fmt: The pixel format.
        planes: For RGB and grey formats, one (h, w, channels) array. For every YUV format, three
            2-D arrays Y, U and V, which are strided views where the samples interleave.
        color_space: One of `COLOR_SPACES`. Only YUV formats read it.
    """

    fmt: PixelFormat
    planes: tuple[Any, ...]
    color_space: str = "bt601"


class Filter(enum.IntEnum):
    """A resampling rule, named for the library whose pixels it gives."""

    CV_NEAREST = 0
    CV_LINEAR = 1
    CV_CUBIC = 2
    CV_AREA = 3
    PIL_NEAREST = 4
    PIL_BILINEAR = 5
    PIL_BICUBIC = 6
    PIL_BOX = 7
    PIL_HAMMING = 8
    PIL_LANCZOS = 9
    TORCH_NEAREST = 10


# These read at most two samples along each axis, however much the picture shrinks.
BLENDS = (Filter.CV_NEAREST, Filter.PIL_NEAREST, Filter.TORCH_NEAREST, Filter.CV_LINEAR)


class Axis(NamedTuple):
    """Where the samples of one axis come from and go to.

    Source samples `[start, start + length)` are cut out and resized to `resized` samples, so no
    filter reads outside the cut. Of those, `[first, first + count)` are computed, and land at
    `offset` in the output. The rest of the output is padding.
    """

    start: int
    length: int
    resized: int
    first: int
    count: int  # type: ignore[assignment]
    offset: int


class Geometry(NamedTuple):
    """Both axes and the filter. `flip` mirrors the `columns.count` computed columns in place.

    Pillow's filters round and clamp between their two passes, so the order shows in the pixels of
    those that overshoot. `vertical_first` puts the vertical pass first; see `pass_order`.
    """

    rows: Axis
    columns: Axis
    filter: Filter
    flip: bool = False
    vertical_first: bool = False


class Levels(NamedTuple):
    """What is written for a resampled level `v` of output channel `c`: `v * gain[c] + bias[c]`.

    Integer outputs are rounded half to even, and saturate. YUV sources of any depth give levels
    from 0 to 255.

    Attributes:
        color: RGB, BGR or GRAY8.
        dtype: The output's type. A NumPy output has its `carrier` dtype.
        gain: One factor per output channel.
        bias: One term per output channel.
        pad: One level per output channel, which padding has before `gain` and `bias`.
        nan: What an integer output holds in place of NaN, per channel. Empty means 0.
    """

    color: PixelFormat
    dtype: TensorDType
    gain: tuple[float, ...]
    bias: tuple[float, ...]
    pad: tuple[float, ...]
    nan: tuple[float, ...] = ()


class Job(NamedTuple):
    """One frame to resample. `out` is indexed (channel, row, column), whatever its strides."""

    source: Image
    geometry: Geometry
    out: Any
