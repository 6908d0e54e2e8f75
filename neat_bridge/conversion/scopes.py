"""`policy`, `trace` and `stage`: the state that the gate reads, kept per thread and task."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ContextDecorator
from contextvars import ContextVar
from functools import reduce
from typing import Generic, NamedTuple, TypeVar

from neat_bridge.conversion.collector import ConversionTraceCollector
from neat_bridge.conversion.kinds import ConversionKind, ConversionPolicy
from neat_bridge.metadata.parsing import as_instance, as_int

_Given = TypeVar("_Given")


class Scope(NamedTuple):
    """Everything that the open `with` blocks have set, and the change that each one made."""

    policy: ConversionPolicy = ConversionPolicy.AllowWithTrace
    allow: frozenset[ConversionKind] = frozenset()
    max_bytes: int | None = None
    collectors: tuple[ConversionTraceCollector, ...] = ()
    stages: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()


Change = Callable[[Scope], Scope]
DEFAULT_SCOPE = Scope()
SCOPE: ContextVar[Scope] = ContextVar("neat_bridge.scope", default=DEFAULT_SCOPE)


def _changed(scope: Scope, change: Change) -> Scope:
    return change(scope)._replace(changes=(*scope.changes, change))


class Block(ContextDecorator, Generic[_Given]):
    """A `with` block or a decorator. It can be entered again, on any thread."""

    def __init__(self, change: Change, given: _Given) -> None:
        self._change, self._given = change, given

    def __enter__(self) -> _Given:
        SCOPE.set(_changed(SCOPE.get(), self._change))
        return self._given

    def __exit__(self, *exception: object) -> None:
        # A block in a generator can end out of turn, or in a task that never entered it.
        newest_first = list(reversed(SCOPE.get().changes))
        if self._change in newest_first:
            newest_first.remove(self._change)
            SCOPE.set(reduce(_changed, reversed(newest_first), DEFAULT_SCOPE))


def policy(
    policy: ConversionPolicy | str,
    allow: Iterable[ConversionKind | str] | ConversionKind | str = (),
    max_bytes: int | None = None,
) -> Block[None]:
    """Set the conversion policy for a `with` block. The innermost policy wins whole.

    Args:
        policy: "strict" refuses copies, "allow_with_trace" records every conversion in the open
            traces, and "allow_silent" records none.
        allow: Kinds that Strict passes besides Reinterpret and View.
        max_bytes: The most that one conversion may write, under any policy.
    """
    kinds = [allow] if isinstance(allow, (str, ConversionKind)) else allow
    rule = ConversionPolicy.parse(policy)
    allowed = frozenset(map(ConversionKind.parse, as_instance(kinds, Iterable, "allow")))
    cap = None if max_bytes is None else as_int(max_bytes, "max_bytes", 0)
    return Block(lambda scope: scope._replace(policy=rule, allow=allowed, max_bytes=cap), None)


def trace(collector: ConversionTraceCollector | None = None) -> Block[ConversionTraceCollector]:
    """Record the conversions of a `with` block in `collector`, or in a new one.

    Traces nest, and an entry reaches every open one.
    """
    log = ConversionTraceCollector() if collector is None else collector
    as_instance(log, ConversionTraceCollector, "collector")

    def opened(scope: Scope) -> Scope:
        others = (open_log for open_log in scope.collectors if open_log is not log)
        return scope._replace(collectors=(*others, log))

    return Block(opened, log)


def stage(label: str) -> Block[None]:
    """Put `label` before the name of every conversion in a `with` block."""
    as_instance(label, str, "A stage")
    return Block(lambda scope: scope._replace(stages=(*scope.stages, label)), None)
