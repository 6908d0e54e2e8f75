"""Change a frame's pixel format, a band of rows at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.pixels import matrices
from neat_bridge.pixels.fallback import colors, samples
from neat_bridge.pixels.specs import Image


def convert(source: Image, target: Image) -> None:
    """Write `source` into `target`: an RGB or grey format, NV12 or I420."""
    height, width = source.planes[0].shape[:2]
    if not (height and width):
        return
    have, want = source.fmt.traits.order, target.fmt.traits.order
    to_yuv = target.fmt.traits.is_yuv
    dtype = samples.dtype_of(target.planes[0])
    if not to_yuv:
        pixels = target.planes[0]
        computed = source.fmt.traits.is_yuv or (want == "L" and have != "L")
        for channel, name in enumerate(want):
            if name == "A" and "A" not in have:
                pixels[..., channel] = np.iinfo(dtype.carrier).max if dtype.is_integer else 1
            elif not computed:
                pixels[..., channel] = source.planes[0][..., 0 if have == "L" else have.index(name)]
        if not computed:
            return
    # An even number of rows, so that each band starts a row of chroma.
    step = 2 * max(1, samples.band_size(source.planes[0]) // (2 * width))
    for top in range(0, height, step):
        rows = np.arange(top, min(top + step, height))
        (_write_yuv if to_yuv else _write_levels)(source, target, rows, slice(0, width), dtype)


def _write_levels(
    source: Image, target: Image, rows: np.ndarray[Any, Any], columns: slice, dtype: TensorDType
) -> None:
    grey = target.fmt.traits.order == "L"
    levels = colors.read_levels(source, rows, columns, samples.working_type(dtype), grey)
    band = target.planes[0][rows[0] : rows[-1] + 1, :, :3]
    samples.write(band, colors.in_color(levels, target.fmt), dtype)


def _write_yuv(
    source: Image, target: Image, rows: np.ndarray[Any, Any], columns: slice, dtype: TensorDType
) -> None:
    work, traits = TensorDType.Float32, source.fmt.traits
    if traits.is_yuv:
        codes = [
            colors.read_codes(source, plane, rows, columns, work) * gain + bias
            for plane, (gain, bias) in enumerate(
                matrices.to_8_bits(source.color_space, traits.bits)
            )
        ]
    else:
        rgb = colors.read_levels(source, rows, columns, work, False).expand(-1, -1, 3).unbind(-1)
        codes = [colors.mix(rgb, row) for row in matrices.rgb_to_yuv(target.color_space)]
    # As in OpenCV, each 2x2 block takes the chroma of its top left pixel.
    for plane, values, step in zip(target.planes, codes, (1, 2, 2), strict=True):
        samples.write(plane[rows[0] // step : rows[-1] // step + 1], values[::step, ::step], dtype)
