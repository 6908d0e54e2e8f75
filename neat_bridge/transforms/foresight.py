"""Tell which passes a pipeline will make, without running a step or drawing a number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from neat_bridge.conversion.kinds import ConversionKind, ConversionPolicy
from neat_bridge.conversion.scopes import SCOPE
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.preprocess.frames import Frame, Load
from neat_bridge.preprocess.plans import Form
from neat_bridge.tensor import Tensor
from neat_bridge.transforms.inputs import GREY, RGB, plain_recipe
from neat_bridge.transforms.picture import Kind, Picture
from neat_bridge.transforms.rendering import approve_render
from neat_bridge.transforms.torchvision.registry import identify, keeps_form
from neat_bridge.transforms.torchvision.steps import Step, cast

_UINT8 = TensorDType.UInt8
_TENSORS = (Kind.TENSOR, Kind.TV_IMAGE)
_ON_HOST = frozenset((ConversionKind.Convert, ConversionKind.Pack))
_ON_DEVICE = _ON_HOST | {ConversionKind.Transfer}


class Pass(NamedTuple):
    """One pass that is still to come.

    Attributes:
        picture: What it does. It has frames only if it reads the caller's, or their like.
        steps: The positions of the steps that join it.
        source: The size and channels of what it reads.
        opened_as: The type of what it reads, or None for a labelled frame.
    """

    picture: Picture
    steps: list[int]
    source: Form
    opened_as: Kind | None


def foresee(
    steps: Sequence[Step],
    starts: Sequence[bool],
    picture: Picture,
    *,
    labelled: bool = False,
    guess: bool = False,
) -> list[Pass]:
    """Return the passes that `Chain` will make of an input, which is opened as `picture`.

    They end at the first step whose result is not known. With `guess`, such a step is taken to
    give the type and size that it was given.
    """
    passes = [Pass(picture, [], _form_of(picture), None)] if labelled else []
    in_pass = labelled
    for index, step in enumerate(steps):
        if in_pass and _joins(step, picture):
            passes[-1].steps.append(index)
            continue
        if in_pass:
            on_device = picture.frames and picture.frames[0].form.device != CPU
            if on_device and picture.kind is not Kind.PIL:
                break
            picture = _result_of(picture)
        coming = Pass(picture, [index], _form_of(picture), picture.kind)
        in_pass = starts[index] and picture.recipe.dtype is _UINT8 and _joins(step, picture)
        if in_pass:
            passes.append(coming)
        elif (result := _after_original(step, picture)) is not None:
            picture = result
        elif not guess:
            break
    return passes


def may_be_refused(value: Any) -> bool:
    """Tell whether the policy can refuse any pipeline on this input. Foreseeing takes time."""
    scope = SCOPE.get()
    on_device = isinstance(value, Tensor) and value.device != CPU
    needed = _ON_DEVICE if on_device else _ON_HOST
    strict = scope.policy is ConversionPolicy.Strict
    return scope.max_bytes is not None or (strict and not needed <= scope.allow)


def approve_all(passes: Sequence[Pass]) -> None:
    """Raise if the policy would refuse any copy of these passes."""
    for picture, _, source, opened_as in passes:
        if not picture.frames:
            picture.frames = [_stand_in(source, opened_as)] * math.prod(picture.batch)
        viewable = opened_as in _TENSORS or opened_as is picture.kind is Kind.PIL
        if not (viewable and picture.is_unchanged()):
            approve_render(picture)


def _joins(step: Step, picture: Picture) -> bool:
    return picture.kind in step.takes and step.foresee(picture)


def _form_of(picture: Picture) -> Form:
    return Form(picture.height, picture.width, picture.recipe.color, _UINT8, CPU)


def _result_of(
    picture: Picture, kind: Kind | None = None, color: PixelFormat | None = None
) -> Picture:
    """Return a whole picture, with no frames, of what this one gives."""
    recipe, kind = picture.recipe, kind or picture.kind
    if kind is Kind.PIL or recipe.dtype is _UINT8:
        recipe = plain_recipe(color or recipe.color, None)
    elif color:
        recipe = cast(plain_recipe(color, None), recipe.dtype, 1.0)
    return Picture(picture.height, picture.width, kind, recipe, (), picture.batch)


def _after_original(step: Step, picture: Picture) -> Picture | None:
    """Return what a step gives when it runs as it is, if that is known."""
    original: Any = step.original
    family, name = identify(original)
    if family and name == "ToPILImage":
        return _result_of(picture, Kind.PIL) if original.mode in (None, "RGB", "L") else None
    if picture.kind is Kind.ARRAY or (picture.kind is Kind.TV_IMAGE and family != "v2"):
        return None
    if family and name == "Grayscale":
        if original.num_output_channels == 1:
            return _result_of(picture, color=GREY)
        # v1 leaves a grey tensor its one channel.
        stays_grey = family == "v1" and picture.kind is not Kind.PIL
        return picture if stays_grey else _result_of(picture, color=RGB)
    if keeps_form(original):
        return picture
    if picture.kind not in step.takes:
        return None
    if not step.moves_pixels:
        trial = _result_of(picture)
        return trial if step.foresee(trial) else None
    # Every filter can be fused on a PIL image, and the size does not depend on the type.
    trial = _result_of(picture, Kind.PIL)
    if not step.foresee(trial):
        return None
    if (trial.height, trial.width) == (picture.height, picture.width):
        return picture
    return Picture(trial.height, trial.width, picture.kind, picture.recipe, (), picture.batch)


def _stand_in(form: Form, kind: Kind | None) -> Frame:
    """Return a frame that can be approved, and never read."""
    shape = (form.height, form.width, form.fmt.traits.channels)
    desc = describe(_UINT8, shape, layout="hwc", fmt=form.fmt)
    packed = kind is Kind.PIL and form.fmt is GREY
    never: Any = None
    return Frame(form, desc, None, None, Load("PIL image, mode L", never) if packed else None)
