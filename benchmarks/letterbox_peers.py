"""Other ways to letterbox a frame to float32 RGB CHW, each as fast as its library allows."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import cv2
import kornia_rs
import numpy as np
import torch

SIDE, PAD = 640, 114
Peer = Callable[[np.ndarray], Any]


def _fit(height: int, width: int) -> tuple[int, int, int, int]:
    """Return the picture's height, width, top and left."""
    ratio = min(SIDE / height, SIDE / width)
    height, width = round(height * ratio), round(width * ratio)
    return height, width, (SIDE - height) // 2, (SIDE - width) // 2


def usual(frame: np.ndarray) -> torch.Tensor:
    """What most detection scripts do."""
    height, width, top, left = _fit(*frame.shape[:2])
    margins = (top, SIDE - height - top, left, SIDE - width - left)
    small = cv2.resize(frame, (width, height))
    boxed = cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, value=(PAD,) * 3)
    return torch.from_numpy(np.ascontiguousarray(boxed[..., ::-1].transpose(2, 0, 1))).float() / 255


def blob() -> Peer:
    """OpenCV's one call."""
    settings = cv2.dnn.Image2BlobParams()
    settings.scalefactor, settings.size, settings.swapRB = (1 / 255,) * 3, (SIDE, SIDE), True
    settings.paddingmode, settings.borderValue = cv2.dnn.DNN_PMODE_LETTERBOX, (PAD,) * 3
    return lambda frame: cv2.dnn.blobFromImageWithParams(frame, settings)


def kornia() -> Peer:
    """kornia-rs's one call."""
    # Its pool reads this when it starts, at the first call.
    os.environ["RAYON_NUM_THREADS"] = "1"
    run = kornia_rs.Preprocessor(mode="letterbox", format="bgr", pad_value=PAD).run
    return lambda frame: run(frame.reshape(-1), frame.shape[1], frame.shape[0], SIDE, SIDE)


def hand_tuned(size: tuple[int, int]) -> Peer:
    """OpenCV with every buffer kept, and the padding written only once."""
    height, width, top, left = _fit(*size)
    out = np.full((3, SIDE, SIDE), PAD / 255, np.float32)
    windows = list(out[::-1, top : top + height, left : left + width])
    small, planes = np.empty((height, width, 3), np.uint8), np.empty((3, height, width), np.uint8)
    channels = list(planes)

    def run(frame: np.ndarray) -> np.ndarray:
        same = frame.shape == small.shape
        cv2.split(frame if same else cv2.resize(frame, (width, height), small), channels)
        for channel, window in zip(channels, windows, strict=True):
            # The fastest scaled cast of those that NumPy, OpenCV and torch offer.
            cv2.addWeighted(channel, 1 / 255, channel, 0, 0, window, cv2.CV_32F)
        return out

    return run


def hand_tuned_nv12(size: tuple[int, int]) -> Peer:
    """`cvtColor` into a kept buffer, and then the same."""
    bgr, rest = np.empty((*size, 3), np.uint8), hand_tuned(size)
    return lambda frame: rest(cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_NV12, bgr))
