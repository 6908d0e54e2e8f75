"""Turn the SOURCE argument into frames."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neat_bridge._lazy import cv2, require
from neat_bridge._shortages import naming_shortages, shortage
from neat_bridge.capture.loop import Capture, parse_backend
from neat_bridge.errors import SourceError
from neat_bridge.samples import clip_path
from neat_bridge.tensor import Tensor

STILL_REPEATS = 30
# By suffix, since a Motion JPEG video begins as an image does.
_STILL_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm"}
    | {".ppm", ".tif", ".tiff", ".webp"}
)


class Source(NamedTuple):
    """An open source.

    Attributes:
        name: What to call it, with no password.
        backend: What decodes it.
        frames: Its frames, up to the limit asked for. An image comes again and again.
        expected: How many will come, if that is known.
        still: Whether it is an image.
    """

    name: str
    backend: str
    frames: Iterator[Tensor]
    expected: int | None
    still: bool = False


class _AsDecoded(Capture):
    """Leaves each frame where it was decoded, so that an upload counts in the timings."""

    _uploads = False


@contextmanager
def open_source(
    text: str | None, backend: str | None, limit: int | None, timeout: float, gpu: str | None
) -> Iterator[Source]:
    """Open what `text` names, or the sample clip, for at most `limit` frames."""
    target = clip_path() if text is None else text
    if Path(target).suffix.lower() in _STILL_SUFFIXES and os.path.isfile(target):
        repeats = limit or STILL_REPEATS
        frames = map(Tensor.from_cv_mat, itertools.repeat(_read_still(target), repeats))
        yield Source(target, "opencv", frames, repeats, still=True)
        return
    if backend is None:
        backend = "av" if find_spec("av") and not find_spec("cv2") else "opencv"
    source = int(target) if target.isdecimal() and not os.path.isfile(target) else target
    # A decoding thread would take the core from under the timings.
    device = gpu if backend == "av" else None
    with _AsDecoded(source, parse_backend(backend), 0, timeout=timeout, device=device) as capture:
        name = "the sample clip" if text is None else capture.name
        expected = min(filter(None, (limit, capture.frame_count)), default=None)
        yield Source(name, backend, itertools.islice(capture, limit), expected)


def _read_still(path: str) -> Any:
    """Return the image as `cv2.imread` does: upright 8-bit BGR.

    `imread` itself would fill a truncated JPEG with grey, and cannot open every name on Windows.
    """
    require("cv2")
    try:
        data = np.fromfile(path, np.uint8)
    except OSError as error:
        failure = shortage(error, f"Reading {path}")
        raise failure or SourceError(f"Cannot read {path!r}: {error.strerror}.") from None
    with suppress(cv2.error), naming_shortages(f"Decoding {path}"):
        image = None if _is_cut_jpeg(data.tobytes()) else cv2.imdecode(data, cv2.IMREAD_COLOR)
        if image is not None:
            return image
    problem = "truncated, damaged, or of a kind that OpenCV does not read" if data.size else "empty"
    raise SourceError(f"Cannot read the image {path!r}: it is {problem}. Copy or export it again.")


def _is_cut_jpeg(data: bytes) -> bool:
    """Tell whether a JPEG lacks its end marker. OpenCV 4.10 fills in the rest even from memory."""
    if not data.startswith(b"\xff\xd8"):
        return False
    # Past the application segments, since a thumbnail there has an end marker of its own.
    start = 2
    while b"\xff\xe0" <= data[start : start + 2] <= b"\xff\xef":
        start += 2 + int.from_bytes(data[start + 2 : start + 4], "big")
    return data.find(b"\xff\xd9", start) < 0
