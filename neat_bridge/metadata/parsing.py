"""Turn what callers pass (names, NumPy integers, lists) into the values that the model holds."""

from __future__ import annotations

import enum
import math
import numbers
import operator
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np

from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.torch_memory import require_memory

E = TypeVar("E", bound="Named")


def _key(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def hash_of(attribute: str) -> Any:
    """Return a `__hash__` that gives an attribute's hash, and runs no Python code to do so.

    Every cached decision hashes a description, and with it several enum members and a device.
    """
    return property(operator.attrgetter(f"{attribute}.__hash__"))


class Named(enum.Enum):
    """An enum whose members parse from, and equal, their names: in any case and word style."""

    def __eq__(self, other: object) -> bool:
        return self is (_members(type(self)).get(_key(other)) if isinstance(other, str) else other)

    # So that a set or a dict of lower-case names finds a member.
    __hash__ = hash_of("label")

    @classmethod
    def _aliases(cls) -> Mapping[str, str]:
        return {}

    @classmethod
    def parse(cls: type[E], value: Any) -> E:
        """Return the member that `value` is or names."""
        if isinstance(value, cls):
            return value
        if isinstance(value, str) and (member := _members(cls).get(_key(value))) is not None:
            return member  # type: ignore[no-any-return]
        error = BridgeValueError if isinstance(value, str) else BridgeTypeError
        names = ", ".join(repr(member.label) for member in cls)
        raise error(f"{value!r} is no {cls.__name__}. Use one of {names}.")

    @cached_property
    def label(self) -> str:
        """The lower-case string that stands for this member."""
        name = self.name
        return "".join(
            f"_{char}" if char.isupper() and name[index - 1 : index].islower() else char
            for index, char in enumerate(name)
        ).lower()

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


@cache
def _members(kind: type[Named]) -> dict[str, Any]:
    table = {_key(name): member for name, member in kind.__members__.items()}
    return table | {_key(alias): kind[name] for alias, name in kind._aliases().items()}


def as_int(value: Any, name: str, minimum: int | None = None) -> int:
    """Return `value` as an int. Floats are refused, not truncated."""
    if type(value) is not int:
        require_memory(value, name)
    try:
        number = operator.index(value)
    except TypeError:
        raise BridgeTypeError(f"{name} is {value!r}. Pass an integer.") from None
    if minimum is not None and number < minimum:
        raise BridgeValueError(f"{name} is {number}. Pass at least {minimum}.")
    return number


def as_ints(values: Any, name: str) -> tuple[int, ...]:
    """Return a sequence of integers as a tuple of ints."""
    for value in values if isinstance(values, (tuple, list)) else (values,):
        if type(value) is not int:
            require_memory(value, name)
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise BridgeTypeError(f"{name} is {values!r}. Pass a sequence of integers.") from None


def as_finite(value: Any, name: str) -> float:
    """Return `value`, a number or a 0-d array, as a finite float."""
    if type(value) is not float:
        require_memory(value, name)
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
        raise BridgeTypeError(f"{name} is {value!r}. Pass a number.")
    try:
        number = float(value)
    except (OverflowError, TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise BridgeValueError(f"{name} is {value!r}. Pass a finite number.")
    return number


def as_copy(value: Any) -> bool | None:
    """Return a `copy=` argument: None copies only if it must, False never, and True always."""
    if value is not None and not isinstance(value, (bool, np.bool_)):
        raise BridgeValueError(f"copy is {value!r}. Pass None, True or False.")
    return None if value is None else bool(value)


def as_instance(value: Any, kind: type[Any], name: str) -> Any:
    """Return `value` if it is a `kind`."""
    if not isinstance(value, kind):
        raise BridgeTypeError(f"{name} is a {type(value).__name__}. Pass a {kind.__name__}.")
    return value


def settle(instance: object, **fields: Any) -> None:
    """Store parsed values on a frozen dataclass, from its `__post_init__`."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def check_version(version: Any, newest: int, what: str) -> None:
    """Raise unless a stored `what` has a format version that this release reads."""
    if type(version) is not int or not 1 <= version <= newest:
        raise BridgeValueError(
            f"This {what} has format version {version!r}, and this release reads versions 1 to "
            f"{newest}. Upgrade neat_bridge to open it."
        )
