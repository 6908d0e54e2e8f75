"""The sources: one table from a frame's type to what describes it, without touching its pixels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.interop import arrays, pyav
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.layout import N
from neat_bridge.metadata.torch_memory import require_memory
from neat_bridge.ops.copying import readable_tensor
from neat_bridge.ops.images import frames_of
from neat_bridge.preprocess.sources import dlpack, numpy_arrays, pillow, tensors, torch_tensors
from neat_bridge.preprocess.sources.frame import Frame
from neat_bridge.preprocess.sources.tensors import describe_placed
from neat_bridge.tensor import Tensor


class Source(NamedTuple):
    """One type of frame.

    Attributes:
        kind: The path of its class, whose library is never imported for this.
        describe: Takes a frame, and the format of one that does not say its own.
        labelled: Whether it says its own format, and is new to the drop-ins' originals. A drop-in
            takes it as the RGB picture that it shows.
    """

    kind: str
    describe: Callable[[Any, PixelFormat | None], Frame]
    labelled: bool = False


# A frame goes to the first row that it is an instance of.
SOURCES = [
    Source("neat_bridge.Tensor", tensors.describe, labelled=True),
    Source("numpy.ndarray", numpy_arrays.describe),
    Source("PIL.Image.Image", pillow.describe),
    Source("av.VideoFrame", lambda frame, _: describe_placed(pyav.wrap(frame)), labelled=True),
    Source("torch.Tensor", torch_tensors.describe),
    Source("builtins.object", dlpack.describe),
]


def _find(kind: type) -> Source:
    def fits(source: Source) -> bool:
        module, _, name = source.kind.rpartition(".")
        return issubclass(kind, getattr(sys.modules.get(module), name, ()))

    return next(filter(fits, SOURCES))


source_of: Callable[[type], Source] = functools.lru_cache(_find)


def describe_frame(frame: Any, fmt: PixelFormat | None = None) -> Frame:
    """Check one frame."""
    return source_of(type(frame)).describe(frame, fmt)


def plain_array(value: Any) -> Any:
    """Return another library's array as an ndarray or a torch tensor, and all else as it is."""
    foreign = source_of(type(value)) is SOURCES[-1] and not isinstance(value, (list, tuple))
    if not (foreign and (placed := arrays.wrap(value))):
        return value
    in_numpy = placed.on_host and placed.desc.dtype.in_numpy
    return placed.array() if in_numpy else readable_tensor(placed)


def describe_frames(frames: Any, fmt: PixelFormat | None = None) -> list[Frame]:
    """Check each frame of a batch: any iterable of frames, or one Tensor with an N axis."""
    if isinstance(frames, Tensor):
        placed = frames._placed
        if N not in placed.desc.axes:
            raise BridgeValueError(
                f"batch was given one {placed.desc}. Pass a list of frames, or label its N axis."
            )
        return [describe_placed(item, fmt) for item in frames_of(placed)]
    frames = plain_array(frames)
    scalar = getattr(frames, "ndim", 1) == 0
    if scalar or isinstance(frames, (str, bytes)) or not isinstance(frames, Iterable):
        raise BridgeTypeError(f"batch was given a {type(frames).__name__}. Pass a list of frames.")
    if not isinstance(frames, (list, tuple)):
        require_memory(frames, "the batch")
    found: list[Frame] = []
    pages: dict[int, tuple[Any, int]] = {}
    for frame in frames:
        describe = source_of(type(frame)).describe
        if describe is pillow.describe:
            # The image is kept beside its page, so that no other takes its id.
            _, page = pages.setdefault(id(frame), (frame, frame.tell()))
            if page != frame.tell():
                raise BridgeValueError(
                    f"Item {len(found)} of the batch is an earlier PIL image, moved from page "
                    f"{page} to {frame.tell()}, so that page is gone. Pass a copy() of each page."
                )
        found.append(describe(frame, fmt))
    return found
