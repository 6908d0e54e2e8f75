"""Read a configuration from a mapping, a JSON file, or a folder that holds one."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neat_bridge._shortages import shortage
from neat_bridge.errors import BridgeTypeError, BridgeValueError, SourceError
from neat_bridge.metadata.parsing import as_finite, as_int
from neat_bridge.preprocess.arguments import as_per_channel, as_side

# The largest `config.json` files list a name for each of tens of thousands of classes.
_MOST_BYTES = 64 << 20


def as_path(value: Any) -> Path | None:
    """Return `value` as a path, or None if it is none."""
    if isinstance(value, (str, bytes, os.PathLike)):
        return Path(os.path.expanduser(os.fsdecode(value)))
    return None


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file. A byte order mark and any line ending are fine."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise shortage(error, f"Reading {str(path)!r}") or SourceError(
            f"Cannot read {str(path)!r} ({getattr(error, 'strerror', None) or error}). Pass a "
            "local file or folder: nothing is downloaded. huggingface_hub.snapshot_download "
            "gives one."
        ) from None
    try:
        if len(data) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MB")
        config = json.loads(data)
    except (RecursionError, ValueError) as error:
        raise BridgeValueError(
            f"{str(path)!r} is no JSON configuration ({error}). Pass the model's own file."
        ) from None
    return as_settings(config, repr(str(path)))


def as_settings(value: Any, name: str) -> dict[str, Any]:
    """Return a mapping from names to settings, less those that are null, which means unset."""
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise BridgeTypeError(f"{name} holds {value!r:.200}. Pass settings by name.")
    return {key: item for key, item in value.items() if item is not None}


def as_count(value: Any, name: str) -> int:
    """Return a whole number from 0 up. JSON's true is no number here."""
    return as_int(_no_flag(value, name), name, 0)


def as_length(value: Any, name: str) -> int:
    """Return the length of a side."""
    return as_side(_no_flag(value, name), name)


def as_positive(value: Any, name: str) -> float:
    """Return a finite number above 0."""
    number = as_finite(_no_flag(value, name), name)
    if number <= 0:
        raise BridgeValueError(f"{name} is {value!r}. Pass a number above 0.")
    return number


def as_std(value: Any, name: str) -> tuple[float, ...]:
    """Return one divisor, or one per channel."""
    std = as_per_channel(value, name)
    if not all(std):
        raise BridgeValueError(f"{name} is {value!r}, and pixels are divided by it. Pass no 0.")
    return std


def _no_flag(value: Any, name: str) -> Any:
    if isinstance(value, bool):
        raise BridgeTypeError(f"{name} is {value!r}. Pass a number.")
    return value
