"""PIL images."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from neat_bridge._lazy import LazyModule, is_instance
from neat_bridge.errors import BridgeTypeError, ExchangeError, SourceError
from neat_bridge.interop import capsules
from neat_bridge.interop.raw_video import RawFormat, describe_frame
from neat_bridge.memory import owner
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.storage import TensorBuffer
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.limits import cached_within_limits

_pil_image: Any = LazyModule("PIL.Image")

# The modes whose samples are taken as they are.
_DIRECT = {
    "L": (PixelFormat.GRAY8, "uint8"),
    "RGB": (PixelFormat.RGB, "uint8"),
    "RGBX": (PixelFormat.RGB, "uint8"),
    "RGBA": (PixelFormat.RGBA, "uint8"),
    "I": (PixelFormat.GRAY8, "int32"),
    "F": (PixelFormat.GRAY8, "float32"),
    **dict.fromkeys(("I;16", "I;16L", "I;16B", "I;16N"), (PixelFormat.GRAY8, "uint16")),
}
# The other modes, and the modes through which Pillow takes each to a direct one.
_ROUTES = {
    "1": ("L",),
    "La": ("LA", "RGBA"),
    **dict.fromkeys(("LA", "PA", "RGBa"), ("RGBA",)),
    **dict.fromkeys(("P", "CMYK", "YCbCr", "HSV", "LAB"), ("RGB",)),
}
# Up to this size, spare copies cost less than the calls that avoid them.
_SMALL_BYTES = 1 << 16
# Pillow keeps an RGB pixel in four bytes.
_RGB = RawFormat(PixelFormat.RGB, padded=True)


class _ArrowArray(ctypes.Structure):
    """The leading fields of `ArrowArray`, in the Arrow C data interface."""


_ArrowArray._fields_ = (
    ("length", ctypes.c_int64),
    ("null_count", ctypes.c_int64),
    ("offset", ctypes.c_int64),
    ("n_buffers", ctypes.c_int64),
    ("n_children", ctypes.c_int64),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
)


class _ImageBuffer(TensorBuffer):
    _read_only = True

    def __init__(self, image: Any, capsule: object, address: int, size: int) -> None:
        self._holder, self._size = image, size
        # The capsule owns the pixels, even once the image is closed.
        self._bytes = owner.wrap_pointer(address, size, writable=False, keepalive=capsule)


def load(image: Any) -> None:
    """Have Pillow decode the image, which can still change its size and mode."""
    if not is_instance(image, "PIL.Image", "Image"):
        raise BridgeTypeError(
            f"from_pil takes a PIL image, and was given a {type(image).__name__}. "
            "Open a file with PIL.Image.open; arrays go to from_numpy."
        )
    try:
        image.load()
    except (AssertionError, AttributeError, OSError, SyntaxError, ValueError) as error:
        name = getattr(image, "filename", "") or "this image"
        raise SourceError(
            f"Pillow cannot read {name} ({str(error) or 'it is closed'}). Check that the file is "
            "whole, and use the image before closing it."
        ) from error


def route(image: Any) -> tuple[str, ...]:
    """Return the modes that a loaded image must be converted through; none for most."""
    mode = image.mode
    if mode in _DIRECT:
        return ()
    if mode not in _ROUTES:
        raise ExchangeError(f"Pillow's mode {mode!r} is not supported. Call convert('RGB') first.")
    return ("RGBA",) if mode == "P" and image.has_transparency_data else _ROUTES[mode]


def describe_image(image: Any) -> Description:
    """Load an image, and describe the packed tensor that it becomes."""
    load(image)
    return _describe((image.mode, *route(image))[-1], *image.size)


@cached_within_limits(1024)
def _describe(mode: str, width: int, height: int) -> Description:
    fmt, dtype = _DIRECT[mode]
    if fmt is PixelFormat.GRAY8:
        return describe(dtype, (height, width), layout="hw", fmt=fmt)
    return describe(dtype, (height, width, fmt.traits.channels), layout="hwc", fmt=fmt)


def view(image: Any) -> Placed | None:
    """Load an image, and return a read-only view of its pixels, or None if Pillow gives none.

    Pillow gives one from 11.2 on, for an image in a single block of its memory (16 MB). Only RGB
    is asked for: an image of another mode may lie in a caller's buffer, which crashes the export.
    """
    load(image)
    width, height = image.size
    if image.mode != "RGB" or image.readonly or not (width and height):
        return None
    if _pil_image.core.get_alignment() > 4:
        return None  # The rows are padded, and the export does not say by how much.
    try:
        capsule = image.im.__arrow_c_array__()
    except (AttributeError, ValueError):
        return None
    pixels = _ArrowArray.from_address(capsules.pointer(capsule, b"arrow_array"))
    size = 4 * width * height
    if pixels.n_children != 1 or (samples := pixels.children[0][0]).length != size:
        return None
    desc = describe_frame(_RGB, (height, width), (4 * width,), (0,), False, "")
    return Placed(_ImageBuffer(image, capsule, samples.buffers[1], size), desc)


def read_into(target: Placed, image: Any) -> None:
    """Write the samples of an image that needs no `route` into packed host memory."""
    array = target.array(write=True)
    if not array.size:
        return
    if image.mode in ("L", "RGBA", "I;16") and array.nbytes > _SMALL_BYTES:
        # Pillow can write these straight into our memory; asarray would copy them twice more.
        window = _pil_image.frombuffer(image.mode, image.size, array.data.cast("B"))
        window.readonly = 0
        window.paste(image)
    else:
        samples = np.asarray(image)
        np.copyto(array, samples[..., :3] if image.mode == "RGBX" else samples)
