"""Import a library on first use, and recognise its objects without importing it."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from neat_bridge.errors import MissingDependencyError

_INSTALL = {
    "av": "pip install av",
    "cv2": "pip install opencv-python (or opencv-python-headless on a machine with no screen)",
    "gi": "pip install 'PyGObject<3.52', beside GStreamer's system packages",
    "IPython": "pip install ipython",
    "PIL": "pip install pillow",
}


def require(name: str) -> Any:
    """Return the module `name`, or raise an error that gives its install command."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = name.partition(".")[0]
        if error.name != package:
            raise
        command = _INSTALL.get(package, f"pip install {package}")
        raise MissingDependencyError(
            f"This needs {package}, which is not installed. Run: {command}", name=package
        ) from None


class LazyModule:
    """Stands for a module, and imports it when an attribute is first read."""

    def __init__(self, name: str) -> None:
        self._module_name = name

    def __getattr__(self, attribute: str) -> Any:
        # Introspection (doctest, inspect.unwrap, copy) must not set off a heavy import.
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)
        return getattr(sys.modules.get(self._module_name) or require(self._module_name), attribute)


def is_instance(value: object, module: str, name: str) -> bool:
    """Tell whether `value` is a `module.name`. It cannot be if nobody has imported `module`."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


torch: Any = LazyModule("torch")
cv2: Any = LazyModule("cv2")
