"""Compute a picture, in one pass through the gate."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from neat_bridge._lazy import require, torch
from neat_bridge.errors import BridgeValueError
from neat_bridge.model.layout import TensorLayout
from neat_bridge.preprocess.direct import Frame, Placement, Recipe, to_torch
from neat_bridge.preprocess.plans import Plan, batch_description, output
from neat_bridge.preprocess.running import run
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
    frames = [frame for picture in pictures for frame in picture.frames]
    plans: list[Plan] = []
    for picture in pictures:
        plans += [_plan(picture.recipe, picture.frames[0], picture.placement())] * len(
            picture.frames
        )
    recipe = pictures[0].recipe
    target = batch_description(recipe, plans, plans[0].desc)
    return run(recipe, frames, plans, target).tensor(write=True)


def _plan(recipe: Recipe, frame: Frame, placement: Placement) -> Plan:
    levels, desc, _ = output(recipe, frame.form, placement)
    return Plan(placement.geometry, levels, desc, frame.form.dtype)


def _as_pil(picture: Picture) -> Any:
    if picture.batch:
        raise BridgeValueError(
            f"A batch of {picture.batch[0]} frames reached a step that takes one PIL image. "
            "Pass the frames one at a time."
        )
    recipe = _interleaved(picture.recipe)
    pixels = to_torch(recipe, picture.frames[0], picture.placement()).cpu().numpy()
    mode = "RGB" if recipe.channels == 3 else "L"
    return require("PIL.Image").frombytes(mode, (picture.width, picture.height), pixels)


@functools.lru_cache(maxsize=64)
def _interleaved(recipe: Recipe) -> Recipe:
    return replace(recipe, layout=TensorLayout.HWC)
