"""The way in for the drop-ins, which place each frame themselves and want a torch tensor.

    recipe = Recipe(mean=..., std=..., threads=...)       # once; its resize is not used
    frame = read_frame(image, None)                       # frame.form has the size and format
    placement = Placement(height, width, Geometry(...))   # in the whole frame's coordinates
    tensor, meta = to_torch(recipe, frame, placement), meta_of(recipe, frame.form, placement)

Nothing is cached for one placement, so random crops cost the same as fixed ones.
"""

from __future__ import annotations

from typing import Any

from neat_bridge.preprocess.frames import Frame, read_frame
from neat_bridge.preprocess.plans import Plan, meta_of, output
from neat_bridge.preprocess.recipe import Recipe
from neat_bridge.preprocess.resize import Placement
from neat_bridge.preprocess.running import run

__all__ = ["Frame", "Placement", "Recipe", "meta_of", "read_frame", "to_torch"]


def to_torch(recipe: Recipe, frame: Frame, placement: Placement) -> Any:
    """Run one placement through the gate, as one Convert, and return a new torch tensor."""
    levels, desc, _ = output(recipe, frame.form, placement)
    plan = Plan(placement.geometry, levels, desc, frame.form.dtype)
    return run(recipe, (frame,), (plan,), desc).tensor(write=True)
