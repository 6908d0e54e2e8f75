"""The kernels' twin: the same passes through torch operations, for any dtype and torch device."""

from neat_bridge.pixels.twin.converting import convert
from neat_bridge.pixels.twin.resampling import resample

__all__ = ["convert", "resample"]
