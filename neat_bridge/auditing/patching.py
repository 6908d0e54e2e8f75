"""Replace attributes so that they can be put back, and act when a library is first imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_INHERITED = object()


def patch(undo: ExitStack, holder: Any, name: str, replacement: object) -> None:
    """Set an attribute until `undo` closes. If someone else has set it since, theirs stays."""
    original = vars(holder).get(name, _INHERITED)

    def restore() -> None:
        if vars(holder).get(name) is not replacement:
            return
        if original is _INHERITED:
            delattr(holder, name)
        else:
            setattr(holder, name, original)

    undo.callback(restore)
    setattr(holder, name, replacement)


def when_imported(undo: ExitStack, actions: Mapping[str, Callable[[Any], None]]) -> None:
    """Run each action on its module now, or as soon as that is imported, until `undo` closes.

    Importing a library ahead of the script would fix settings that the script sets first, such as
    CUDA_VISIBLE_DEVICES, and cost seconds in a script that never uses it.
    """
    finder = _Finder({name: act for name, act in actions.items() if not sys.modules.get(name)})
    for name in actions.keys() - finder.waiting.keys():
        actions[name](sys.modules[name])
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
