"""The letterbox of Ultralytics' YOLO models."""

from __future__ import annotations

from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.preprocess.direct import read_frame
from neat_bridge.preprocess.resize_rules import Letterbox
from neat_bridge.transforms.inputs import RGB, open_labelled, plain_recipe, showing
from neat_bridge.transforms.picture import Kind, Levels, Picture
from neat_bridge.transforms.single_pass import SinglePass
from neat_bridge.transforms.torchvision.steps import cast

_OPENCV_FORMATS = {1: PixelFormat.GRAY8, 3: PixelFormat.BGR, 4: PixelFormat.BGRA}


class Yolo(SinglePass):
    """Letterboxes, and gives RGB from 0 to 1."""

    mode = "letterbox"

    def __init__(self, rule: Letterbox, threads: int | None) -> None:
        self._rule, self._threads = rule, threads

    def place(self, image: Any) -> Picture:
        """Return what is to be done to an image."""
        picture = self._open(image)
        height, width, (rows, columns, rule, _, _), _, _ = self._rule._place(
            picture.height, picture.width
        )
        picture.resize(rows.resized, columns.resized, rule)
        picture.window(-rows.offset, -columns.offset, height, width, self._grey(picture))
        picture.recipe = cast(picture.recipe, TensorDType.Float32, 255.0)
        return picture

    def align(self, pictures: list[Picture]) -> None:
        """Pad frames of mixed sizes to the whole size, whatever the stride."""
        if len({picture.frames[0].form[:2] for picture in pictures}) > 1:
            height, width = self._rule.size
            for picture in pictures:
                top = picture.rows.offset - (height - picture.rows.count) // 2
                left = picture.columns.offset - (width - picture.columns.count) // 2
                picture.window(top, left, height, width, self._grey(picture))

    def explain(self) -> list[tuple[int | None, str]]:
        """Return each step beside the number of its pass."""
        size, stride = self._rule.size, self._rule.stride
        less = f", less whole strides of {stride}" if stride else ""
        return [
            (1, f"resize to fit {size[0]}x{size[1]} (OpenCV's linear)"),
            (1, f"pad with {self._rule.pad_value:g} to {size[0]}x{size[1]}{less}"),
            (1, "convert to RGB, CHW and float32, and divide by 255"),
        ]

    def _grey(self, picture: Picture) -> Levels:
        """Return the padding, in the frame's own levels."""
        return tuple(level / (picture.recipe.scale or 1.0) for level in self._rule._pad())

    def _open(self, image: Any) -> Picture:
        if is_instance(image, "torch", "Tensor"):
            raise BridgeTypeError(
                "A bare torch tensor does not say its channel order. Pass a BGR array, or "
                "nb.Tensor.from_torch(x, layout='chw', fmt='rgb')."
            )
        if not isinstance(image, np.ndarray):
            return open_labelled(image, Kind.TENSOR, False, self._threads)
        fmt = _OPENCV_FORMATS.get(image.shape[-1] if image.ndim > 2 else 1)
        if fmt is None or image.ndim not in (2, 3, 4) or not image.size:
            raise BridgeValueError(
                f"The array has the shape {image.shape}. Pass a frame as OpenCV gives it, "
                "(height, width, 3) in BGR order, or a batch of them."
            )
        frames = [read_frame(item, fmt) for item in (image if image.ndim == 4 else (image,))]
        picture = showing(frames, image.shape[:-3], Kind.TENSOR, False, self._threads)
        if frames[0].form.dtype.is_float:
            # Ultralytics divides an array of floats by 255 too.
            picture.recipe = plain_recipe(RGB, self._threads)
        return picture
