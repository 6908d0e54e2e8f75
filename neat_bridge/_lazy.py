"""Import a library on first use, recognise its objects before that, and act when it arrives."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from neat_bridge._shortages import shortage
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
    except (ImportError, MemoryError, OSError) as error:
        if (ours := shortage(error, f"Importing {name}")) is None:
            raise
        raise ours from None


def private(name: str) -> Any:
    """Return `module:attribute`, which its library does not promise to keep, or None if it is gone.

    This imports the module. docs/reference/private-apis.md lists each name and what needs it.
    """
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


class LazyModule:
    """Stands for a module, and imports it when an attribute is first read."""

    def __init__(self, name: str) -> None:
        self._module_name = name
        self._module: ModuleType | None = None

    def __getattr__(self, attribute: str) -> Any:
        # Introspection (doctest, inspect.unwrap, copy) must not set off a heavy import.
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)
        # sys.modules also lists a module that another thread is still importing. `require` waits.
        if self._module is None or self._module is not sys.modules.get(self._module_name):
            self._module = require(self._module_name)
        return getattr(self._module, attribute)


def is_instance(value: object, module: str, name: str) -> bool:
    """Tell whether `value` is a `module.name`. It cannot be if nobody has imported `module`."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def when_imported(undo: ExitStack, actions: Mapping[str, Callable[[Any], None]]) -> None:
    """Run each action on its module now, or as soon as that is imported, until `undo` closes.

    Importing a library ahead of the program would fix settings that the program sets first, such as
    CUDA_VISIBLE_DEVICES, and cost seconds in one that never uses it.
    """
    finder = _Finder({name: act for name, act in actions.items() if not sys.modules.get(name)})
    for name in actions.keys() - finder.waiting.keys():
        actions[name](sys.modules[name])
    if finder.waiting:
        undo.callback(finder.remove)
        sys.meta_path.insert(0, finder)


class _Finder:
    def __init__(self, waiting: dict[str, Callable[[Any], None]]) -> None:
        self.waiting = waiting

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _Loader(spec, self)  # type: ignore[assignment]
                return spec
        return None

    def remove(self) -> None:
        self.waiting.clear()
        with suppress(ValueError):
            sys.meta_path.remove(self)


class _Loader:
    def __init__(self, spec: ModuleSpec, finder: _Finder) -> None:
        self._spec, self._finder = spec, finder
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        # Not waiting meanwhile, since OpenCV's package imports its extension under its own name.
        action = self._finder.waiting.pop(self._spec.name, None)
        self._loader.exec_module(module)
        if action is not None and self._finder in sys.meta_path:
            action(sys.modules[self._spec.name])


torch: Any = LazyModule("torch")
cv2: Any = LazyModule("cv2")
