"""Import a library on first use, and recognise its objects without importing it."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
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


def when_imported(name: str, callback: Callable[[], None]) -> None:
    """Run `callback` once the module `name` is imported; now, if it is already."""
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, callback))


class _ImportWatcher(importlib.abc.MetaPathFinder):
    """Lets the other finders find one module, and adds a callback to the end of its loading."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if fullname != self._name:
            return None
        # A new list, since other threads may be walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        spec: Any = importlib.util.find_spec(fullname)
        if spec is not None:
            spec.loader = _LoaderThen(spec.loader, self._callback)
        return spec


class _LoaderThen:
    def __init__(self, loader: Any, callback: Callable[[], None]) -> None:
        self._loader = loader
        self._callback = callback

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._loader, attribute)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback()


torch: Any = LazyModule("torch")
cv2: Any = LazyModule("cv2")
