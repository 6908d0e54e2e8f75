"""Decide and run the steps that bring a tensor to meet a constraint."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeError, ConstraintError
from neat_bridge.memory.backends import resolve_device
from neat_bridge.model.description import Description
from neat_bridge.model.device import Device
from neat_bridge.model.dtype import TensorDType
from neat_bridge.model.parsing import as_instance
from neat_bridge.ops.quantization import dequantize_step
from neat_bridge.ops.rewriting import with_dtype, with_format
from neat_bridge.ops.selection import arranged
from neat_bridge.ops.steps import Step, from_view, result_of, run
from neat_bridge.ops.tiling import detessellate_steps
from neat_bridge.ops.transfers import rewrite_and_transfer_steps, transfer_steps
from neat_bridge.planner.constraint import TensorConstraint
from neat_bridge.tensor import Tensor

_OPERATION = "adapt"


def plan(tensor: Tensor, constraint: TensorConstraint) -> list[Step]:
    """Return the cheapest steps that make `tensor` meet `constraint`, touching no data.

    A View is preferred to a copy; a change of format, dtype and order of axes is one pass; and the
    smaller form is the one that crosses to another device. Values are cast, never rescaled, except
    that a quantised tensor is dequantised on its way to a float type.

    Raises:
        ConstraintError: No steps can meet it. The error names each mismatch that would remain.
    """
    placed = as_instance(tensor, Tensor, "The tensor")._placed
    as_instance(constraint, TensorConstraint, "The constraint")
    desc, segments = placed.desc, placed.storage.sima_segments
    if not constraint._unmet(desc, segments):
        return []
    obstacles: list[str] = []
    steps = _decide(desc, constraint, obstacles)
    # New memory has no segments.
    kept = () if any(step.kind.copies for step in steps) else segments
    if unmet := list(constraint._unmet(result_of(desc, steps), kept).values()):
        lines = [f"No steps can make {desc} meet the constraint:", *(f"  {u}" for u in unmet)]
        hint = "Resize with Preprocess, give fmt= for a composite, or loosen the constraint."
        raise ConstraintError("\n".join([*lines, *(obstacles or [hint])]), unmet)
    return steps


def adapt(tensor: Tensor, constraint: TensorConstraint) -> Tensor:
    """Run the steps of `plan`, once all are approved. A tensor that passes is returned as it is."""
    steps = plan(tensor, constraint)
    return tensor._derived(run(tensor._placed, steps))


def _decide(desc: Description, constraint: TensorConstraint, obstacles: list[str]) -> list[Step]:
    device = _choose_device(desc.device, constraint._devices)
    steps: list[Step] = []
    unmet = constraint._unmet(desc, ())
    if desc.semantic.tess and unmet.keys() & {"rank", "shape", "layout", "format"}:
        steps += detessellate_steps(desc, _OPERATION)
    if desc.semantic.quant and "dtype" in unmet and any(d.is_float for d in constraint.dtypes):
        if device != desc.device:
            steps += transfer_steps(result_of(desc, steps), device, _OPERATION)
        steps += _dequantize(result_of(desc, steps), constraint)
    desc = result_of(desc, steps)
    target = _reform(desc, constraint, obstacles)
    if (target.dtype, target.fmt) != (desc.dtype, desc.fmt):
        return steps + rewrite_and_transfer_steps(desc, target.packed(), device, _OPERATION)
    if device != desc.device:
        return steps + from_view(desc, transfer_steps(target, device, _OPERATION))
    if (constraint.contiguous and not target.is_contiguous()) or (steps and target != desc):
        return steps + rewrite_and_transfer_steps(desc, target.packed(), device, _OPERATION)
    return steps if target == desc else [Step(ConversionKind.View, _OPERATION, desc, target)]


def _dequantize(desc: Description, constraint: TensorConstraint) -> list[Step]:
    """Dequantise straight into the wanted order of axes, which saves a pass."""
    view = desc
    if constraint.layout:
        with contextlib.suppress(BridgeError):  # _reform meets it again, and reports it.
            view = arranged(desc, constraint.layout.axes)
    return from_view(desc, [dequantize_step(view, _OPERATION)])


def _reform(desc: Description, constraint: TensorConstraint, obstacles: list[str]) -> Description:
    """Describe `desc` with as much of the wanted format, layout and dtype as can be had."""
    changes = (
        lambda d: with_format(d, constraint.fmt) if constraint.fmt not in (None, d.fmt) else d,
        lambda d: arranged(d, constraint.layout.axes) if constraint.layout else d,
        lambda d: _with_one_of(d, constraint.dtypes),
    )
    for change in changes:
        try:
            desc = change(desc)  # type: ignore[no-untyped-call]
        except BridgeError as error:
            obstacles.append(str(error))
    return desc


def _with_one_of(desc: Description, dtypes: Sequence[TensorDType]) -> Description:
    """Cast to the smallest dtype that keeps every value, or else to the first one listed."""
    if not dtypes or desc.dtype in dtypes:
        return desc
    exact = [dtype for dtype in dtypes if _keeps_values(desc.dtype, dtype)]
    return with_dtype(desc, min(exact, key=lambda dtype: dtype.itemsize, default=dtypes[0]))


def _keeps_values(source: TensorDType, target: TensorDType) -> bool:
    if target is TensorDType.BFloat16:
        return source.itemsize == 1
    # Every type that NumPy lacks is a float that fits float32.
    as_numpy = source.carrier if source.in_numpy else np.dtype(np.float32)
    return target.in_numpy and bool(np.can_cast(as_numpy, target.carrier))


def _choose_device(current: Device, passing: Sequence[Device]) -> Device:
    return current if not passing or current in passing else resolve_device(passing[0])
