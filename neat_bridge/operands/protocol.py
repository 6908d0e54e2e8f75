"""`Protocol`, the interface of a kernel in both C and Python, and the `Kernel` that it binds."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.parsing import as_instance, check_version, settle
from neat_bridge.operands import declaration
from neat_bridge.operands.arguments import Argument, Setting
from neat_bridge.operands.calls import CheckedFunction
from neat_bridge.operands.names import c_identifier
from neat_bridge.operands.structured import StructuredType

_PICKLE_VERSION = 1


@dataclass(frozen=True, init=False)
class Protocol:
    """The interface that all implementations of one kernel share.

    Args:
        name: The name of the C function, which returns nothing.
        arguments: Its arguments, in order.
        settings: The constants that an implementation defines: `Setting`s, or their names.
    """

    name: str
    arguments: tuple[Argument, ...]
    settings: tuple[Setting, ...]

    def __init__(
        self, name: str, arguments: Iterable[Argument] = (), settings: Iterable[Setting | str] = ()
    ) -> None:
        for what, given in (("arguments", arguments), ("settings", settings)):
            if isinstance(given, str) or not isinstance(given, Iterable):
                raise BridgeTypeError(f"{what} is {given!r}. Pass a list.")
        settle(
            self,
            name=c_identifier(name, "A kernel's name"),
            arguments=tuple(as_instance(item, Argument, "An argument") for item in arguments),
            settings=tuple(s if isinstance(s, Setting) else Setting(s) for s in settings),
        )
        names = [argument.name for argument in self.arguments]
        for setting in self.settings:
            names.append(c_identifier(declaration.setting_symbol(name, setting), "A setting in C"))
        if repeated := sorted({item for item in names if names.count(item) > 1}):
            raise BridgeValueError(f"{name} declares {repeated} twice. Give each its own name.")

    @property
    def kernel_base_name(self) -> str:
        """The same as `name`."""
        return self.name

    def c_declaration(self) -> str:
        """Return the header to compile the kernel against, as C99 or C++."""
        return declaration.declare(self.name, self.arguments, self.settings)

    def bind(self, library: ctypes.CDLL | str | os.PathLike[str]) -> Kernel:
        """Find the kernel in a shared library, given as a path or already loaded.

        Raises:
            SourceError: The library cannot be loaded.
            BridgeValueError: It lacks the function or a setting, or was compiled against the
                declaration of other arguments.
        """
        return Kernel(self, library)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _PICKLE_VERSION,
            "name": self.name,
            "arguments": [_stored(argument) for argument in self.arguments],
            "settings": [setting.name for setting in self.settings],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state.get("version"), _PICKLE_VERSION, "pickled Protocol")
        arguments = [_restored(*fields) for fields in state["arguments"]]
        vars(self).update(vars(Protocol(state["name"], arguments, state["settings"])))


class Kernel(CheckedFunction):
    """What `Protocol.bind` returns. Call it with the protocol's arguments, by position or by name.

    A pointer or a tensor is a `Tensor`, an ndarray, a torch tensor or a `TensorOperand`; a scalar
    is a number; and scratch memory is its number of elements. The GIL is released while the kernel
    runs, and several threads may call it at once.

    A pickle holds the protocol and the library's path, and binds them again when it is loaded. A
    kernel that was bound to a `ctypes.CDLL` cannot be pickled.

    Attributes:
        protocol: Its interface.
        settings: The value that the library gives each setting, by name.
    """

    def __init__(self, protocol: Protocol, library: Any) -> None:
        super().__init__(protocol.name, protocol.arguments, protocol.settings, library)
        self.protocol = protocol
        self._path = None if self._library is library else self._library._name

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, memo: Any) -> Kernel:
        return self

    def __getstate__(self) -> dict[str, Any]:
        if self._path is None:
            raise BridgeTypeError(
                f"{self!r} was bound to a ctypes.CDLL, which cannot be pickled. Give bind() the "
                "library's path instead."
            )
        return {"version": _PICKLE_VERSION, "protocol": self.protocol, "library": self._path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state.get("version"), _PICKLE_VERSION, "pickled Kernel")
        Kernel.__init__(self, state["protocol"], state["library"])


def _stored(argument: Argument) -> tuple[Any, ...]:
    stype = argument.stype
    names = stype.type.name, stype.format.name, stype.ndims
    return argument.name, argument.direction.name, names, argument.alignment


def _restored(name: str, direction: str, stype: tuple[Any, ...], alignment: int) -> Argument:
    return Argument(name, direction, StructuredType(*stype), alignment=alignment)
