"""Read torchvision's and timm's transforms as steps.

A class counts only if it is exactly the library's own: a subclass may do anything. So may settings
that are not understood here, and such a step runs as it is, with its own results and errors.
"""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from neat_bridge._lazy import require, torch
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.preprocess.plan import PerChannel
from neat_bridge.transforms.picture import Kind
from neat_bridge.transforms.pillow_filters import FILTER_NAMES, PILLOW_FILTERS
from neat_bridge.transforms.torchvision import geometric_steps, random_steps, steps
from neat_bridge.transforms.torchvision.steps import Step

_PIL, _ARRAY, _TENSOR, _TV_IMAGE = (frozenset([kind]) for kind in Kind)
_FUSED_DTYPES = ("uint8", "float32", "float16", "bfloat16")
_FAMILIES = {
    "torchvision.transforms.transforms": "v1",
    "torchvision.transforms.autoaugment": "v1",
    "torchvision.transforms._presets": "preset",
    "timm.data.transforms": "timm",
    "timm.data.random_erasing": "timm",
    "torch.nn.modules.container": "torch",
    "timm.data.auto_augment": "timm",
    __name__: "ours",
}
# The libraries' own steps that run as they are. These change only the levels.
_RECOLOURING = frozenset(
    {"ColorJitter", "GaussianBlur", "GaussianNoise", "Identity", "JPEG", "Normalize"}
    | {"RandomAdjustSharpness", "RandomAutocontrast", "RandomChannelPermutation", "RandomEqualize"}
    | {"RandomErasing", "RandomGrayscale", "RandomInvert", "RandomPhotometricDistort"}
    | {"RandomPosterize", "RandomSolarize"}
)
_STILL = _RECOLOURING | {"ConvertImageDtype", "Grayscale", "ToDtype", "ToPILImage"}
_SAME_FORM = (
    _RECOLOURING
    | {"AugMix", "AugMixAugment", "AutoAugment", "RandAugment", "TrivialAugmentWide"}
    | {"ElasticTransform", "RandomAffine", "RandomPerspective", "RandomRotation"}
    | {"RandomHorizontalFlip", "RandomVerticalFlip"}
)


def identify(transform: Any) -> tuple[str, str]:
    """Return the family and the name of a library's own transform. Others have no family."""
    kind = type(transform)
    module = str(kind.__module__)
    family = "v2" if module.startswith("torchvision.transforms.v2.") else _FAMILIES.get(module, "")
    state = getattr(transform, "__dict__", {})
    hooked = state.get("_forward_hooks") or state.get("_forward_pre_hooks")
    patched = any(callable(value) and hasattr(kind, name) for name, value in state.items())
    return "" if hooked or patched else family, kind.__name__


def is_still(transform: Any) -> bool:
    """Tell whether a transform is known to leave every pixel where it is."""
    return _is_among(transform, _STILL)


def keeps_form(transform: Any) -> bool:
    """Tell whether a transform is known to give the type, size and channels that it is given."""
    return _is_among(transform, _SAME_FORM)


def _is_among(transform: Any, names: frozenset[str]) -> bool:
    family, name = identify(transform)
    if family and name in ("RandomApply", "RandomChoice", "RandomOrder", "Compose"):
        return all(_is_among(item, names) for item in transform.transforms)
    return bool(family) and name in names and not getattr(transform, "expand", False)


def flatten(transform: Any) -> Iterator[Any]:
    """Yield the transforms inside containers, in order. Those that can be fused are copies."""
    family, name = identify(transform)
    if isinstance(transform, (list, tuple)) or (family, name) == ("torch", "Sequential"):
        for item in transform:
            yield from flatten(item)
    elif family in ("v1", "v2") and name == "Compose":
        yield from flatten(list(transform.transforms))
    else:
        yield copy.deepcopy(transform) if family and name in (*_READERS, *_PRESETS) else transform


