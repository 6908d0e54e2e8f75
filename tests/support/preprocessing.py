"""Frames and independent answers for the tests of Preprocess."""

import functools

import cv2
import numpy as np
import skimage.data

import neat_bridge as nb

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@functools.cache
def _coffee():
    return skimage.data.coffee()


def photo(height, width):
    """Return a new RGB photo of any size."""
    return cv2.resize(_coffee(), (width, height), interpolation=cv2.INTER_CUBIC)


def in_levels(resize=None, **settings):
    """Return a Preprocess from bare RGB arrays to HWC floats in 8-bit levels."""
    return nb.Preprocess(resize, **{"fmt": "rgb", "layout": "hwc", "scale": 1, **settings})


def usual_letterbox(frame, size):
    height, width = frame.shape[:2]
    ratio = min(size / height, size / width)
    new_height, new_width = max(1, round(height * ratio)), max(1, round(width * ratio))
    top, left = (size - new_height) // 2, (size - new_width) // 2
    small = cv2.resize(frame, (new_width, new_height))
    margins = (top, size - new_height - top, left, size - new_width - left)
    return cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, value=(114,) * 4)


def kinds(log):
    return [entry.kind.name for entry in log.traces]


def unwritten(*shape, dtype=np.float32):
    return np.full(shape, 77, dtype)
