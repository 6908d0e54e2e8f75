"""Run planned work through the gate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from neat_bridge.conversion.gate import Side, approve, convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeValueError
from neat_bridge.memory.backends import resolve_device
from neat_bridge.memory.placed import Placed, allocate
from neat_bridge.model.description import Description
from neat_bridge.model.layout import TensorLayout
from neat_bridge.ops.outputs import checked_out, wrap_out
from neat_bridge.pixels import dispatch
from neat_bridge.pixels.specs import Image, Job, Levels
from neat_bridge.preprocess import delivery
from neat_bridge.preprocess.frames import OPERATION, Frame
from neat_bridge.preprocess.plans import Plan
from neat_bridge.preprocess.recipe import Recipe
from neat_bridge.preprocess.threads import default_threads
from neat_bridge.tensor import Tensor

_CONVERT = ConversionKind.Convert
_HWC = TensorLayout.HWC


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
    source: Side = frames[0].desc if len(frames) == 1 else f"{len(frames)} frames"
    stages: Sequence[delivery.Stage] = ()
    if recipe.device or recipe.tess:
        device = resolve_device(recipe.device) if recipe.device else target.device
        plans, target, stages = delivery.route(plans, target, recipe.tess, device, OPERATION)
    into = None if out is None else _checked(out, stages[-1].target if stages else target, frames)
    gate = convert(_CONVERT, OPERATION, source, target)
    for stage in stages:
        approve(stage.kind, OPERATION, stage.source, stage.target)

    images = [frame.image() for frame in frames]
    with gate:
        result = delivery.staging(stages[0]) if stages else into or allocate(target)
        _fill(result, images, plans, recipe)
    for stage in stages:
        with convert(stage.kind, OPERATION, stage.source, stage.target):
            result = stage.work(
                into if into and stage is stages[-1] else allocate(stage.target), result
            )
    return result


def _checked(out: Any, target: Description, frames: Sequence[Frame]) -> Placed:
    placed = out._placed if isinstance(out, Tensor) else wrap_out(out)
    into = checked_out(placed, target, [frame.placed for frame in frames if frame.placed])
    if target.semantic.tess and not into.desc.is_contiguous():
        raise BridgeValueError(
            f"out is {placed.desc}, and tiles have no gaps. Pass a contiguous one."
        )
    return into


def _fill(result: Placed, images: list[Image], plans: Sequence[Plan], recipe: Recipe) -> None:
    if not plans:
        return
    in_torch = result.on_torch_device
    pixels = result.tensor(write=True) if in_torch else result.array(write=True)
    if recipe.layout is _HWC:
        pixels = pixels.swapaxes(-1, -3).swapaxes(-1, -2)
    threads = recipe.threads or default_threads()
    if pixels.ndim == 3:
        dispatch.resample([Job(images[0], plans[0].geometry, pixels)], plans[0].levels, threads)
        return
    # Frames of different dtypes have different scales.
    jobs: dict[Levels, list[Job]] = {}
    for image, plan, item in zip(images * (len(plans) // len(images)), plans, pixels, strict=True):
        jobs.setdefault(plan.levels, []).append(Job(image, plan.geometry, item))
    for levels, alike in jobs.items():
        dispatch.resample(alike, levels, threads)
