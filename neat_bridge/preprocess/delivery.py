"""What follows the pass over the pixels: tiling, and the way to another device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from neat_bridge._lazy import torch
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.memory.devices import is_driven_by_torch
from neat_bridge.memory.placed import Placed, allocate
from neat_bridge.memory.torch_storage import allocate_on
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU, Device, DeviceType
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.layout import C
from neat_bridge.metadata.semantic import Semantic, TessSpec
from neat_bridge.ops.copying import copy_into
from neat_bridge.ops.tiling import tessellate_step, tile_into
from neat_bridge.pixels.specs import Levels
from neat_bridge.preprocess.plans import Plan


class Stage(NamedTuple):
    """One further pass. Unlike a `Step`, its work fills a given result, which can be `out`."""

    kind: ConversionKind
    source: Description
    target: Description
    work: Callable[[Placed, Placed], Placed]


def route(
    plans: Sequence[Plan],
    target: Description,
    tess: TessSpec | None,
    device: Device,
    operation: str,
) -> tuple[Sequence[Plan], Description, list[Stage]]:
    """Return the plans to run where the frames are, what they make, and the stages after that."""
    stages: list[Stage] = []
    first = target
    if target.device == CPU and is_driven_by_torch(device) and _fits_in_bytes(plans, target):
        # A quarter of the floats' bytes cross, and the device does the arithmetic.
        levels, channels = plans[0].levels, len(plans[0].levels.gain)
        plain = Levels(
            levels.color, TensorDType.UInt8, (1.0,) * channels, (0.0,) * channels, levels.pad
        )
        plans = [plan._replace(levels=plain) for plan in plans]
        first = target._replace(
            dtype=plain.dtype, semantic=Semantic(target.semantic.image)
        ).packed()
        stages.append(_transfer(first, device))
        target = target._replace(device=device)
        normalise = functools.partial(_normalise, levels)
        stages.append(Stage(ConversionKind.Convert, stages[-1].target, target, normalise))
    if tess:
        step = tessellate_step(target, tess, operation)
        stages.append(Stage(step.kind, target, step.target, tile_into))
        target = step.target
    if target.device != device:
        stages.append(_transfer(target, device))
    return plans, first, stages


def staging(stage: Stage) -> Placed:
    """Allocate what a stage reads: pinned if it goes to a GPU, so that the copy need not wait."""
    source = stage.source
    if source.device == CPU and stage.target.device.type is DeviceType.CUDA:
        return Placed(allocate_on("cpu", source.nbytes, CPU, pinned=True), source)
    return allocate(source)


def _fits_in_bytes(plans: Sequence[Plan], target: Description) -> bool:
    """Tell whether floats are wanted, and 8-bit levels lose nothing but a fraction on the way."""
    return (
        bool(plans)
        and target.dtype.is_float
        and target.dtype.itemsize > 1
        and all(plan.source is TensorDType.UInt8 for plan in plans)
        and all(0 <= level <= 255 and level == int(level) for level in plans[0].levels.pad)
    )


def _transfer(source: Description, device: Device) -> Stage:
    return Stage(ConversionKind.Transfer, source, source._replace(device=device), _send)


def _send(result: Placed, source: Placed) -> Placed:
    if not (source.on_host and result.desc.device.type is DeviceType.CUDA):
        return copy_into(result, source)
    # This queues on the current stream. torch keeps the pinned block from reuse until it has run.
    result.tensor(write=True).copy_(source.tensor(), non_blocking=True)
    return result


def _normalise(levels: Levels, result: Placed, source: Placed) -> Placed:
    values, axes = result.tensor(write=True), result.desc.axes
    gain, bias = _constants(levels, values.device, tuple(-1 if axis is C else 1 for axis in axes))
    torch.addcmul(bias, source.tensor(), gain, out=values)
    return result


@functools.lru_cache(maxsize=64)
def _constants(levels: Levels, device: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Keep the gain and the bias on the device: sending them each time would stall its stream."""
    dtype = torch.promote_types(levels.dtype.torch, torch.float32)
    return tuple(
        torch.tensor(row, dtype=dtype, device=device).view(shape)
        for row in (levels.gain, levels.bias)
    )
