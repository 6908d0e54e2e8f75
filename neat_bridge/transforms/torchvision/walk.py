"""The one walk over a pipeline's steps. Running, approving, explaining and tracking all take it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance
from neat_bridge.interop.torch_tensors import host_array
from neat_bridge.metadata.torch_memory import require_memory
from neat_bridge.pixels import cuda
from neat_bridge.preprocess.sources import describe_frame
from neat_bridge.preprocess.sources.torch_tensors import is_plain_on_gpu
from neat_bridge.transforms.inputs import GREY, RGB, array_stack, open_picture
from neat_bridge.transforms.outputs import as_kind, render
from neat_bridge.transforms.picture import Kind, Picture
from neat_bridge.transforms.torchvision.steps import Step

_BY_CHANNELS = {1: GREY, 3: RGB}


class Walk:
    """Joins steps into passes, and runs the original of each step that can join none.

    A subclass overrides what happens on the way, and never the way itself.
    """

    draws = True

    def __init__(self, threads: int | None) -> None:
        self._threads = threads

    def through(
        self, steps: Sequence[Step], starts: Sequence[bool], value: Any, picture: Picture | None
    ) -> Any:
        """Take `value` through the steps, or else `picture`. `starts` says where a pass may."""
        for step, may_start in zip(steps, starts, strict=True):
            if picture is not None:
                if self.join(step, picture):
                    continue
                value = self.finish(picture, value)
            picture = self.open(value) if may_start else None
            if picture is None or not self.join(step, picture):
                picture, value = None, self.run(step, value)
        return value if picture is None else self.finish(picture, value)

    def open(self, value: Any) -> Picture | None:
        """Start a pass on what torchvision takes, if it is 8-bit RGB or grey."""
        torch, kind, stack = sys.modules["torch"], Kind.TENSOR, None
        if type(value) is getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None):
            value, kind = value.as_subclass(torch.Tensor), Kind.TV_IMAGE
        on_gpu = False
        if type(value) is torch.Tensor:
            if value.dtype is torch.uint8 and value.ndim >= 3:
                on_gpu = (
                    value.is_cuda and is_plain_on_gpu(value) and cuda.may_run(value.get_device())
                )
                planes = value if on_gpu else host_array(value)
                stack = None if planes is None else array_stack(planes, _BY_CHANNELS, True)
        elif type(value) is np.ndarray:
            if value.dtype == np.uint8 and value.ndim in (2, 3):
                stack, kind = array_stack(np.atleast_3d(value), _BY_CHANNELS, False), Kind.ARRAY
        elif is_instance(value, "PIL.Image", "Image") and value.mode in ("L", "RGB"):
            stack, kind = None if 0 in value.size else ((describe_frame(value),), ()), Kind.PIL
        if stack is None:
            return None
        picture = open_picture(stack, kind, True, self._threads)
        picture.resizes_floats = on_gpu
        return picture

    def join(self, step: Step, picture: Picture) -> bool:
        """Add a step to the pass, if it can be."""
        params = step.make_params(picture, self.draws) if picture.kind in step.takes else None
        if params is not None:
            step.apply(picture, params)
        return params is not None

    def finish(self, picture: Picture, source: Any) -> Any:
        """Return the picture's pixels. If they are still those of `source`, nothing is copied."""
        if source is not None and picture.is_unchanged():
            if picture.kind is Kind.PIL:
                return source
            if hasattr(source, "as_subclass"):
                return as_kind(source, picture.kind)
        result = render(picture)
        if source is not None and picture.kind is Kind.PIL:
            # Pillow's own operations carry it over, and later steps read its EXIF or transparency.
            result.info.update(source.info)
        return result

    def run(self, step: Step, value: Any) -> Any:
        """Run a step that joins no pass."""
        require_memory(value, "the image")
        return step.original(value)
