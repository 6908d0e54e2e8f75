"""Load a shared library, and find a protocol's symbols in it."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Sequence
from typing import Any

from neat_bridge._shortages import shortage
from neat_bridge.errors import BridgeTypeError, BridgeValueError, SourceError
from neat_bridge.operands import declaration
from neat_bridge.operands.arguments import Argument

# Each file that has stood at a path, in the order in which they were loaded.
_builds: dict[str, dict[int, int]] = {}


def load(library: Any) -> ctypes.CDLL:
    """Return a loaded library as it is, or load one by its path or its system name."""
    if isinstance(library, ctypes.CDLL):
        return library
    if not isinstance(library, (str, os.PathLike)) or not os.fspath(library):
        raise BridgeTypeError(f"The library is {library!r}. Pass its path, or a ctypes.CDLL.")
    path = os.fsdecode(library)
    try:
        # The loader looks for a bare file name everywhere but in the current folder.
        return _load_file(os.path.abspath(path)) if os.path.exists(path) else ctypes.CDLL(path)
    except (OSError, ValueError) as error:
        raise shortage(error, f"Loading {path!r}") or SourceError(
            f"{path!r} cannot be loaded ({error}). Build it with cc -shared -fPIC."
        ) from None


def _load_file(path: str) -> ctypes.CDLL:
    # The loader answers a name that it knows with the old code, even once the file has been built
    # again. So each build gets a spelling of its own: ./k.so, ././k.so and so on.
    builds = _builds.setdefault(path, {})
    number = builds.setdefault(os.stat(path).st_ino, len(builds))
    folder, name = os.path.split(path)
    library = ctypes.CDLL(os.path.join(folder, *[os.curdir] * (number + 1), name))
    library._name = path
    return library


def address_in(library: ctypes.CDLL, symbol: str, definition: str) -> int:
    """Return the address of a symbol, which C would define as `definition`."""
    address = _find(library, symbol)
    if address is None or _is_the_systems(library, symbol, address):
        raise BridgeValueError(
            f"{library._name} does not export {symbol!r}. Define `{definition}` after the "
            "protocol's c_declaration(), neither static nor hidden."
        )
    return address


def _find(library: ctypes.CDLL, symbol: str) -> int | None:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))
    except ValueError:
        return None


def _is_the_systems(library: ctypes.CDLL, symbol: str, address: int) -> bool:
    # A search goes on into a library's dependencies, which have `gamma`, `index` and `select`.
    for name in ("libc.so.6", "libm.so.6"):
        with contextlib.suppress(OSError):
            system = ctypes.CDLL(name)
            if _find(system, symbol) == address:
                return system._handle != library._handle
    return False


def check_signature(library: ctypes.CDLL, name: str, arguments: Sequence[Argument]) -> None:
    """Raise if the library says that it was compiled for other arguments. It need not say."""
    stamp = _find(library, declaration.signature_symbol(name))
    if stamp is None:
        return
    compiled = ctypes.string_at(stamp).decode(errors="replace")
    if compiled != (declared := declaration.signature(arguments)):
        raise BridgeValueError(
            f"{library._name} was compiled for {name}({compiled}), but the protocol is "
            f"{name}({declared}). Compile it again, against the new c_declaration()."
        )
