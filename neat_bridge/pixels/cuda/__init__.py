"""The CUDA back end: one fused kernel, compiled by NVRTC on first use."""

from neat_bridge.pixels.cuda.backend import Status, describe, may_run, resample, supports

__all__ = ["Status", "describe", "may_run", "resample", "supports"]
