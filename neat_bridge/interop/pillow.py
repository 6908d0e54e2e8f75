"""PIL images."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from neat_bridge._lazy import LazyModule, is_instance
from neat_bridge._shortages import shortage
from neat_bridge.errors import BridgeTypeError, ExchangeError, SourceError
from neat_bridge.interop import capsules
from neat_bridge.interop.raw_video import RawFormat, describe_frame
from neat_bridge.memory import owner
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.storage import TensorBuffer
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.strides import is_packed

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
# The modes that hold our formats, by channels and dtype.
_MODES = {
    (1, "uint8"): "L",
    (1, "uint16"): "I;16",
    (1, "int32"): "I",
    (1, "float32"): "F",
    (3, "uint8"): "RGB",
    (4, "uint8"): "RGBA",
}
# Pixels in a band of rows. A copy goes band by band, so that its temporaries stay in cache.
_BAND = 1 << 16
# Pillow keeps an RGB pixel in four bytes.
_RGB = RawFormat(PixelFormat.RGB, padded=True)
_CAPSULE_NAME = b"Pillow Imaging"


def _header(mode_type: Any) -> Any:
    """Return the leading fields of Pillow's `ImagingMemoryInstance`."""
    numbers = [(name, ctypes.c_int) for name in ("type", "depth", "bands", "xsize", "ysize")]
    pointers = [(name, ctypes.c_size_t) for name in ("palette", "image8", "image32", "image")]
    fields = [("mode", mode_type), *numbers, *pointers]
    return type("Header", (ctypes.Structure,), {"_fields_": fields})


# The mode is a number from Pillow 12 on, and was its name before.
_HEADERS = (_header(ctypes.c_int), _header(ctypes.c_char * 7))


class _ImageBuffer(TensorBuffer):
    _read_only = True

    def __init__(self, image: Any, address: int, size: int) -> None:
        self._holder, self._size = image, size
        # The core object owns the pixels, even once the image is closed.
        self._bytes = owner.wrap_pointer(address, size, writable=False, keepalive=image.im)


