"""Run planned work through the gate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from neat_bridge.conversion.gate import Side, approve, convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.conversion.scopes import DEFAULT_SCOPE, SCOPE
from neat_bridge.memory.devices import resolve_device
from neat_bridge.memory.placed import Placed, allocate
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.pixels import backends
from neat_bridge.pixels.specs import Image, Job, Levels
from neat_bridge.preprocess import delivery
from neat_bridge.preprocess.destination import destination, mark_written
from neat_bridge.preprocess.frames import OPERATION, Frame
from neat_bridge.preprocess.plans import Plan
from neat_bridge.preprocess.recipe import Recipe
from neat_bridge.preprocess.threads import default_threads

_CONVERT, _HWC = ConversionKind.Convert, TensorLayout.HWC


def run(
    recipe: Recipe,
    frames: Sequence[Frame],
    plans: Sequence[Plan],
    target: Description,
    out: Any = None,
) -> Placed:
    """Carry out `plans`: one per frame, or all on the one frame.

    `target` describes the result where the frames are, untiled. Everything is checked and approved
    before the first byte is allocated or written.
    """
    if recipe.device or recipe.tess:
        device = resolve_device(recipe.device) if recipe.device else target.device
        plans, target, stages = delivery.route(plans, target, recipe.tess, device, OPERATION)
        if stages:
            return _run_in_stages(recipe, frames, plans, target, stages, out)
    result, pixels = (None, None) if out is None else destination(out, target, frames)
    gate = convert(_CONVERT, OPERATION, _source(frames), target)
    _approve_loads(frames)
    images = [frame.image or frame.planes() for frame in frames]
    with gate:
        result = result or allocate(target)
        fill(_writable(result) if pixels is None else pixels, images, plans, recipe)
    if out is not None:
        mark_written(out)
    return result


def _run_in_stages(
    recipe: Recipe,
    frames: Sequence[Frame],
    plans: Sequence[Plan],
    target: Description,
    stages: Sequence[delivery.Stage],
    out: Any,
) -> Placed:
    last = None if out is None else destination(out, stages[-1].target, frames)[0]
    gate = convert(_CONVERT, OPERATION, _source(frames), target)
    for stage in stages:
        approve(stage.kind, OPERATION, stage.source, stage.target)
    _approve_loads(frames)
    # A device that is missing or full is found out before any work is done.
    results = [allocate(stage.target) for stage in stages[:-1]]
    results.append(last or allocate(stages[-1].target))
    images = [frame.planes() for frame in frames]
    with gate:
        result = delivery.staging(stages[0])
        fill(_writable(result), images, plans, recipe)
    for stage, into in zip(stages, results, strict=True):
        with convert(stage.kind, OPERATION, stage.source, stage.target):
            result = stage.work(into, result)
    mark_written(out)
    return result


def approve_pass(frames: Sequence[Frame], target: Description) -> None:
    """Raise if `run` would be refused, with no tiling and no other device."""
    approve(_CONVERT, OPERATION, _source(frames), target)
    _approve_loads(frames)


def _source(frames: Sequence[Frame]) -> Side:
    if len(frames) == 1:
        return frames[0].desc
    # With no trace or policy open, nobody reads this.
    if not frames or SCOPE.get() is DEFAULT_SCOPE:
        return f"{len(frames)} frames"
    # One frame stands for all. If a colour space was assumed for any, the trace must say so.
    descs = (frame.desc for frame in frames if frame.form.fmt.traits.is_yuv)
    assumed = (
        desc for desc in descs if desc.semantic.image and not desc.semantic.image.color_space
    )
    return f"{len(frames)} frames, such as {next(assumed, frames[0].desc)}"


def _approve_loads(frames: Sequence[Frame]) -> None:
    for frame in frames:
        if frame.load:
            approve(frame.load.kind, OPERATION, frame.load.origin, frame.desc.packed())


def _writable(result: Placed) -> Any:
    return result.tensor(write=True) if result.on_torch_device else result.array(write=True)


def fill(pixels: Any, images: Sequence[Image], plans: Sequence[Plan], recipe: Recipe) -> None:
    """Write the result's array or torch tensor. The caller has been through the gate."""
    if recipe.layout is _HWC:
        pixels = pixels.swapaxes(-1, -3).swapaxes(-1, -2)
    threads = recipe.threads or default_threads()
    if pixels.ndim == 3:
        backends.resample([Job(images[0], plans[0].geometry, pixels)], plans[0].levels, threads)
        return
    # Frames of different dtypes have different scales.
    jobs: dict[Levels, list[Job]] = {}
    for index, plan in enumerate(plans):
        job = Job(images[index % len(images)], plan.geometry, pixels[index])
        jobs.setdefault(plan.levels, []).append(job)
    for levels, alike in jobs.items():
        backends.resample(alike, levels, threads)
