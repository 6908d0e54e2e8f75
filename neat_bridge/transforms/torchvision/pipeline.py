"""Run a torchvision pipeline, with each run of steps that can be fused as one pass."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any

from neat_bridge.conversion.scopes import DEFAULT_SCOPE, SCOPE
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.preprocess.direct import read_frame
from neat_bridge.transforms.foresight import approve_all, foresee, may_be_refused
from neat_bridge.transforms.inputs import is_labelled, open_labelled, open_native
from neat_bridge.transforms.picture import Kind, Picture
from neat_bridge.transforms.rendering import approve_render, as_kind, render
from neat_bridge.transforms.torchvision.geometric_steps import Resizing
from neat_bridge.transforms.torchvision.registry import identify, read_steps
from neat_bridge.transforms.torchvision.steps import Normalize, Step, ToDtype, ToTensor
from neat_bridge.transforms.tracking import Track, can_follow, dry_picture

_NO_FRAMES = (type(None), str, os.PathLike)
_CONTAINERS = (tuple, list, dict)
# For `explain`: larger than any crop.
_DRY_SIDE = 1 << 14


class Chain:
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
        self._threads = threads
        self._kind = _kind_expected(self._steps)
        self._keeps_grey = not any(
            isinstance(step, Normalize) and len(step.mean) == 3 for step in self._steps
        )

    def call(self, inputs: tuple[Any, ...]) -> Any:
        """Transform one image, or a sample of several parts."""
        if len(inputs) == 1 and not isinstance(inputs[0], _CONTAINERS):
            return self._run(inputs[0], None)
        inputs = self._without_frames(inputs)
        if len(inputs) == 1:
            return self._run(inputs[0], None)
        for step in self._steps:
            inputs = step.original(*inputs)
        return inputs

    def with_meta(self, frame: Any) -> tuple[Any, Any]:
        """Transform one image, and follow its coordinates."""
        for step in self._steps:
            if not can_follow(step):
                raise BridgeValueError(
                    f"with_meta cannot tell where {_name(step)} puts each pixel. Take that step "
                    "out of the pipeline, and apply it before or after."
                )
        track = Track()
        result = self._run(frame, track)
        return result, track.meta(result)

    def explain(self) -> list[tuple[int | None, str]]:
        """Return each step beside the number of its pass, or None if it runs as it is."""
        picture = dry_picture(_DRY_SIDE, _DRY_SIDE, self._kind)
        passes = foresee(self._steps, self._starts, picture, guess=True)
        numbers = {at: number for number, each in enumerate(passes, 1) for at in each.steps}
        return [(numbers.get(at), _name(step)) for at, step in enumerate(self._steps)]

    def _approve(self, value: Any, starts: Sequence[bool]) -> None:
        """Have every pass that can be foreseen approved, before any step runs or draws."""
        picture: Picture | None
        if labelled := is_labelled(value):
            picture = open_labelled(value, self._kind, self._keeps_grey, self._threads)
        elif (picture := open_native(value, self._threads)) is None:
            return
        approve_all(foresee(self._steps, starts, picture, labelled=labelled))

    def _run(self, value: Any, track: Track | None) -> Any:
        # A pass is also the surest way to follow a step.
        starting = self._fusable if track else self._starts
        if SCOPE.get() is not DEFAULT_SCOPE and may_be_refused(value):
            self._approve(value, starting)
        picture: Picture | None = None
        if is_labelled(value):
            # From here on, `value` is what the picture was opened on, if an original can take it.
            picture, value = open_labelled(value, self._kind, self._keeps_grey, self._threads), None
        elif isinstance(value, _NO_FRAMES) and self._steps and self._steps[0].takes:
            read_frame(value, None)
        for step, starts in zip(self._steps, starting, strict=True):
            if picture is not None:
                if picture.kind in step.takes and step.fold(picture):
                    continue
                value = _finish(picture, value, track)
            picture = open_native(value, self._threads) if starts else None
            if picture is None or not _joins(step, picture):
                picture = None
                value = track.run(step, value) if track else step.original(value)
        return value if picture is None else _finish(picture, value, track)

    def _without_frames(self, sample: Any) -> Any:
        """Replace the labelled frames in a sample, which v2 would pass through untouched."""
        # v2 finds the parts of a sample with this.
        pytree = sys.modules["torch.utils._pytree"]
        parts, structure = pytree.tree_flatten(sample)
        kind = Kind.PIL if self._kind is Kind.PIL else Kind.TV_IMAGE
        pictures = {
            at: open_labelled(part, kind, self._keeps_grey, self._threads)
            for at, part in enumerate(parts)
            if is_labelled(part)
        }
        for picture in pictures.values():
            approve_render(picture)
        for at, picture in pictures.items():
            parts[at] = render(picture)
        return pytree.tree_unflatten(parts, structure) if pictures else sample


def _worth_a_pass(steps: Sequence[Step]) -> bool:
    """Tell whether to start one here. A crop alone is a view or a plain copy in the original."""
    fusable = itertools.takewhile(lambda step: step.takes, steps)
    return any(isinstance(step, (Resizing, ToTensor, ToDtype)) for step in fusable)


def _joins(step: Step, picture: Picture) -> bool:
    return picture.kind in step.takes and step.fold(picture)


def _finish(picture: Picture, source: Any, track: Track | None) -> Any:
    """Return the picture's pixels. If they are still those of `source`, nothing is copied."""
    if track:
        track.add(picture)
    if source is None:
        return render(picture)
    unchanged = picture.is_unchanged()
    if picture.kind is Kind.PIL:
        result = source if unchanged else render(picture)
        # Pillow's own operations carry it over, and later steps read its EXIF or transparency.
        if result is not source:
            result.info.update(source.info)
        return result
    if unchanged and hasattr(source, "as_subclass"):
        return as_kind(source, picture.kind)
    return render(picture)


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
