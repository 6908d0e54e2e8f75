"""Replace attributes so that they can be put back."""

from __future__ import annotations

from contextlib import ExitStack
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
