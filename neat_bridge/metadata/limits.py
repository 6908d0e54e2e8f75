"""Process-wide limits that turn an absurd size into an error before anything is allocated."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from neat_bridge.errors import BridgeValueError, LimitError
from neat_bridge.metadata.parsing import as_int

F = TypeVar("F", bound=Callable[..., Any])

# NumPy stops at 64 axes, and tiling splits every axis in two.
_HIGHEST_RANK = 32
# The kernels index a row's bytes with 32-bit integers.
_LONGEST_SIDE = 1 << 24


class Limits(NamedTuple):
    """The limits in force.

    Attributes:
        max_rank: Most axes of a tensor.
        max_side: Longest axis that is labelled as a height or a width.
        max_output_bytes: Most bytes that one conversion may write.
    """

    max_rank: int = 16
    max_side: int = 65_536
    max_output_bytes: int = 16 << 30


current = Limits()
_caches: list[Any] = []


def get_limits() -> Limits:
    """Return the limits in force."""
    return current


def set_limits(
    max_rank: int | None = None, max_side: int | None = None, max_output_bytes: int | None = None
) -> Limits:
    """Change the given limits for the whole process.

    Returns:
        The earlier limits, which `set_limits(*earlier)` restores.
    """
    global current
    given = zip(Limits._fields, (max_rank, max_side, max_output_bytes), strict=True)
    limits = current._replace(**{k: as_int(v, k, 1) for k, v in given if v is not None})
    if limits.max_rank > _HIGHEST_RANK or limits.max_side > _LONGEST_SIDE:
        raise BridgeValueError(
            f"{limits} is more than the library can serve. Keep max_rank to {_HIGHEST_RANK} "
            f"and max_side to {_LONGEST_SIDE}."
        )
    earlier, current = current, limits
    for cache in _caches:
        cache.cache_clear()
    return earlier


def cached_within_limits(maxsize: int) -> Callable[[F], F]:
    """An `lru_cache` for a function that checks limits: changing them empties it."""

    def decorate(function: F) -> F:
        _caches.append(functools.lru_cache(maxsize)(function))
        return cast(F, _caches[-1])

    return decorate


def check_limit(name: str, value: int, what: str) -> None:
    """Raise `LimitError` if `value`, which is `what`, is past the limit called `name`."""
    limit = getattr(current, name)
    if value > limit:
        raise LimitError(
            f"{what} is {value:,}, and the limit is {limit:,}. "
            f"If that is intended, raise it with nb.set_limits({name}=...)."
        )
