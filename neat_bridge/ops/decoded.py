"""Imports of what decoders give: PyAV frames, PIL images and GStreamer samples."""

from __future__ import annotations

from typing import Any

from neat_bridge._shortages import naming_shortages
from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.interop import gstreamer, pillow, pyav
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed, allocate
from neat_bridge.ops.copying import copy_into
from neat_bridge.ops.imports import adopt
from neat_bridge.pixels import backends


def from_av(frame: Any, color_space: Any = None, operation: str = "from_av") -> Placed:
    """Import a PyAV frame as a View."""
    return adopt(pyav.wrap(frame, color_space), operation, "av.VideoFrame")


def pil_import_kind(image: Any) -> ConversionKind:
    """Return the kind of copy that `from_pil` makes of a loaded image."""
    return ConversionKind.Convert if pillow.route(image) else ConversionKind.Pack


def from_pil(image: Any, operation: str = "from_pil") -> Placed:
    """Copy a PIL image into packed memory, converting the modes that no pixel format names."""
    target = pillow.describe_image(image)
    with convert(pil_import_kind(image), operation, f"PIL image, mode {image.mode}", target):
        result, pixels = allocate(target), pillow.view(image)
        if pixels is not None:
            return copy_into(result, pixels)
        with naming_shortages(operation):
            if not pillow.write_into(result, image):
                _read_bands(result.array(write=True), image)
        return result


def _read_bands(rows: Array, image: Any) -> None:
    for box in pillow.bands(*rows.shape[:2]):
        band, into = pillow.band_of(image, box), rows[box[1] : box[3]]
        if band.dtype == into.dtype:
            backends.copy(into, band)
        else:
            into[...] = band


def from_gst_sample(sample: Any, color_space: Any = None) -> Placed:
    """Import a GStreamer sample: a View, unless a plane is split over several memories."""
    layout = gstreamer.inspect(sample, color_space)
    kind = ConversionKind.Pack if layout.merges else ConversionKind.View
    with convert(kind, "from_gst_sample", "Gst.Sample", layout.desc):
        return gstreamer.wrap(sample, layout)
