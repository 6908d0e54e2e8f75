"""Run a torchvision pipeline, with each run of steps that can be fused as one pass."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any

from neat_bridge._lazy import require
from neat_bridge.conversion.scopes import DEFAULT_SCOPE, SCOPE
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.torch_memory import require_memory
from neat_bridge.preprocess.sources import describe_frame, source_of
from neat_bridge.transforms import outputs
from neat_bridge.transforms.inputs import labelled_stack, open_picture
from neat_bridge.transforms.picture import Kind, Picture
from neat_bridge.transforms.torchvision.dry_run import (
    Approval,
    Explanation,
    blank_picture,
    may_be_refused,
)
from neat_bridge.transforms.torchvision.geometric_steps import Resizing
from neat_bridge.transforms.torchvision.meta_tracking import Tracking
from neat_bridge.transforms.torchvision.registry import flatten, identify, is_still, read_steps
from neat_bridge.transforms.torchvision.steps import Normalize, Step, ToDtype, ToTensor
from neat_bridge.transforms.torchvision.walk import Walk

_NO_FRAMES = (type(None), str, os.PathLike)
_CONTAINERS = (tuple, list, dict)
# For `explain`: larger than any crop.
_DRY_SIDE = 1 << 14


def build(config: Any, threads: int | None) -> tuple[Any, Pipeline]:
    """Read a transform, and return what a pickle keeps of it beside its pipeline."""
    require("torchvision.tv_tensors")
    if isinstance(config.func if isinstance(config, functools.partial) else config, type):
        raise BridgeTypeError(
            f"{config!r:.200} makes a transform, and is none itself. Call it first, as in "
            "weights.transforms()."
        )
    transforms = list(flatten(config))
    return transforms, Pipeline(transforms, threads)


class Pipeline:
    """The steps of a pipeline."""

    def __init__(self, transforms: Sequence[Any], threads: int | None) -> None:
        for transform in transforms:
            if not callable(transform):
                raise BridgeTypeError(
                    f"{transform!r:.200} is no transform. Pass a Compose, one transform, or "
                    "weights.transforms()."
                )
        self._steps = tuple(step for transform in transforms for step in read_steps(transform))
        self._starts = tuple(_worth_a_pass(self._steps[at:]) for at in range(len(self._steps)))
        self._fusable = tuple(bool(step.takes) for step in self._steps)
        self._threads, self._walk = threads, Walk(threads)
        self._kind = _kind_expected(self._steps)
        self._keeps_grey = not any(
            isinstance(step, Normalize) and len(step.mean) == 3 for step in self._steps
        )

    def call(self, inputs: tuple[Any, ...]) -> Any:
        """Transform one image, or a sample of several parts."""
        if len(inputs) == 1 and not isinstance(inputs[0], _CONTAINERS):
            return self._run(inputs[0], self._walk, self._starts)
        inputs = self._without_frames(inputs)
        if len(inputs) == 1:
            return self._run(inputs[0], self._walk, self._starts)
        for step in self._steps:
            inputs = step.original(*inputs)
        return inputs

    def with_meta(self, frame: Any) -> tuple[Any, Any]:
        """Transform one image, and follow its coordinates."""
        for step in self._steps:
            if not (step.takes or is_still(step.original)):
                raise BridgeValueError(
                    f"with_meta cannot tell where {_name(step)} puts each pixel. Take that step "
                    "out of the pipeline, and apply it before or after."
                )
        tracking = Tracking(self._threads)
        # A pass is also the surest way to follow a step, so one starts wherever it can.
        result = self._run(frame, tracking, self._fusable)
        return result, tracking.meta(result)

    def explain(self) -> list[tuple[int | None, str]]:
        """Return each step beside the number of its pass, or None if it runs as it is."""
        walk = Explanation()
        walk.through(
            self._steps, self._starts, blank_picture(_DRY_SIDE, _DRY_SIDE, self._kind), None
        )
        return [(walk.numbers.get(step), _name(step)) for step in self._steps]

    def _run(self, value: Any, walk: Walk, starts: Sequence[bool]) -> Any:
        labelled = source_of(type(value)).labelled
        if SCOPE.get() is not DEFAULT_SCOPE and may_be_refused(value):
            # Every pass that can be foreseen is approved before any step runs or draws.
            start = (None, self._open(value, self._kind)) if labelled else (walk.open(value), None)
            if any(start):
                Approval(self._threads).through(self._steps, starts, *start)
        if labelled:
            return walk.through(self._steps, starts, None, self._open(value, self._kind))
        if isinstance(value, _NO_FRAMES) and self._steps and self._steps[0].takes:
            describe_frame(value)
        return walk.through(self._steps, starts, value, None)

    def _open(self, frame: Any, kind: Kind) -> Picture:
        return open_picture(labelled_stack(frame), kind, self._keeps_grey, self._threads)

    def _without_frames(self, sample: Any) -> Any:
        """Replace the labelled frames in a sample, which v2 would pass through untouched."""
        # v2 finds the parts of a sample with this.
        pytree = sys.modules["torch.utils._pytree"]
        parts, structure = pytree.tree_flatten(sample)
        kind = Kind.PIL if self._kind is Kind.PIL else Kind.TV_IMAGE
        require_memory(parts, "a part of the sample")
        pictures = {
            at: self._open(part, kind)
            for at, part in enumerate(parts)
            if source_of(type(part)).labelled
        }
        for picture in pictures.values():
            outputs.approve(picture)
        for at, picture in pictures.items():
            parts[at] = outputs.render(picture)
        return pytree.tree_unflatten(parts, structure) if pictures else sample


def _worth_a_pass(steps: Sequence[Step]) -> bool:
    """Tell whether to start one here. A crop alone is a view or a plain copy in the original."""
    fusable = itertools.takewhile(lambda step: step.takes, steps)
    return any(isinstance(step, (Resizing, ToTensor, ToDtype)) for step in fusable)


def _kind_expected(steps: Sequence[Step]) -> Kind:
    """Return the type that the pipeline was written for, which a labelled frame stands for."""
    for step in steps:
        if isinstance(step, ToTensor):
            return Kind.PIL
        if isinstance(step, ToDtype) or identify(step.original)[1] in ("ToPILImage", "ToDtype"):
            return Kind.TENSOR
    # Something of the caller's own must be making the tensor.
    names = (identify(step.original) for step in steps)
    own = any(not family or name in ("Lambda", "Normalize") for family, name in names)
    return Kind.PIL if own else Kind.TENSOR


def _name(step: Step) -> str:
    text = " ".join(str(getattr(step.original, "__name__", None) or repr(step.original)).split())
    return text if len(text) <= 120 else f"{text[:117]}..."
