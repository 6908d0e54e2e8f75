"""Read PIL images."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.interop import pillow
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata import labels
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.ops import decoded
from neat_bridge.preprocess.sources.frame import OPERATION, Frame, Load
from neat_bridge.preprocess.sources.tensors import describe_placed, form_of


def describe(image: Any, fmt: PixelFormat | None = None) -> Frame:
    """Describe an image, which says its own format."""
    if (placed := pillow.view(image)) is not None:
        return describe_placed(placed)
    desc = pillow.describe_image(image)
    copy = partial(decoded.from_pil, image, OPERATION)
    load = Load(f"PIL image, mode {image.mode}", copy, decoded.pil_import_kind(image))
    return Frame(form_of(desc), desc, None, None, load)


def describe_as_rgb(image: Any, make_rgb: Callable[[Any], Any], kind: ConversionKind) -> Frame:
    """Describe the RGB image that `make_rgb` will give, once the whole call has been approved."""
    origin = f"PIL image, mode {image.mode}"
    desc = labels.describe("uint8", (image.height, image.width, 3), layout="hwc", fmt="rgb")

    def run() -> Placed:
        with convert(kind, OPERATION, origin, desc):
            rgb = make_rgb(image)
        return pillow.view(rgb) or decoded.from_pil(rgb, OPERATION)

    return Frame(form_of(desc), desc, None, None, Load(origin, run, kind))
