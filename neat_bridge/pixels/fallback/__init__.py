"""The PyTorch fallback: the passes as torch operations, for any dtype and torch device."""

from neat_bridge.pixels.fallback.formats import convert
from neat_bridge.pixels.fallback.resize import resample, supports

__all__ = ["convert", "resample", "supports"]