def read_steps(transform: Any) -> list[Step]:
    """Return the steps of one transform: several for the presets of torchvision's weights."""
    family, name = identify(transform)
    if family == "preset" and name in _PRESETS:
        return [step for part in _parts_of_preset(transform) for step in read_steps(part)]
    if family in ("", "preset", "torch") or name not in _READERS:
        return [Step(transform, frozenset())]
    try:
        return [_READERS[name](transform, family)]
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return [Step(transform, frozenset())]


class MaybePILToTensor:
    """What a preset does between its crop and its cast."""

    def __call__(self, image: Any) -> Any:
        """Return a PIL image as a tensor, and a tensor as it is."""
        if isinstance(image, torch.Tensor):
            return image
        return require("torchvision.transforms.functional").pil_to_tensor(image)

    def __repr__(self) -> str:
        return "PILToTensor()"


def _parts_of_preset(preset: Any) -> Iterator[Any]:
    v1 = require("torchvision.transforms")
    if getattr(preset, "resize_size", None) is not None:
        yield v1.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias)
    if hasattr(preset, "crop_size"):
        yield v1.CenterCrop(preset.crop_size)
    yield MaybePILToTensor()
    yield v1.ConvertImageDtype(torch.float32)
    if hasattr(preset, "mean"):
        yield v1.Normalize(preset.mean, preset.std)


def _tensors(family: str) -> frozenset[Kind]:
    # Whether v1 keeps the `Image` type depends on the operations that it happens to use.
    return _TENSOR | _TV_IMAGE if family == "v2" else _TENSOR


def _pictures(family: str) -> frozenset[Kind]:
    return _PIL | _tensors(family)


def _resize(t: Any, family: str) -> Step:
    size = () if t.size is None else _ints(t.size, (1, 2), 1)
    longest = None if t.max_size is None else _ints(t.max_size, (1,), 1)[0]
    _expect(longest is None or not size or (len(size) == 1 and longest > size[0]))
    takes, name = _pictures(family), _filter(t.interpolation)
    return geometric_steps.Resize(t, takes, name, bool(t.antialias), size, longest)


def _resize_keep_ratio(t: Any, family: str) -> Step:
    _expect(t.random_scale_prob <= 0 and t.random_aspect_prob <= 0 and 0 <= t.longest <= 1)
    takes, name = _pictures(family), _filter(t.interpolation)
    return geometric_steps.ResizeKeepRatio(t, takes, name, True, _size(t.size), t.longest)


def _resized_crop(t: Any, family: str) -> Step:
    (least, most), (narrowest, widest) = map(float, t.scale), map(float, t.ratio)
    _expect(0 <= least <= most < math.inf and 0 < narrowest <= widest < math.inf)
    logs = t._log_ratio if family == "v2" else torch.tensor(t.ratio, device="cpu").log()
    spans = (least, most), (narrowest, widest), tuple(logs.tolist())
    takes, name = _pictures(family), _filter(t.interpolation)
    return random_steps.RandomResizedCrop(t, takes, name, bool(t.antialias), _size(t.size), *spans)


def _timm_resized_crop(t: Any, family: str) -> Step:
    several = isinstance(t.interpolation, (tuple, list))
    choices = tuple(map(_filter, t.interpolation)) if several else ()
    name = choices[0] if several else _filter(t.interpolation)
    return random_steps.TimmResizedCrop(t, _pictures(family), name, True, _size(t.size), choices)


def _random_crop(t: Any, family: str) -> Step:
    border = _border(0 if t.padding is None else t.padding)
    if family == "v2":
        left, right, top, bottom = border
        border = left, top, right, bottom
    fill = _fill(t) if any(border) or t.pad_if_needed else (0.0,)
    size, grows = _size(t.size), bool(t.pad_if_needed)
    return random_steps.RandomCrop(t, _pictures(family), size, border, grows, fill, family == "v1")


def _to_dtype(t: Any, family: str) -> Step:
    _expect(isinstance(t.dtype, torch.dtype))
    dtype = TensorDType.parse(t.dtype)
    _expect(dtype.label in _FUSED_DTYPES)
    return steps.ToDtype(t, _tensors(family), dtype, bool(getattr(t, "scale", True)))


