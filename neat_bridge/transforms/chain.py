"""Run a torchvision pipeline, with each run of steps that can be fused as one pass."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any

from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.preprocess.direct import read_frame
from neat_bridge.transforms.geometry import Resizing
from neat_bridge.transforms.opening import is_labelled, open_labelled, open_native
from neat_bridge.transforms.picture import Kind, Picture
from neat_bridge.transforms.recognising import identify, read_steps
from neat_bridge.transforms.rendering import as_kind, render
from neat_bridge.transforms.steps import Normalize, Step, ToDtype, ToTensor
from neat_bridge.transforms.tracking import Track, can_follow, dry_picture, rewinding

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
        self._threads = threads
        self._kind = _kind_expected(self._steps)
        self._keeps_grey = not any(
            isinstance(step, Normalize) and len(step.mean) == 3 for step in self._steps
        )

    def call(self, inputs: tuple[Any, ...]) -> Any:
        """Transform one image, or a sample of several parts."""
        if len(inputs) == 1 and type(inputs[0]) not in _CONTAINERS:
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
        rows: list[tuple[int | None, str]] = []
        picture: Picture | None = None
        kind, holds_floats, passes = self._kind, False, 0
        with rewinding():
            for step, starts in zip(self._steps, self._starts, strict=True):
                if not (picture and _joins(step, picture)):
                    if picture:
                        kind, holds_floats = picture.kind, picture.recipe.dtype.is_float
                    picture = dry_picture(_DRY_SIDE, _DRY_SIDE, kind)
                    if starts and not holds_floats and _joins(step, picture):
                        passes += 1
                    else:
                        picture = None
                        if identify(step.original)[1] == "ToPILImage":
                            kind, holds_floats = Kind.PIL, False
                rows.append((passes if picture else None, _name(step)))
        return rows

    def _run(self, value: Any, track: Track | None) -> Any:
        picture: Picture | None = None
        if is_labelled(value):
            # From here on, `value` is what the picture was opened on, if an original can take it.
            picture, value = open_labelled(value, self._kind, self._keeps_grey, self._threads), None
        elif isinstance(value, _NO_FRAMES) and self._steps and self._steps[0].takes:
            read_frame(value, None)
        for step, starts in zip(self._steps, self._starts, strict=True):
            if picture is not None:
                if picture.kind in step.takes and step.fold(picture):
                    continue
                value = _finish(picture, value, track)
            # A pass is also the surest way to follow a step.
            wanted = starts or (track and step.takes)
            picture = open_native(value, self._threads) if wanted else None
            if picture is None or not _joins(step, picture):
                picture = None
                value = track.run(step, value) if track else step.original(value)
        return value if picture is None else _finish(picture, value, track)

    def _without_frames(self, value: Any) -> Any:
        """Replace the labelled frames in a sample, which v2 would pass through untouched."""
        if type(value) is dict:
            parts = {key: self._without_frames(item) for key, item in value.items()}
            return value if all(parts[key] is value[key] for key in value) else parts
        if type(value) in _CONTAINERS:
            items = [self._without_frames(item) for item in value]
            unchanged = all(new is old for new, old in zip(items, value, strict=True))
            return value if unchanged else type(value)(items)
        if not is_labelled(value):
            return value
        kind = Kind.PIL if self._kind is Kind.PIL else Kind.TV_IMAGE
        return render(open_labelled(value, kind, self._keeps_grey, self._threads))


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
    recipe, is_pil = picture.recipe, picture.kind is Kind.PIL
    unchanged = (
        not recipe.dtype.is_float
        and recipe.color is picture.frames[0].form.fmt
        and picture.is_whole()
    )
    if is_pil:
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
