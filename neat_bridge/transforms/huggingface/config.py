"""Read the configuration of a Hugging Face image processor, and refuse what is not understood."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.preprocess.arguments import as_choice, as_flag, as_per_channel
from neat_bridge.transforms import config_files as files
from neat_bridge.transforms.pillow_filters import FILTER_NAMES

_COMMON = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    **dict.fromkeys(("do_convert_rgb", "do_center_crop", "do_pad", "default_to_square"), False),
    "rescale_factor": 1 / 255,
    "image_mean": (0.5, 0.5, 0.5),
    "image_std": (0.5, 0.5, 0.5),
}
_SWITCHES = tuple(key for key, value in _COMMON.items() if isinstance(value, bool))
_CLIP = {
    "size": 224,
    "crop_size": 224,
    "resample": 3,
    "do_center_crop": True,
    "do_convert_rgb": True,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# Each processor's value for a setting that its file leaves out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {"size": 224, "resample": 2, "default_to_square": True},
    "ConvNext": {"size": 384, "resample": 3, "crop_pct": 224 / 256},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "Detr": {
        "size": {"shortest_edge": 800, "longest_edge": 1333},
        "resample": 2,
        "do_pad": True,
        "image_mean": (0.485, 0.456, 0.406),
        "image_std": (0.229, 0.224, 0.225),
    },
}
_MODEL_TYPES = {
    **dict.fromkeys(("vit", "vit_mae", "vit_msn", "swin", "swinv2"), "ViT"),
    **dict.fromkeys(("convnext", "convnextv2", "resnet", "regnet"), "ConvNext"),
    **dict.fromkeys(("bit", "dinov2"), "Bit"),
    "clip": "CLIP",
    "detr": "Detr",
}
_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
_TYPE_NAME = re.compile(r"(\w+?)(?:ImageProcessor(?:Fast|Pil)?|FeatureExtractor)")
# These bear on labels, bookkeeping or the container, and never on a pixel.
_NO_EFFECT = frozenset(
    {"_processor_class", "_valid_processor_keys", "processor_class", "transformers_version"}
    | {"disable_grouping", "do_convert_annotations", "format", "image_seq_length", "return_tensors"}
    | {"_name_or_path", "return_segmentation_masks"}
)
_SIZE_FORMS = (
    ("height", "width"),
    ("shortest_edge",),
    ("longest_edge", "shortest_edge"),
    ("max_height", "max_width"),
)
_FORMS_TAKEN = {"ConvNext": _SIZE_FORMS[1:2], "Detr": (_SIZE_FORMS[0], *_SIZE_FORMS[2:])}
# The processor has the setting, and does nothing about it.
_NOT_HONOURED = {"ConvNext": "do_pad", "Detr": "do_center_crop"}


def read_settings(source: Any) -> dict[str, Any]:
    """Return a configuration with its type named, and every setting checked and spelt one way."""
    config, model = load_config(source)
    processor = _processor(config, model)
    given = {k: v for k, v in config.items() if k not in _NO_EFFECT and k not in _TYPE_KEYS}
    _modernise(given, processor)
    settings = {**_COMMON, **_DEFAULTS[processor], **given}
    known = (_CHECKS.keys() - {"crop_pct"}) | _DEFAULTS[processor].keys()
    if unknown := sorted(settings.keys() - known):
        shown = ", ".join(f"{key}={settings[key]!r:.80}" for key in unknown)
        raise _refusal(f"{shown}, in a {processor}ImageProcessor")
    settings |= {
        key: check(settings[key], key) for key, check in _CHECKS.items() if key in settings
    }
    settings["size"] = _size(settings["size"], "size", settings.pop("default_to_square"))
    _check_together(settings, processor)
    return {"image_processor_type": f"{processor}ImageProcessor", **settings}


def load_config(source: Any) -> tuple[dict[str, Any], Path | None]:
    """Return the processor's settings, and the path where the model's own would be."""
    model = None
    if is_instance(source, "transformers.processing_utils", "ProcessorMixin"):
        source = getattr(source, "image_processor", source)
    if is_instance(source, "transformers.image_processing_base", "ImageProcessingMixin"):
        if not type(source).__module__.startswith("transformers."):
            raise _refusal(f"the code of {type(source).__name__}")
        source = source.to_dict()
    elif (path := files.as_path(source)) is not None:
        path = _file_in(path) if os.path.isdir(path) else path
        source, model = files.read_json(path), path.parent / "config.json"
    elif not isinstance(source, Mapping):
        raise BridgeTypeError(
            f"from_huggingface was given a {type(source).__name__}. Pass an image processor, its "
            "settings as a dict, or the path of a preprocessor_config.json or of its folder."
        )
    given = source.get("image_processor", source)
    # transformers takes a null switch for off, even where its default is on.
    settings = files.as_settings(given, "The configuration")
    return settings | {key: False for key in _SWITCHES if given.get(key, True) is None}, model


def _file_in(folder: Path) -> Path:
    combined = folder / "processor_config.json"
    if os.path.isfile(combined) and "image_processor" in files.read_json(combined):
        return combined
    return folder / "preprocessor_config.json"


def _processor(config: dict[str, Any], model: Path | None) -> str:
    name = next((config[key] for key in _TYPE_KEYS if key in config), None)
    if name is None and model is not None and os.path.isfile(model):
        described = files.read_json(model)
        name = described.get("image_processor_type")
        if name is None:
            model_type = described.get("model_type")
            if not isinstance(model_type, str) or model_type not in _MODEL_TYPES:
                raise _refusal(f"the image processor of the model_type {model_type!r:.80}")
            return _MODEL_TYPES[model_type]
    if name is None:
        # The first ViT files name no type. One that crops is some other processor's.
        if "size" not in config or any("crop" in key for key in config):
            raise BridgeValueError(
                f"The configuration, with the keys {sorted(config)!r:.300}, names no processor. "
                "Add image_processor_type, or pass the folder that has the model's config.json."
            )
        return "ViT"
    match = _TYPE_NAME.fullmatch(name) if isinstance(name, str) else None
    if match is None or match[1] not in _DEFAULTS:
        raise _refusal(f"the processor type {name!r:.80} (it has {', '.join(_DEFAULTS)})")
    return match[1]


def _modernise(given: dict[str, Any], processor: str) -> None:
    """Replace the older spellings of settings, and drop those that say only what is so anyway."""
    if given.get("data_format") == "channels_first":
        del given["data_format"]
    if given.get("use_square_size") is False:
        del given["use_square_size"]
    if processor == "CLIP" and given.get("use_square_size") is True:
        # transformers takes the side from its default, whatever `size` says.
        given["size"] = (_CLIP["size"],) * 2
        del given["use_square_size"]
    if processor == "Detr":
        if "pad_and_return_pixel_mask" in given:
            given.setdefault("do_pad", given.pop("pad_and_return_pixel_mask"))
        longest = given.pop("max_size", 1333)
        if isinstance(given.get("size"), int):
            given["size"] = {"shortest_edge": given["size"], "longest_edge": longest}


def _check_together(settings: dict[str, Any], processor: str) -> None:
    size = settings["size"]
    if settings["do_resize"] and tuple(size) not in _FORMS_TAKEN.get(processor, _SIZE_FORMS):
        raise _refusal(f"size={size}, in a {processor}ImageProcessor")
    if settings.get(key := _NOT_HONOURED.get(processor, "")):
        raise _refusal(f"{key}=True, which a {processor}ImageProcessor itself ignores")
    if settings["do_center_crop"]:
        if "crop_size" not in settings:
            raise BridgeValueError("do_center_crop is on, and there is no crop_size. Add one.")
        if settings["do_pad"] and "pad_size" in settings:
            raise _refusal("pad_size together with do_center_crop")
    if "crop_pct" in settings and settings["do_resize"]:
        scaled = size["shortest_edge"] / settings["crop_pct"]
        files.as_length(int(min(scaled, 2.0**63)), "size / crop_pct")


def _size(value: Any, name: str, square: bool = True) -> dict[str, int]:
    if isinstance(value, Mapping):
        value = files.as_settings(value, name)
    elif isinstance(value, (list, tuple)) and len(value) == 2:
        value = {"height": value[0], "width": value[1]}
    else:
        value = {"height": value, "width": value} if square else {"shortest_edge": value}
    if tuple(sorted(value)) not in _SIZE_FORMS:
        raise _refusal(f"{name}={value!r:.200}")
    return {key: files.as_length(value[key], name) for key in sorted(value)}


def _both_sides(value: Any, name: str) -> dict[str, int]:
    size = _size(value, name)
    if "height" not in size:
        raise BridgeValueError(f"{name} is {value!r}. Give a height and a width.")
    return size


def _resample(value: Any, name: str) -> int:
    number = files.as_count(value, name)
    if number >= len(FILTER_NAMES):
        raise _refusal(f"{name}={number}, which is none of Pillow's filters")
    return number


def _refusal(what: str) -> BridgeValueError:
    return BridgeValueError(
        f"from_huggingface cannot reproduce {what}. Keep the original processor for this model, "
        "or describe its steps with nb.Preprocess."
    )


_CHECKS: dict[str, Any] = {
    **dict.fromkeys(_SWITCHES, as_flag),
    "crop_pct": files.as_positive,
    "crop_size": _both_sides,
    "pad_size": _both_sides,
    "resample": _resample,
    "rescale_factor": files.as_positive,
    "image_mean": as_per_channel,
    "image_std": files.as_std,
    "input_data_format": lambda value, name: as_choice(
        value, name, ("channels_first", "channels_last"), {}
    ),
}