def load(image: Any) -> None:
    """Have Pillow decode the image, which can still change its size and mode."""
    if not is_instance(image, "PIL.Image", "Image"):
        raise BridgeTypeError(
            f"from_pil takes a PIL image, and was given a {type(image).__name__}. "
            "Open a file with PIL.Image.open; arrays go to from_numpy."
        )
    try:
        image.load()
    except (AssertionError, AttributeError, MemoryError, OSError, SyntaxError, ValueError) as error:
        name = getattr(image, "filename", "") or "this image"
        raise shortage(error, f"Reading {name}") or SourceError(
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
    mode = "I;16" if _is_16_bit_pgm(image) else (image.mode, *route(image))[-1]
    return _describe(mode, *image.size)


def _is_16_bit_pgm(image: Any) -> bool:
    """Pillow scales such a file to 0..65535, and then holds it in the 32-bit mode I."""
    if image.mode != "I" or image.format != "PPM":
        return False
    low, high = image.getextrema()
    return bool(0 <= low <= high <= 65535)


@cached_within_limits(1024)
def _describe(mode: str, width: int, height: int) -> Description:
    fmt, dtype = _DIRECT[mode]
    if fmt is PixelFormat.GRAY8:
        return describe(dtype, (height, width), layout="hw", fmt=fmt)
    return describe(dtype, (height, width, fmt.traits.channels), layout="hwc", fmt=fmt)


def view(image: Any) -> Placed | None:
    """Load an RGB image, and return a read-only view of its pixels, or None if there is none.

    There is one for an image in a single block of Pillow's memory (16 MB).
    """
    load(image)
    width, height = image.size
    if image.mode != "RGB" or not (width and height) or (rows := _row_addresses(image)) is None:
        return None
    first = rows[0]
    pitch = rows[1] - first if height > 1 else 4 * width
    if pitch < 4 * width:
        return None
    if bytes(rows) != np.arange(first, first + pitch * height, pitch, dtype=np.intp).tobytes():
        return None
    desc = describe_frame(_RGB, (height, width), (pitch,), (0,), False, "")
    return Placed(_ImageBuffer(image, first, pitch * (height - 1) + 4 * width), desc)


def _row_addresses(image: Any) -> Any:
    """Return where each row of an RGB image lies, or None if this Pillow's header is not known.

    The Arrow export would not do: before Pillow 13 it gives padded rows out as if they were tight.
    """
    capsule = image.getim()
    if not capsules.is_valid(capsule, _CAPSULE_NAME):
        return None
    address = capsules.pointer(capsule, _CAPSULE_NAME)
    for layout in _HEADERS:
        header = layout.from_address(address)
        fits = (header.bands, header.xsize, header.ysize, header.image8) == (3, *image.size, 0)
        if fits and header.image32 == header.image != 0:
            return (ctypes.c_ssize_t * header.ysize).from_address(header.image)
    return None


def bands(height: int, width: int, pixels: int = _BAND) -> Iterator[tuple[int, int, int, int]]:
    """Yield boxes of whole rows that cover a picture. Each starts on an even row."""
    rows = 2 * (pixels // max(2 * width, 1) + 1)
    for top in range(0, height if width else 0, rows):
        yield 0, top, width, min(top + rows, height)


def band_of(image: Any, box: tuple[int, int, int, int]) -> Array:
    """Return the samples of a part of a loaded image, converted through its `route`."""
    band = image if box[2:] == image.size and not box[1] else image.crop(box)
    for mode in route(image):
        band = band.convert(mode)
    if (pixels := view(band)) is not None:
        return pixels.array()
    samples = np.asarray(band)
    return samples[..., :3] if band.mode == "RGBX" else samples


def mode_of(desc: Description) -> str:
    """Return the mode that holds an HW or HWC tensor of grey, RGB or RGBA samples."""
    channels = desc.shape[2] if len(desc.shape) == 3 else 1
    if desc.semantic.quant or (channels, desc.dtype.label) not in _MODES:
        raise ExchangeError(
            f"Pillow has no mode for {desc}. It holds uint8 colour, and uint8, uint16, int32 or "
            "float32 grey. Bring the values to 0..255, and call to('uint8')."
        )
    return _MODES[channels, desc.dtype.label]


def can_wrap(mode: str) -> bool:
    """Tell whether an image of this mode can lie in memory that is not Pillow's."""
    return mode in ("L", "I;16", "RGBA")


def image_over(source: Placed, mode: str) -> Any:
    """Return an image in the memory of an HW or HWC host tensor, or None if Pillow cannot.

    Pillow moves to a copy of its own before it draws on such an image.
    """
    return _through_raw_decoder(source, mode, mode) if can_wrap(mode) else None


def unpacked(source: Placed) -> Any:
    """Return a new RGB image of an HWC host tensor, or None unless it is packed RGB or BGR."""
    fmt = source.desc.fmt
    plain = fmt in (PixelFormat.RGB, PixelFormat.BGR)
    return _through_raw_decoder(source, "RGB", fmt.name) if plain else None


def _through_raw_decoder(source: Placed, mode: str, raw_mode: str, write: bool = False) -> Any:
    desc = source.desc
    (height, width), itemsize = desc.shape[:2], desc.dtype.itemsize
    row = desc.nbytes // max(height, 1)
    pitch = desc.strides[0] if height > 1 else row
    packed = is_packed(desc.shape[1:], desc.strides[1:], itemsize)
    if not packed or not 0 < row <= abs(pitch) < 1 << 31:
        return None
    array = source.array(write=write)
    if not array.flags.aligned:
        return None
    lowest = owner.address_of(array) + min(pitch, 0) * (height - 1)
    # Pillow asks for the padding after the last row too, but it never reads that.
    memory = owner.wrap_pointer(lowest, abs(pitch) * height, writable=write, keepalive=array)
    rows = (raw_mode, abs(pitch), -1 if pitch < 0 else 1)
    return _pil_image.frombuffer(mode, (width, height), memory, "raw", *rows)


def write_into(target: Placed, image: Any) -> bool:
    """Have Pillow write an image straight into packed host memory, and tell whether it could."""
    mode = image.mode
    if not can_wrap(mode) or (window := _through_raw_decoder(target, mode, mode, True)) is None:
        return False
    window.readonly = 0
    window.paste(image)
    return True


def blank(mode: str, height: int, width: int) -> Any:
    """Return a new image that is yet to be written."""
    return _pil_image.new(mode, (width, height), None)


def from_rows(samples: Array) -> Any:
    """Return an image of an array's samples, which may share its memory."""
    return _pil_image.fromarray(samples)
