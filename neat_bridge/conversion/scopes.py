"""`policy`, `trace` and `stage`: the state that the gate reads, kept per thread and task."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from neat_bridge.conversion.collector import ConversionTraceCollector
from neat_bridge.conversion.kinds import ConversionKind, ConversionPolicy
from neat_bridge.model.parsing import as_instance, as_int


class Scope(NamedTuple):
    """Everything that the enclosing `with` blocks have set."""

    policy: ConversionPolicy = ConversionPolicy.AllowWithTrace
    allow: frozenset[ConversionKind] = frozenset()
    max_bytes: int | None = None
    collectors: tuple[ConversionTraceCollector, ...] = ()
    stages: tuple[str, ...] = ()


DEFAULT_SCOPE = Scope()
SCOPE: ContextVar[Scope] = ContextVar("neat_bridge.scope", default=DEFAULT_SCOPE)


@contextmanager
def _entered(scope: Scope) -> Iterator[None]:
    token = SCOPE.set(scope)
    try:
        yield
    finally:
        SCOPE.reset(token)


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
    scope = SCOPE.get()._replace(
        policy=ConversionPolicy.parse(policy),
        allow=frozenset(map(ConversionKind.parse, as_instance(kinds, Iterable, "allow"))),
        max_bytes=None if max_bytes is None else as_int(max_bytes, "max_bytes", 0),
    )
    with _entered(scope):
        yield


@contextmanager
def trace(collector: ConversionTraceCollector | None = None) -> Iterator[ConversionTraceCollector]:
    """Record the conversions of a `with` block in `collector`, or in a new one.

    Traces nest, and an entry reaches every open one.
    """
    log = ConversionTraceCollector() if collector is None else collector
    as_instance(log, ConversionTraceCollector, "collector")
    scope = SCOPE.get()
    others = tuple(open_log for open_log in scope.collectors if open_log is not log)
    with _entered(scope._replace(collectors=(*others, log))):
        yield log


@contextmanager
def stage(label: str) -> Iterator[None]:
    """Put `label` before the name of every conversion in a `with` block."""
    scope = SCOPE.get()
    with _entered(scope._replace(stages=(*scope.stages, as_instance(label, str, "A stage")))):
        yield
