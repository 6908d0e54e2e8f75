"""Constraints on a tensor, and the cheapest steps that meet one."""

from neat_bridge.planner.adapters import AdapterStep, adapt, plan
from neat_bridge.planner.constraint import TensorConstraint

__all__ = ["AdapterStep", "TensorConstraint", "adapt", "plan"]
