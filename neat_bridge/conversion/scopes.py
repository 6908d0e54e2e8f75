"""`policy`, `trace` and `stage`: the state that the gate reads, kept per thread and task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import NamedTuple

from neat_bridge.conversion.collector import ConversionTraceCollector
from neat_bridge.conversion.kinds import ConversionKind, ConversionPolicy
from neat_bridge.model.parsing import as_instance, as_int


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


@contextmanager
def _entered(change: Change) -> Iterator[None]:
    outside = SCOPE.get()
    SCOPE.set(inside := _changed(outside, change))
    try:
        yield
    finally:
        if (current := SCOPE.get()) is not inside:
            # A block in a generator can end out of turn, or in another task.
            others = (other for other in current.changes if other is not change)
            outside = reduce(_changed, others, DEFAULT_SCOPE)
        SCOPE.set(outside)


@contextmanager
def policy(
    policy: ConversionPolicy | str,
    allow: Iterable[ConversionKind | str] | ConversionKind | str = (),
    max_bytes: int | None = None,
) -> Iterator[None]:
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
    with _entered(lambda scope: scope._replace(policy=rule, allow=allowed, max_bytes=cap)):
        yield


@contextmanager
def trace(collector: ConversionTraceCollector | None = None) -> Iterator[ConversionTraceCollector]:
    """Record the conversions of a `with` block in `collector`, or in a new one.

    Traces nest, and an entry reaches every open one.
    """
    log = ConversionTraceCollector() if collector is None else collector
    as_instance(log, ConversionTraceCollector, "collector")

    def opened(scope: Scope) -> Scope:
        others = (open_log for open_log in scope.collectors if open_log is not log)
        return scope._replace(collectors=(*others, log))

    with _entered(opened):
        yield log


@contextmanager
def stage(label: str) -> Iterator[None]:
    """Put `label` before the name of every conversion in a `with` block."""
    as_instance(label, str, "A stage")
    with _entered(lambda scope: scope._replace(stages=(*scope.stages, label))):
        yield
