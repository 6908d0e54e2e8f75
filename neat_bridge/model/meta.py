"""What preprocessing did to a frame, and the way back to the frame's coordinates."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PreprocessRuntimeMeta:
    """What preprocessing did to one frame."""

    original_width: int = 0
    original_height: int = 0
    resized_width: int = 0
    resized_height: int = 0
    scaled_width: int = 0
    scaled_height: int = 0
    pad_left: int = 0
    pad_right: int = 0
    pad_top: int = 0
    pad_bottom: int = 0
    resize_mode: str = ""
    color_in: str = ""
    color_out: str = ""
    axis_perm: tuple[int, ...] = ()
    normalize: bool = False
    quantize: bool = False
    tessellate: bool = False
    affine_m00: float = 1.0
    affine_m01: float = 0.0
    affine_m02: float = 0.0
    affine_m10: float = 0.0
    affine_m11: float = 1.0
    affine_m12: float = 0.0
    affine_scale_x: float = 1.0
    affine_scale_y: float = 1.0
    affine_offset_x: float = 0.0
    affine_offset_y: float = 0.0

    def has_axis_perm(self) -> bool:
        """Tell whether the axes were reordered."""
        return bool(self.axis_perm)