def _normalize(t: Any, family: str) -> Step:
    return steps.Normalize(t, _tensors(family), _per_channel(t.mean), _per_channel(t.std))


def _to_tensor(v1_takes: frozenset[Kind], to_floats: bool) -> Callable[[Any, str], Step]:
    def read(t: Any, family: str) -> Step:
        # All but v1's own pass a tensor through.
        takes = v1_takes if family == "v1" else v1_takes | _TENSOR | _TV_IMAGE
        return steps.ToTensor(t, takes, Kind.TENSOR, to_floats)

    return read


_PRESETS = ("ImageClassification", "SemanticSegmentation", "ObjectDetection")
_READERS: dict[str, Any] = {
    "Resize": _resize,
    "ResizeKeepRatio": _resize_keep_ratio,
    "RandomResizedCrop": _resized_crop,
    "RandomResizedCropAndInterpolation": _timm_resized_crop,
    "RandomCrop": _random_crop,
    "CenterCrop": lambda t, family: geometric_steps.CenterCrop(t, _pictures(family), _size(t.size)),
    "CenterCropOrPad": lambda t, family: geometric_steps.CenterCrop(
        t, _pictures(family), _size(t.size), _fill(t)
    ),
    "Pad": lambda t, family: geometric_steps.Border(
        t, _pictures(family), _border(t.padding), _fill(t)
    ),
    "TrimBorder": lambda t, family: geometric_steps.Border(
        t, _pictures(family), tuple(-side for side in _border(t.border_size))
    ),
    "RandomHorizontalFlip": lambda t, family: random_steps.RandomFlip(
        t, _pictures(family), float(np.float32(t.p))
    ),
    "ToTensor": _to_tensor(_PIL | _ARRAY, True),
    "MaybeToTensor": _to_tensor(_PIL | _ARRAY, True),
    "PILToTensor": _to_tensor(_PIL, False),
    "MaybePILToTensor": _to_tensor(_PIL, False),
    "ToImage": lambda t, family: steps.ToTensor(t, frozenset(Kind), Kind.TV_IMAGE),
    "ToPureTensor": lambda t, family: steps.ToPureTensor(t, _tensors(family)),
    "ToDtype": _to_dtype,
    "ConvertImageDtype": _to_dtype,
    "Normalize": _normalize,
    "RGB": lambda t, family: steps.ToRGB(t, _pictures(family)),
}


def _expect(understood: bool) -> None:
    if not understood:
        raise ValueError


def _ints(value: Any, lengths: tuple[int, ...], least: int) -> tuple[int, ...]:
    items = tuple(value) if isinstance(value, (list, tuple)) else (value,)
    _expect(len(items) in lengths and all(isinstance(item, numbers.Integral) for item in items))
    _expect(min(items) >= least)
    return tuple(map(int, items))


def _size(value: Any) -> geometric_steps.Size:
    sides = _ints(value, (1, 2), 1)
    return sides[0], sides[-1]


def _border(value: Any) -> tuple[int, ...]:
    sides = _ints(value, (1, 2, 4), 0)
    return sides * (4 // len(sides))


def _per_channel(value: Any) -> PerChannel:
    values = np.atleast_1d(np.asarray(value.tolist() if hasattr(value, "tolist") else value, float))
    _expect(values.shape in ((1,), (3,)) and bool(np.isfinite(values).all()))
    _expect(not getattr(value, "requires_grad", False))
    return tuple(values.tolist())


def _fill(t: Any) -> PerChannel:
    """Return a constant fill that means the same to a PIL image and to a tensor of any dtype."""
    fill = _per_channel(0 if t.fill is None else t.fill)
    _expect(t.padding_mode == "constant" and all(level in range(256) for level in fill))
    return fill


def _filter(value: Any) -> str:
    name = FILTER_NAMES[value] if isinstance(value, int) else getattr(value, "value", value)
    _expect(name in PILLOW_FILTERS)
    return str(name)
