"""The module paths that pickles name: the public ones, and those of earlier releases."""

from __future__ import annotations

import inspect
import sys
from typing import Any

# Paths that stored pickles name and that no longer exist, beside where their names are now.
MOVED = {
    "neat_bridge.memory.backends": "neat_bridge.memory.devices",
    "neat_bridge.model": "neat_bridge",
    "neat_bridge.model.description": "neat_bridge",
    "neat_bridge.model.device": "neat_bridge",
    "neat_bridge.model.dtype": "neat_bridge",
    "neat_bridge.model.formats": "neat_bridge",
    "neat_bridge.model.layout": "neat_bridge",
    "neat_bridge.model.limits": "neat_bridge",
    "neat_bridge.model.meta": "neat_bridge",
    "neat_bridge.model.semantic": "neat_bridge",
    "neat_bridge.operands.kernel": "neat_bridge.operands",
    "neat_bridge.ops.mats": "neat_bridge",
    "neat_bridge.planner.adapting": "neat_bridge",
    "neat_bridge.preprocess.pipeline": "neat_bridge",
    "neat_bridge.preprocess.resize": "neat_bridge",
}


def install(*packages: str) -> None:
    """Make the old paths importable, and give each package's public names that package's path."""
    sys.modules.update({old: sys.modules[new] for old, new in MOVED.items()})
    for package in packages:
        names = vars(sys.modules[package])
        for name in names["__all__"]:
            if callable(value := names.get(name)):
                _publish(value, package, value.__qualname__)


def _publish(value: Any, package: str, qualname: str) -> None:
    if inspect.isclass(value):
        # `typing.get_type_hints` would look these names up in the class's new module.
        if annotations := inspect.get_annotations(value, eval_str=True):
            value.__annotations__ = annotations
        # Enums such as `Argument.Direction` are public only as attributes.
        for name, member in vars(value).items():
            if inspect.isclass(member) and member.__module__ == value.__module__:
                _publish(member, package, f"{qualname}.{name}")
    value.__module__, value.__qualname__ = package, qualname
