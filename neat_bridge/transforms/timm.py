"""Read timm's data configuration. timm itself then builds the pipeline."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from typing import Any

from neat_bridge._lazy import require
from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.preprocess.arguments import as_choice, as_per_channel
from neat_bridge.preprocess.settings import Settings
from neat_bridge.transforms import config_files as files
from neat_bridge.transforms.pillow_filters import FILTER_NAMES
from neat_bridge.transforms.torchvision.pipeline import Pipeline
from neat_bridge.transforms.torchvision.registry import flatten

_CROP_MODES = ("center", "squash", "border")
# Only a model's `pretrained_cfg` has these, among other keys that are no keywords of a transform.
_MODEL_KEYS = ("architecture", "classifier", "first_conv", "num_classes")


def build(config: Any, threads: int | None) -> tuple[Any, Pipeline]:
    """Read a config, and return what a pickle keeps of it beside its pipeline."""
    settings = _read_settings(config)
    return settings, Pipeline(list(flatten(_create_transform(settings))), threads)


def _read_settings(config: Any) -> dict[str, Any]:
    """Return the checked keywords for `timm.data.create_transform`."""
    if (path := files.as_path(config)) is not None:
        config = files.read_json(path / "config.json" if os.path.isdir(path) else path)
    beside: dict[str, Any] = {}
    if isinstance(config, Mapping) and "pretrained_cfg" in config:
        beside, config = _keywords_in(config), config["pretrained_cfg"]
    config = getattr(config, "pretrained_cfg", config)
    if not (isinstance(config, Mapping) or hasattr(config, "to_dict")):
        raise BridgeTypeError(
            f"from_timm was given {config!r:.200}. Pass a model, its data config, or "
            "the path of its config.json. A ready transform goes to from_torchvision."
        )
    given = {**(config if isinstance(config, Mapping) else config.to_dict()), **beside}
    # To timm, None switches an augmentation off, where leaving it out would give its default.
    settings = files.as_settings(given, "The timm config")
    settings |= {key: None for key in given if key not in settings and key not in _CHECKS}
    if any(settings.get(key) is not None for key in _MODEL_KEYS):
        if "input_size" not in settings:
            raise BridgeValueError(
                "This model's config has no input_size. Pass the config.json of a timm model."
            )
        # timm's own default for a model differs from that of `create_transform`.
        settings = {"interpolation": "bicubic", **_keywords_in(settings)}
    return {key: _CHECKS.get(key, _as_it_is)(value, key) for key, value in settings.items()}


def _create_transform(settings: dict[str, Any]) -> Any:
    if unknown := sorted(settings.keys() - _keywords_in(settings).keys()):
        raise BridgeValueError(
            f"timm has no setting called {', '.join(map(repr, unknown))}. Pass the result of "
            "timm.data.resolve_model_data_config(model), or keywords of create_transform."
        )
    if settings.get("separate"):
        raise BridgeValueError("separate gives three pipelines. Pass each to from_torchvision.")
    mean = settings.get("mean", (0.5,))
    if settings.get("crop_mode") == "border" and not 0 <= min(mean) <= max(mean) <= 1:
        raise BridgeValueError(f"mean is {mean}, and the border is filled with it. Pass 0 to 1.")
    # This refuses values that would overflow float32.
    Settings(mean=mean, std=settings.get("std", (1.0,)))
    for side in settings.get("input_size", (224,))[-2:]:
        scaled = side / settings.get("crop_pct", 1.0)
        files.as_length(int(min(scaled, 2.0**63)), "input_size / crop_pct")
    try:
        return require("timm.data").create_transform(**settings)
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise BridgeValueError(
            f"timm cannot build a transform from {settings!r:.400} ({error!r}). Check them against "
            "timm.data.create_transform."
        ) from error


def _keywords_in(config: Mapping[str, Any]) -> dict[str, Any]:
    keywords = inspect.signature(require("timm.data").create_transform).parameters
    return {key: value for key, value in config.items() if key in keywords}


def _input_size(value: Any, name: str) -> tuple[int, ...]:
    sides = tuple(value) if isinstance(value, (list, tuple)) else (value, value)
    if len(sides) not in (2, 3):
        raise BridgeValueError(f"{name} is {value!r}. Pass (channels, height, width).")
    return tuple(files.as_length(side, name) for side in sides)


def _as_it_is(value: Any, name: str) -> Any:
    return value


_CHECKS: dict[str, Any] = {
    "input_size": _input_size,
    "interpolation": lambda value, name: as_choice(value, name, (*FILTER_NAMES, "random"), {}),
    "mean": as_per_channel,
    "std": files.as_std,
    "crop_pct": files.as_positive,
    # timm would take any other word for "center".
    "crop_mode": lambda value, name: as_choice(value, name, _CROP_MODES, {}),
    "crop_border_pixels": lambda value, name: (
        files.as_count(value, name) and files.as_length(value, name)
    ),
}
