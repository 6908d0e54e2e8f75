"""Pillow's filters, by the names and numbers that torchvision, timm and Hugging Face give them."""

from neat_bridge.pixels.specs import Filter

PILLOW_FILTERS = {
    "nearest": Filter.PIL_NEAREST,
    "nearest-exact": Filter.PIL_NEAREST,
    "bilinear": Filter.PIL_BILINEAR,
    "bicubic": Filter.PIL_BICUBIC,
    "box": Filter.PIL_BOX,
    "hamming": Filter.PIL_HAMMING,
    "lanczos": Filter.PIL_LANCZOS,
}
# Pillow's own numbers for them.
FILTER_NAMES = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
