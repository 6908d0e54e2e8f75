"""Compute a picture, in one pass through the gate."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from neat_bridge._lazy import require, torch
from neat_bridge.conversion.gate import approve, convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.preprocess.direct import Frame, Recipe, to_torch
from neat_bridge.preprocess.executor import approve_pass, run
from neat_bridge.preprocess.frames import OPERATION
from neat_bridge.preprocess.plans import Plan, batch_description, output
from neat_bridge.transforms.picture import Kind, Picture


def render(picture: Picture) -> Any:
    """Return the picture as the type that the original would be holding."""
    if picture.kind is Kind.PIL:
        return _as_pil(picture)
    result = to_tensor(picture)
    return result if picture.kind is Kind.TENSOR else as_kind(result, picture.kind)


def to_tensor(picture: Picture) -> Any:
    """Return the picture as a plain torch tensor."""
    if not picture.batch:
        return to_torch(picture.recipe, picture.frames[0], picture.placement())
    result = stack([picture])
    return result.view(*picture.batch, *result.shape[1:])


def as_kind(tensor: Any, kind: Kind) -> Any:
    """Return a torch tensor as a plain one, or as torchvision's `Image`."""
    if kind is Kind.TV_IMAGE:
        return tensor.as_subclass(sys.modules["torchvision.tv_tensors"].Image)
    return tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor)


def stack(pictures: Sequence[Picture]) -> Any:
    """Return every frame of pictures of one size, as an NCHW torch tensor."""
    return run(pictures[0].recipe, *_stacked(pictures)).tensor(write=True)


def approve_render(picture: Picture) -> None:
    """Raise if `render` would be refused."""
    form, placement = picture.frames[0].form, picture.placement()
    if picture.kind is Kind.PIL:
        desc = output(_pil_recipe(picture), form, placement).desc
        approve_pass(picture.frames, desc)
        approve(*_into_pil(desc))
    elif picture.batch:
        approve_pass(picture.frames, _stacked([picture])[2])
    else:
        approve_pass(picture.frames, output(picture.recipe, form, placement).desc)


def _stacked(pictures: Sequence[Picture]) -> tuple[list[Frame], list[Plan], Description]:
    frames = [frame for picture in pictures for frame in picture.frames]
    plans: list[Plan] = []
    for picture in pictures:
        form, placement = picture.frames[0].form, picture.placement()
        levels, desc, _ = output(picture.recipe, form, placement)
        plans += [Plan(placement.geometry, levels, desc, form.dtype)] * len(picture.frames)
    return frames, plans, batch_description(pictures[0].recipe, plans, plans[0].desc)


def _as_pil(picture: Picture) -> Any:
    recipe, frame, placement = _pil_recipe(picture), picture.frames[0], picture.placement()
    desc = output(recipe, frame.form, placement).desc
    approve(ConversionKind.Convert, OPERATION, frame.desc, desc)
    gate = convert(*_into_pil(desc))
    pixels = to_torch(recipe, frame, placement)
    mode, size = "RGB" if recipe.channels == 3 else "L", (picture.width, picture.height)
    with gate:
        return require("PIL.Image").frombytes(mode, size, pixels.cpu().numpy())


def _pil_recipe(picture: Picture) -> Recipe:
    if picture.batch:
        raise BridgeValueError(
            f"A batch of {picture.batch[0]} frames reached a step that takes one PIL image. "
            "Pass the frames one at a time."
        )
    return _interleaved(picture.recipe)


def _into_pil(desc: Description) -> tuple[ConversionKind, str, Description, Description]:
    """Return the conversion that follows the pass: Pillow takes RGB only by copying it."""
    kind = ConversionKind.Pack if desc.device == CPU else ConversionKind.Transfer
    return kind, OPERATION, desc, desc._replace(device=CPU)


@functools.lru_cache(maxsize=64)
def _interleaved(recipe: Recipe) -> Recipe:
    return replace(recipe, layout=TensorLayout.HWC)
