"""YUV to RGB by the defining equations, in float64."""

import numpy as np

WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def rgb_of(y, u, v, color_space="bt601", bits=8):
    """Return HWC RGB in 8-bit levels. Chroma planes of any subsampling are repeated to fit."""
    name, _, full = color_space.partition("-")
    kr, kb = WEIGHTS[name]
    height, width = y.shape
    rows = np.arange(height) // (1 if u.shape[0] == height else 2)
    columns = np.arange(width) // (1 if u.shape[1] == width else 2)
    unit, top = 1 << bits - 8, (1 << bits) - 1
    black, luma_span, chroma_span = (0, top, top) if full else (16 * unit, 219 * unit, 224 * unit)
    luma = np.maximum(y.astype(float) - black, 0) / luma_span
    cb, cr = ((c[rows][:, columns].astype(float) - 128 * unit) / chroma_span for c in (u, v))
    red, blue = luma + 2 * (1 - kr) * cr, luma + 2 * (1 - kb) * cb
    green = (luma - kr * red - kb * blue) / (1 - kr - kb)
    return np.clip(255 * np.stack([red, green, blue], -1), 0, 255)


def worst(tensor, expected):
    """Return the largest difference between a frame, as RGB, and an HWC array."""
    return np.abs(tensor.to_format("rgb").to_numpy().astype(float) - expected).max()
