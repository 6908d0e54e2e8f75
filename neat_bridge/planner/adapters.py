"""Decide and run the steps that bring a tensor to meet a constraint."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from neat_bridge.conversion.kinds import ConversionCost, ConversionKind, estimate_conversion_cost
from neat_bridge.errors import BridgeError, BridgeValueError, ConstraintError
from neat_bridge.memory.devices import resolve_device
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.storage import SEGMENTS_KEPT
from neat_bridge.metadata.description import Description, Segment
from neat_bridge.metadata.dtype import TensorDType, keeps_values
from neat_bridge.metadata.parsing import as_instance
from neat_bridge.ops.casts import with_dtype, with_format
from neat_bridge.ops.copying import kept_segments
from neat_bridge.ops.quantization import dequantize_step
from neat_bridge.ops.selection import arranged
from neat_bridge.ops.steps import Step, from_view, result_of, run
from neat_bridge.ops.tiling import detessellate_steps
from neat_bridge.ops.transfers import rewrite_and_transfer_steps, transfer_steps
from neat_bridge.planner.constraint import TensorConstraint
from neat_bridge.tensor import Tensor

_OPERATION = "adapt"


@dataclass(frozen=True)
class AdapterStep:
    """One step of a plan, with the fields that its trace entry will have.

    Attributes:
        kind: Its class.
        cost: The bytes that it will write, and its compute class.
        src_desc: What it reads.
        dst_desc: What it makes.
    """

    kind: ConversionKind
    cost: ConversionCost
    src_desc: str
    dst_desc: str

    def __str__(self) -> str:
        return f"{self.kind.name}: {self.src_desc} -> {self.dst_desc}"


def plan(tensor: Tensor, constraint: TensorConstraint) -> list[AdapterStep]:
    """Return the cheapest steps that make `tensor` meet `constraint`, touching no data.

    A View is preferred to a copy; a change of format, dtype and order of axes is one pass; and the
    smaller form is the one that crosses to another device. Values are cast as `Tensor.to` casts
    them, never rescaled, except that a quantised tensor is dequantised on its way to a float type.

    Raises:
        ConstraintError: No steps can meet it. The error names each mismatch that would remain.
    """
    return [
        AdapterStep(kind, estimate_conversion_cost(kind, target.nbytes), str(source), str(target))
        for kind, _, source, target, *_ in steps_for(_placed(tensor), constraint)
    ]


def adapt(tensor: Tensor, constraint: TensorConstraint) -> Tensor:
    """Run the steps of `plan`, once all are approved. A tensor that passes is returned as it is."""
    source = _placed(tensor)
    return tensor._derived(run(source, steps_for(source, constraint)))


def _placed(tensor: Tensor) -> Placed:
    as_instance(tensor, Tensor, "The tensor")
    return tensor._placed


def steps_for(source: Placed, constraint: TensorConstraint) -> list[Step]:
    """Decide the steps that `plan` shows and `adapt` runs."""
    as_instance(constraint, TensorConstraint, "The constraint")
    desc, segments = source.desc, source.storage.sima_segments
    if not constraint._unmet(desc, segments):
        return []
    obstacles: list[str] = []
    try:
        steps = _decide(desc, constraint, obstacles)
    except BridgeError as error:
        steps, obstacles = [], [str(error)]
    result = result_of(desc, steps)
    if unmet := list(constraint._unmet(result, _segments_after(source, steps)).values()):
        lines = [f"No steps can make {desc} meet the constraint:", *(f"  {u}" for u in unmet)]
        hint = "Resize with Preprocess, give fmt= for a composite, or loosen the constraint."
        if not constraint._unmet(result, segments):
            hint = SEGMENTS_KEPT
        raise ConstraintError("\n".join([*lines, *(obstacles or [hint])]), unmet)
    return steps


def _segments_after(source: Placed, steps: Sequence[Step]) -> tuple[Segment, ...]:
    copies = [step.kind for step in steps if step.kind.copies]
    if not copies:
        return source.storage.sima_segments
    only_moves = copies == [ConversionKind.Transfer] and steps[-1].target.axes == source.desc.axes
    return kept_segments(source) if only_moves else ()


def _decide(desc: Description, constraint: TensorConstraint, obstacles: list[str]) -> list[Step]:
    steps: list[Step] = []
    unmet, quant = constraint._unmet(desc, ()), desc.semantic.quant
    device = resolve_device(constraint._devices[0]) if "device" in unmet else desc.device
    to_real = quant and "dtype" in unmet and any(dtype.is_float for dtype in constraint.dtypes)
    per_channel = to_real and quant and quant.scales
    if desc.semantic.tess and (per_channel or unmet.keys() & {"rank", "shape", "layout", "format"}):
        steps += detessellate_steps(desc, _OPERATION)
    if to_real:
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
    exact = [dtype for dtype in dtypes if keeps_values(desc.dtype, dtype)]
    chosen = min(exact, key=lambda dtype: dtype.itemsize, default=dtypes[0])
    target = with_dtype(desc, chosen)
    if desc.semantic.quant and not target.semantic.quant:
        raise BridgeValueError(
            f"A cast to {chosen.label} would lose the scale. Dequantise, and quantise anew."
        )
    return target
