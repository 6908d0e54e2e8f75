"""Each preset: our way to a model's input, and the usual one."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from neat_bridge._lazy import require
from neat_bridge.cli.run import usual
from neat_bridge.errors import BridgeValueError
from neat_bridge.preprocess import CenterCrop, Letterbox, Preprocess
from neat_bridge.tensor import Tensor
from neat_bridge.transforms import from_huggingface

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class Preset(NamedTuple):
    """Two ways to one model's input.

    Attributes:
        name: What the user called it.
        ours: From a frame to a CHW torch tensor, or to an ndarray where there is no torch.
        load_usual: Makes the usual code, or raises a `BridgeError` that says why it cannot.
        threads: The threads that each of the two may use.
        gpu: The GPU on which both end, or None for the CPU.
    """

    name: str
    ours: Callable[[Tensor], Any]
    load_usual: Callable[[], usual.Usual]
    threads: int
    gpu: str | None


def load_preset(name: str, size: tuple[int, int] | None, threads: int, gpu: str | None) -> Preset:
    """Return the preset that `name` names, or that of the config file at that path."""
    if name.lower() == "yolo":
        return _yolo(size or (640, 640), threads, gpu)
    if name.lower() == "imagenet":
        return _imagenet(size or (224, 224), threads, gpu)
    try:
        Path(name).stat()
    except (FileNotFoundError, NotADirectoryError):
        raise BridgeValueError(
            f"--preset is {name!r}. Give yolo, imagenet, or the path of a Hugging Face "
            "preprocessor_config.json or of its folder."
        ) from None
    if size is not None:
        raise BridgeValueError(f"{name!r} sets the size itself. Leave out --size.")
    require("torch")
    ours = from_huggingface(name, threads=threads)
    call = ours if gpu is None else lambda frame: ours(frame.to(gpu, non_blocking=True))
    return Preset(name, call, partial(usual.huggingface, Path(name)), threads, gpu)


def _yolo(size: tuple[int, int], threads: int, gpu: str | None) -> Preset:
    pre = Preprocess(Letterbox(size), device=gpu, threads=threads)
    return Preset("yolo", _for_model(pre), partial(usual.letterbox, size), threads, gpu)


def _imagenet(size: tuple[int, int], threads: int, gpu: str | None) -> Preset:
    edge = math.floor(max(size) * 256 / 224)
    resize = CenterCrop(size, shortest_edge=edge, antialias=True)
    pre = Preprocess(resize, mean=_IMAGENET_MEAN, std=_IMAGENET_STD, device=gpu, threads=threads)
    load_usual = partial(usual.classification, size, edge, _IMAGENET_MEAN, _IMAGENET_STD)
    return Preset("imagenet", _for_model(pre), load_usual, threads, gpu)


def _for_model(pre: Preprocess) -> Callable[[Tensor], Any]:
    export = Tensor.to_torch if usual.has_torch() else Tensor.to_numpy
    return lambda frame: export(pre(frame))
