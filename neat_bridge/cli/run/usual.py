"""The code that people write without this library, for each back end and preset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neat_bridge._lazy import cv2, is_instance, require, torch
from neat_bridge.capture.upright import Turn
from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.tensor import Tensor
from neat_bridge.transforms.huggingface import config as huggingface_config


class Usual(NamedTuple):
    """The usual way from a picture to a model's input.

    Attributes:
        name: The libraries that do it.
        order: The channel order of the array that it starts from: "bgr" or "rgb".
        call: From that array to a CHW torch tensor, or to an ndarray where there is no torch.
    """

    name: str
    order: str
    call: Callable[[Any], Any]


def has_torch() -> bool:
    """Tell whether torch is installed."""
    return find_spec("torch") is not None


def ending_on(gpu: str | None, usual: Usual) -> Usual:
    """Return the usual code, followed by the move to a GPU if there is one."""
    if gpu is None:
        return usual
    return Usual(f"{usual.name}, then .cuda()", usual.order, lambda a: usual.call(a).to(gpu))


def starting_from(frame: Tensor, usual: Usual) -> Callable[[], Any]:
    """Return the usual code as a call that starts from what the decoder gave, as ours does."""
    decoded = frame.storage.holder
    if is_instance(decoded, "av", "VideoFrame"):
        turn = Turn.of_frame(decoded)
        return lambda: usual.call(_turned(decoded.to_ndarray(format=f"{usual.order}24"), turn))
    pixels = frame.to_numpy()
    if frame.fmt is PixelFormat.parse(usual.order):
        return lambda: usual.call(pixels)
    return lambda: usual.call(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def _turned(pixels: Any, turn: Turn) -> Any:
    pixels = pixels.swapaxes(0, 1) if turn.transposes else pixels
    return pixels[:: -1 if turn.flips_rows else 1, :: -1 if turn.flips_columns else 1]


def letterbox(size: tuple[int, int]) -> Usual:
    """Return a detector's letterbox in OpenCV, NumPy and torch."""
    require("cv2")
    in_torch = has_torch()

    def call(bgr: Any) -> Any:
        ratio = min(size[0] / bgr.shape[0], size[1] / bgr.shape[1])
        height, width = (max(1, round(side * ratio)) for side in bgr.shape[:2])
        if (height, width) != bgr.shape[:2]:
            bgr = cv2.resize(bgr, (width, height), interpolation=cv2.INTER_LINEAR)
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        margins = (top, size[0] - height - top, left, size[1] - width - left)
        padded = cv2.copyMakeBorder(bgr, *margins, cv2.BORDER_CONSTANT, value=(114, 114, 114))
        planar = np.ascontiguousarray(padded[..., ::-1].transpose(2, 0, 1))
        return (torch.from_numpy(planar).float() if in_torch else planar.astype(np.float32)) / 255

    return Usual("cv2 + NumPy" + " + torch" * in_torch, "bgr", call)


def classification(
    size: tuple[int, int], shortest_edge: int, mean: Sequence[float], std: Sequence[float]
) -> Usual:
    """Return a classifier's evaluation transform in torchvision, on a PIL image."""
    require("torch")
    transforms, image = require("torchvision.transforms"), require("PIL.Image")
    steps = transforms.Compose(
        [
            transforms.Resize(shortest_edge),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize(mean, std),
        ]
    )
    return Usual("torchvision on PIL", "rgb", lambda rgb: steps(image.fromarray(rgb)))


def huggingface(config: Path) -> Usual:
    """Return the image processor that transformers makes from a config file."""
    transformers, image = require("transformers"), require("PIL.Image")
    # Not from_pretrained, which refuses a byte order mark and a file that names no processor.
    name = huggingface_config.read_settings(config)["image_processor_type"]
    settings, _ = huggingface_config.load_config(config)
    try:
        processor = getattr(transformers, name).from_dict(settings)
    except (ImportError, TypeError, ValueError) as error:
        raise BridgeValueError(f"transformers cannot make its {name}: {error}") from None
    return Usual(
        type(processor).__name__,
        "rgb",
        lambda rgb: processor(image.fromarray(rgb), return_tensors="pt")["pixel_values"][0],
    )
