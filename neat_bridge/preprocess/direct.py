"""The way in for the drop-ins, which place each frame themselves and want a torch tensor.

    recipe = Recipe(mean=..., std=..., threads=...)       # once; its resize is not used
    frame = read_frame(image, None)                       # frame.form has the size and format
    placement = Placement(height, width, Geometry(...))   # in the whole frame's coordinates
    tensor, meta = to_torch(recipe, frame, placement), meta_of(recipe, frame.form, placement)

Nothing is cached for one placement, so random crops cost the same as fixed ones.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from neat_bridge._lazy import torch
from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.memory.host import aligned_bytes
from neat_bridge.preprocess.executor import fill, run
from neat_bridge.preprocess.frames import OPERATION, Frame, read_frame
from neat_bridge.preprocess.plans import Plan, meta_of, output
from neat_bridge.preprocess.recipe import Recipe
from neat_bridge.preprocess.resize_rules import Placement

__all__ = ["Frame", "Placement", "Recipe", "meta_of", "read_frame", "to_torch"]

_CONVERT = ConversionKind.Convert


def to_torch(recipe: Recipe, frame: Frame, placement: Placement) -> Any:
    """Run one placement through the gate, as one Convert, and return a new torch tensor."""
    levels, desc, _ = output(recipe, frame.form, placement)
    plan = Plan(placement.geometry, levels, desc, frame.form.dtype)
    if frame.image is None or recipe.device or recipe.tess or not desc.dtype.in_numpy:
        return run(recipe, (frame,), (plan,), desc).tensor(write=True)
    with convert(_CONVERT, OPERATION, frame.desc, desc):
        pixels: Any = np.ndarray(desc.shape, desc.dtype.carrier, aligned_bytes(desc.nbytes))
        fill(pixels, (frame.image,), (plan,), recipe)
    return torch.from_numpy(pixels)
